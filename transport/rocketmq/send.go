package rocketmq

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// noOffset is the offset of a message that is not in its topic. 0 would name
// another message.
const noOffset = -1

// KeepsNothingOf reports whether the service retains no part of a request after answering.
// Use it as clientport.Config.Shares.
func KeepsNothingOf(request any) bool {
	switch request.(type) {
	case *rmqpb.SendMessageRequest, *rmqpb.AckMessageRequest:
		return true
	}
	return false
}

func (h *handler) SendMessage(ctx context.Context, request *rmqpb.SendMessageRequest) (*rmqpb.SendMessageResponse, error) {
	receipts, err := h.send(ctx, request)
	response := &rmqpb.SendMessageResponse{Status: h.sendStatus(ctx, err)}
	// Omit the entries of a large failed batch: each would repeat the error text.
	if err != nil && len(request.Messages) > limits.Batch {
		return response, nil
	}
	response.Entries = make([]*rmqpb.SendResultEntry, len(request.Messages))
	for i, message := range request.Messages {
		entry := &rmqpb.SendResultEntry{
			Status:    response.Status,
			MessageId: validText(message.GetSystemProperties().GetMessageId()),
			Offset:    noOffset,
		}
		if err == nil {
			entry.RecallHandle, entry.TransactionId = receipts[i].Handle, receipts[i].TransactionId
			if offset := receipts[i].Offset; offset != nil {
				entry.Offset = int64(*offset)
			}
		}
		response.Entries[i] = entry
	}
	return response, nil
}

// send returns one receipt for each message, or an error.
func (h *handler) send(ctx context.Context, sent *rmqpb.SendMessageRequest) ([]*apipb.Receipt, error) {
	messages := sent.Messages
	var topic *rmqpb.Resource
	if len(messages) > 0 {
		topic = messages[0].GetTopic() // The others must have the same.
	}
	to, err := h.auth.toSend(ctx, sent, topic)
	if err != nil {
		return nil, err
	}
	request, err := decodeSend(messages, to)
	if err != nil {
		return nil, err
	}
	from := h.auth.senderOf(ctx)
	request.ClientId = from.clientID
	h.seen.Note(from.caller(ctx, nil), clienttable.Sending(request.Topic))
	if request.Messages[0].Transactional {
		h.noteTransacting(ctx)
	}
	response, err := h.broker.Send(ctx, request)
	if err != nil {
		return nil, fault.HideHolder(err, h.auth.guard.CallerOf(ctx).SeesHolder)
	}
	h.streams.infer(from, role{clientType: rmqpb.ClientType_PRODUCER, namespace: to.namespace}, request.Topic)
	if len(response.GetReceipts()) != len(messages) {
		return nil, fmt.Errorf("the broker gave %d receipts for %d messages", len(response.GetReceipts()), len(messages))
	}
	return response.Receipts, nil
}

func decodeSend(messages []*rmqpb.Message, to target) (*apipb.SendRequest, error) {
	if len(messages) == 0 {
		return nil, refuse(rmqpb.Code_MESSAGE_CORRUPTED, "the send holds no message; it needs at least one")
	}
	if len(messages) > limits.ClientBatch {
		return nil, refuse(rmqpb.Code_PAYLOAD_TOO_LARGE, "the send holds %d messages, limit %d; split it", len(messages), limits.ClientBatch)
	}
	request, topic := &apipb.SendRequest{Topic: to.topic, Messages: make([]*apipb.Message, len(messages))}, messages[0].GetTopic().GetName()
	for i, sent := range messages {
		if other := sent.GetTopic().GetName(); other != topic {
			return nil, refuse(rmqpb.Code_MESSAGE_CORRUPTED, "the send mixes topics %s and %s; make one send for each",
				fault.Quote(topic), fault.Quote(other))
		}
		if other := sent.GetTopic().GetResourceNamespace(); other != "" && other != string(to.namespace) {
			return nil, mixedNamespaces(string(to.namespace), other)
		}
		message, err := decodeMessage(sent)
		if err != nil {
			return nil, fmt.Errorf("message %d of %d: %w", i+1, len(messages), err)
		}
		request.Messages[i] = message
	}
	return request, nil
}
