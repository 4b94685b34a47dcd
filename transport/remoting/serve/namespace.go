package serve

import (
	"strings"

	"github.com/ferrymq/ferry/internal/remoting"
)

// Namespace is a 5.x client's namespaceV2. The broker knows only whole names, the same as for gRPC clients:
//
//	orders          in prod is  prod%orders
//	%DLQ%billing    in prod is  %DLQ%prod%billing
//	%RETRY%billing  in prod is  %RETRY%prod%billing
//
// The empty namespace leaves names as they are. So does any for the topics that all clients share.
type Namespace string

// ReplyTopic is where the replies of request-reply are sent.
const ReplyTopic = ClusterName + remoting.ReplySuffix

func shared(topic string) bool {
	return topic == remoting.DefaultTopic || topic == remoting.TraceTopic || topic == ReplyTopic
}

// Group returns a group's whole name. An empty name stays empty, so that its check still fails.
func (n Namespace) Group(name string) string {
	if n == "" || name == "" {
		return name
	}
	return string(n) + "%" + name
}

// Topic returns a topic's whole name.
func (n Namespace) Topic(name string) string {
	if n == "" || shared(name) {
		return name
	}
	prefix, rest := cutGroupPrefix(name)
	return prefix + n.Group(rest)
}

// ShownGroup undoes Group. For a group outside the namespace it returns the whole name and false.
func (n Namespace) ShownGroup(whole string) (_ string, inside bool) {
	if n == "" {
		return whole, true
	}
	return strings.CutPrefix(whole, string(n)+"%")
}

// ShownTopic undoes Topic, as ShownGroup does.
func (n Namespace) ShownTopic(whole string) (_ string, inside bool) {
	if n == "" || shared(whole) {
		return whole, true
	}
	prefix, rest := cutGroupPrefix(whole)
	rest, inside = n.ShownGroup(rest)
	return prefix + rest, inside
}

// Queue gives the whole name to the topic of a queue in a body.
func (n Namespace) Queue(queue remoting.Queue) remoting.Queue {
	queue.Topic = n.Topic(queue.Topic)
	return queue
}

// ShownQueue undoes Queue.
func (n Namespace) ShownQueue(queue remoting.Queue) remoting.Queue {
	queue.Topic, _ = n.ShownTopic(queue.Topic)
	return queue
}

func cutGroupPrefix(topic string) (prefix, rest string) {
	for _, prefix := range [...]string{remoting.RetryPrefix, remoting.DeadLetterPrefix} {
		if rest, found := strings.CutPrefix(topic, prefix); found {
			return prefix, rest
		}
	}
	return "", topic
}
