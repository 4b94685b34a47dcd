package rocketmq

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/access"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// recheckEvery is how long a stream can outlive its credential. Its client then opens
// another with the secret that it has by then, and so goes on getting notices.
const recheckEvery = time.Second

func (h *handler) admit(ctx context.Context, request access.Request, need access.Need) error {
	_, err := h.guard.Admit(ctx, request, need)
	return err
}

// admitLocal is for the calls that let a client start, and stay, during an election.
func (h *handler) admitLocal(ctx context.Context, request access.Request, need access.Need) error {
	_, err := h.guard.AdmitLocal(ctx, request, need)
	return err
}

func toSend(topic *rmqpb.Resource) access.Need { return access.Send().Topic(topic.GetName()) }

func toConsume(topic, group *rmqpb.Resource) access.Need {
	return access.Consume().Topic(topic.GetName()).Group(group.GetName())
}

// rechecks ticks on a secured node only.
func (h *handler) rechecks() <-chan time.Time {
	if h.guard == nil {
		return nil
	}
	return time.Tick(recheckEvery)
}

// sender names the maker of a call among the open streams. Any user can claim any id.
type sender struct{ clientID, key string }

func (h *handler) senderOf(ctx context.Context) sender {
	return sender{grpcx.Header(ctx, clientIDHeader), h.guard.KeyOf(ctx)}
}
