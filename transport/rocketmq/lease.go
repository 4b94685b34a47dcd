package rocketmq

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

func (h *handler) AckMessage(ctx context.Context, request *rmqpb.AckMessageRequest) (*rmqpb.AckMessageResponse, error) {
	results, err := h.ack(ctx, request)
	response := &rmqpb.AckMessageResponse{Status: h.leaseStatus(err)}
	if len(request.Entries) > limits.ClientBatch {
		return response, nil
	}
	// A failed call has its entries too: the Rust client panics without them.
	response.Entries = make([]*rmqpb.AckMessageResultEntry, len(request.Entries))
	for i, entry := range request.Entries {
		status := response.Status
		if err == nil {
			status = h.leaseStatus(fault.Decode(results[i]))
		}
		response.Entries[i] = &rmqpb.AckMessageResultEntry{
			MessageId:     validText(entry.GetMessageId()),
			ReceiptHandle: validText(entry.GetReceiptHandle()),
			Status:        status,
		}
	}
	if err == nil {
		response.Status = sharedStatus(response.Entries)
	}
	return response, nil
}

// ack returns one result for each entry, and at least one, or an error.
func (h *handler) ack(ctx context.Context, request *rmqpb.AckMessageRequest) ([]*apipb.Fault, error) {
	from, err := h.auth.toConsume(ctx, request, request.Topic, request.Group)
	if err != nil {
		return nil, err
	}
	if len(request.Entries) == 0 {
		return nil, refuse(rmqpb.Code_BAD_REQUEST, "the ack holds no entry; it needs at least one")
	}
	if len(request.Entries) > limits.ClientBatch {
		return nil, refuse(rmqpb.Code_PAYLOAD_TOO_LARGE, "the ack holds %d entries, limit %d; split it", len(request.Entries), limits.ClientBatch)
	}
	// Acks are idempotent, so if a later chunk fails the client can retry the whole request.
	var results []*apipb.Fault
	for entries := range slices.Chunk(request.Entries, limits.Batch) {
		handles := make([]string, len(entries))
		for i, entry := range entries {
			handles[i] = entry.GetReceiptHandle()
		}
		response, err := h.broker.Ack(ctx, &apipb.AckRequest{Topic: from.topic, Group: from.group, Handles: handles})
		if err != nil {
			return nil, err
		}
		if len(response.GetResults()) != len(handles) {
			return nil, fmt.Errorf("the broker gave %d results for %d handles", len(response.GetResults()), len(handles))
		}
		results = append(results, response.Results...)
	}
	return results, nil
}

func sharedStatus(entries []*rmqpb.AckMessageResultEntry) *rmqpb.Status {
	first := entries[0].Status
	for _, entry := range entries[1:] {
		if entry.Status.Code != first.Code {
			return &rmqpb.Status{Code: rmqpb.Code_MULTIPLE_RESULTS, Message: "the entries had different results; see each one's status"}
		}
	}
	return first
}

func (h *handler) ChangeInvisibleDuration(ctx context.Context, request *rmqpb.ChangeInvisibleDurationRequest) (*rmqpb.ChangeInvisibleDurationResponse, error) {
	return &rmqpb.ChangeInvisibleDurationResponse{
		Status: h.leaseStatus(h.changeInvisible(ctx, request)),
		// Several clients overwrite their handle with this one even on failure.
		ReceiptHandle: validText(request.ReceiptHandle),
	}, nil
}

func (h *handler) changeInvisible(ctx context.Context, request *rmqpb.ChangeInvisibleDurationRequest) error {
	from, err := h.auth.toConsume(ctx, request, request.Topic, request.Group)
	if err != nil {
		return err
	}
	invisible, err := invisibleMillis(request.InvisibleDuration)
	if err != nil {
		return err
	}
	_, err = h.broker.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{
		Topic:       from.topic,
		Group:       from.group,
		Handle:      request.ReceiptHandle,
		InvisibleMs: invisible,
		Suspend:     request.GetSuspend(),
	})
	return err
}

// ForwardMessageToDeadLetterQueue answers OK even for an unknown or forged handle. Clients
// retry any error for ever, which blocks the rest of the message group, and a legitimate
// client holds unknown handles after its cluster is recreated. OK is safe: a message that
// was not moved is redelivered.
func (h *handler) ForwardMessageToDeadLetterQueue(ctx context.Context, request *rmqpb.ForwardMessageToDeadLetterQueueRequest) (*rmqpb.ForwardMessageToDeadLetterQueueResponse, error) {
	from, err := h.auth.toConsume(ctx, request, request.Topic, request.Group)
	if err != nil {
		return &rmqpb.ForwardMessageToDeadLetterQueueResponse{Status: h.status(err)}, nil
	}
	_, err = h.broker.DeadLetter(ctx, &apipb.DeadLetterRequest{
		Topic:  from.topic,
		Group:  from.group,
		Handle: request.ReceiptHandle,
	})
	status := h.leaseStatus(err)
	if status.Code == rmqpb.Code_INVALID_RECEIPT_HANDLE {
		h.staleForwards.Do(func() { h.logger.Debug("a client asked to dead-letter nothing", "reason", hclog.Quote(status.Message)) })
		status = statusOK
	}
	return &rmqpb.ForwardMessageToDeadLetterQueueResponse{Status: status}, nil
}
