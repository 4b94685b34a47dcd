package rocketmq

import (
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const namespaceHeader = "x-mq-namespace"

// namespace scopes the names that a client gives. The broker knows only qualified names:
//
//	orders        in prod is  prod%orders
//	%DLQ%billing  in prod is  %DLQ%prod%billing, the dead letters of prod%billing
//
// A namespace holds no %, so no name in one is the qualified name of anything in another.
// The empty namespace leaves names as they are.
type namespace string

// namespaceOf returns the one namespace of a call. Some clients put it only in the
// header, and some only in the resources that they name.
func namespaceOf(ctx context.Context, resources ...*rmqpb.Resource) (namespace, error) {
	found := grpcx.Header(ctx, namespaceHeader)
	for _, resource := range resources {
		switch given := resource.GetResourceNamespace(); {
		case found == "":
			found = given
		case given != "" && given != found:
			return "", mixedNamespaces(found, given)
		}
	}
	return namespace(found), limits.CheckNamespace(found)
}

func mixedNamespaces(one, other string) error {
	return refuse(rmqpb.Code_BAD_REQUEST, "the call mixes namespaces %s and %s; use a client for each", fault.Quote(one), fault.Quote(other))
}

// qualify prefixes a name with the namespace. An empty name stays empty, so that
// validation still rejects it.
func (n namespace) qualify(name string) string {
	if n == "" || name == "" {
		return name
	}
	return string(n) + "%" + name
}

func (n namespace) group(named *rmqpb.Resource) string { return n.qualify(named.GetName()) }

func (n namespace) topic(named *rmqpb.Resource) string {
	if group, deadLetters := strings.CutPrefix(named.GetName(), limits.DeadLetterPrefix); deadLetters {
		return limits.DeadLetterPrefix + n.qualify(group)
	}
	return n.qualify(named.GetName())
}

// unqualify is the inverse of namespace.topic. For a topic outside the namespace it
// returns the qualified name and false.
func (n namespace) unqualify(topic string) (_ string, inside bool) {
	if n == "" {
		return topic, true
	}
	name, deadLetters := strings.CutPrefix(topic, limits.DeadLetterPrefix)
	if name, inside = strings.CutPrefix(name, string(n)+"%"); !inside {
		return topic, false
	}
	if deadLetters {
		name = limits.DeadLetterPrefix + name
	}
	return name, true
}

// target holds the qualified topic and group of a call.
type target struct {
	namespace    namespace
	topic, group string
}

// targetOf takes nil for a resource that the call does not have.
func targetOf(ctx context.Context, topic, group *rmqpb.Resource) (target, error) {
	within, err := namespaceOf(ctx, topic, group)
	return target{within, within.topic(topic), within.group(group)}, err
}
