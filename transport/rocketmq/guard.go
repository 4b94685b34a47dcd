package rocketmq

import (
	"context"

	"github.com/ferrymq/ferry/internal/access"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func (h *handler) admitSender(ctx context.Context, topic *rmqpb.Resource) error {
	_, err := h.guard.Admit(ctx, access.Send().Topic(topic.GetName()))
	return err
}

func (h *handler) admitConsumer(ctx context.Context, topic, group *rmqpb.Resource) error {
	_, err := h.guard.Admit(ctx, access.Consume().Topic(topic.GetName()).Group(group.GetName()))
	return err
}

// admitLocal is for the calls that let a client start, and stay, during an election.
func (h *handler) admitLocal(ctx context.Context, need access.Need) error {
	_, err := h.guard.AdmitLocal(ctx, need)
	return err
}
