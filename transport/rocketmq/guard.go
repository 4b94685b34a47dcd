package rocketmq

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// recheckEvery bounds how long a stream stays open after its credential is revoked. The
// client then reopens the stream with its current secret, and keeps getting notices.
const recheckEvery = time.Second

// authorizer checks callers against their grants. Its guard is nil on a node that is not secured.
type authorizer struct{ guard *access.Guard }

func (a authorizer) admit(ctx context.Context, request access.Request, need access.Need) error {
	_, err := a.guard.Admit(ctx, request, need)
	return err
}

// admitLocal needs no leader. It is for the calls that a client needs to start and stay
// connected during an election.
func (a authorizer) admitLocal(ctx context.Context, request access.Request, need access.Need) error {
	_, err := a.guard.AdmitLocal(ctx, request, need)
	return err
}

// toSend returns the qualified name of a topic that the caller may send to.
func (a authorizer) toSend(ctx context.Context, request access.Request, topic *rmqpb.Resource) (target, error) {
	to, err := targetOf(ctx, topic, nil)
	if err != nil {
		return to, err
	}
	return to, a.admit(ctx, request, access.Send().Topic(to.topic))
}

// toConsume returns the qualified names of a topic and a group that the caller may consume.
func (a authorizer) toConsume(ctx context.Context, request access.Request, topic, group *rmqpb.Resource) (target, error) {
	from, err := targetOf(ctx, topic, group)
	if err != nil {
		return from, err
	}
	return from, a.admit(ctx, request, from.consuming())
}

func (t target) consuming() access.Need { return access.Consume().Topic(t.topic).Group(t.group) }

// rechecks returns a ticker for rechecking a stream's credential, or nil on an unsecured node.
func (a authorizer) rechecks() <-chan time.Time {
	if a.guard == nil {
		return nil
	}
	return time.Tick(recheckEvery)
}

// sender identifies a caller among the open streams. It includes the access key because
// any user can claim any client id.
type sender struct{ clientID, key string }

// listable reports whether the client id is valid, and so may be registered.
func (s sender) listable() bool { return s.clientID != "" && limits.CheckClientID(s.clientID) == nil }

func (a authorizer) senderOf(ctx context.Context) sender {
	return sender{grpcx.Header(ctx, clientIDHeader), a.guard.KeyOf(ctx)}
}
