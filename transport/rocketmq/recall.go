package rocketmq

import (
	"cmp"
	"context"
	"fmt"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// noMessageID is returned by a recall that has no message id, such as a repeated recall by
// key. It is well formed because some clients parse the id.
const noMessageID = "0000000000000000000000000000000000"

// RecallMessage answers OK only if the recalled timer will never fire.
func (h *handler) RecallMessage(ctx context.Context, request *rmqpb.RecallMessageRequest) (*rmqpb.RecallMessageResponse, error) {
	id, err := h.recall(ctx, request)
	return &rmqpb.RecallMessageResponse{Status: h.status(err), MessageId: id}, nil
}

func (h *handler) recall(ctx context.Context, request *rmqpb.RecallMessageRequest) (messageID string, err error) {
	to, err := h.auth.toSend(ctx, request, request.Topic)
	if err != nil {
		return "", err
	}
	response, err := h.broker.CancelTimers(ctx, &apipb.CancelRequest{Topic: to.topic, Handles: []string{request.RecallHandle}})
	if err != nil {
		return "", err
	}
	if len(response.GetResults()) != 1 {
		return "", fmt.Errorf("the broker gave %d results for one recall handle", len(response.GetResults()))
	}
	result := response.Results[0]
	if err := fault.Decode(result.GetFault()); err != nil {
		return "", err
	}
	return cmp.Or(validText(result.GetMessageId()), noMessageID), nil
}
