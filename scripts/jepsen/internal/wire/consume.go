package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// pollTime is short, because a lease's start is known only to lie within its poll.
const pollTime = 100 * time.Millisecond

// Receive polls once, as a simple consumer, for up to limit messages.
func (c *Client) Receive(ctx context.Context, from call.Receive, limit int) ([]call.Delivery, Result) {
	request := pollRequest(from, limit)
	request.InvisibleDuration = durationpb.New(from.Invisible)
	deliveries, result, _ := c.poll(ctx, from, request)
	return deliveries, result
}

func pollRequest(from call.Receive, limit int) *rmqpb.ReceiveMessageRequest {
	filter := &rmqpb.FilterExpression{Type: rmqpb.FilterType_TAG, Expression: cmp.Or(strings.Join(from.Filter.Tags, " || "), "*")}
	if from.Filter.SQL {
		filter = &rmqpb.FilterExpression{Type: rmqpb.FilterType_SQL, Expression: "TAGS IN ('" + strings.Join(from.Filter.Tags, "', '") + "')"}
	}
	return &rmqpb.ReceiveMessageRequest{
		Group: named(from.Group), MessageQueue: &rmqpb.MessageQueue{Topic: named(from.Topic)}, BatchSize: int32(limit),
		FilterExpression: filter, LongPollingTimeout: durationpb.New(pollTime),
	}
}

func (c *Client) poll(ctx context.Context, from call.Receive, request *rmqpb.ReceiveMessageRequest) (deliveries []call.Delivery, _ Result, late bool) {
	result := c.do(ctx, "receive", from, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		stream, err := rmqpb.NewMessagingServiceClient(node).ReceiveMessage(ctx, request)
		if err == nil {
			deliveries, err = readDeliveries(stream)
		}
		late = status.Code(err) == codes.DeadlineExceeded
		return deliveries, err
	})
	return deliveries, result, late
}

// readDeliveries returns nothing from a stream that broke, as the official clients do.
func readDeliveries(stream grpc.ServerStreamingClient[rmqpb.ReceiveMessageResponse]) (deliveries []call.Delivery, _ error) {
	verdict := errors.New("the reply has no status")
	for {
		response, err := stream.Recv()
		switch {
		case errors.Is(err, io.EOF) && verdict == nil:
			return deliveries, nil
		case errors.Is(err, io.EOF):
			return nil, verdict
		case err != nil:
			return nil, err
		case response.GetStatus() != nil:
			verdict = errorOf(response, nil)
		case response.GetMessage() != nil:
			system := response.GetMessage().GetSystemProperties()
			deliveries = append(deliveries, call.Delivery{
				Message: decode(response.GetMessage()), Offset: system.GetQueueOffset(), Attempt: int(system.GetDeliveryAttempt()),
				Stored: system.GetStoreTimestamp().AsTime(), Handle: system.GetReceiptHandle(), Shard: handle.Shard(system.GetReceiptHandle()),
			})
		}
	}
}

// Ack acks deliveries in one call, and reports whether each got an answer.
func (c *Client) Ack(ctx context.Context, from call.Receive, deliveries []call.Delivery) (answered bool) {
	request := &rmqpb.AckMessageRequest{Topic: named(from.Topic), Group: named(from.Group)}
	recorded := call.Ack{Topic: from.Topic, Group: from.Group}
	for _, delivery := range deliveries {
		request.Entries = append(request.Entries, &rmqpb.AckMessageEntry{MessageId: call.WireID(delivery.ID), ReceiptHandle: delivery.Handle})
		recorded.Leases = append(recorded.Leases, delivery.Lease())
	}
	c.do(ctx, "ack", recorded, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		response, err := rmqpb.NewMessagingServiceClient(node).AckMessage(ctx, request)
		if err := errorOf(response, err); err != nil && response.GetStatus().GetCode() != rmqpb.Code_MULTIPLE_RESULTS {
			answered = classify(err).Answered()
			return nil, err
		}
		if len(response.Entries) != len(deliveries) {
			return nil, fmt.Errorf("%d results for %d handles", len(response.Entries), len(deliveries))
		}
		results := make([]call.AckResult, len(deliveries))
		for i, entry := range response.Entries {
			switch entry.GetStatus().GetCode() {
			case rmqpb.Code_OK:
				results[i] = call.Acked
			case rmqpb.Code_INVALID_RECEIPT_HANDLE:
				results[i] = call.AckStale
			default:
				results[i] = call.AckUnknown
			}
		}
		answered = !slices.Contains(results, call.AckUnknown)
		return results, nil
	})
	return answered
}

// Extend makes a lease end after invisible, counted from now.
func (c *Client) Extend(ctx context.Context, from call.Receive, delivery call.Delivery, invisible time.Duration) Result {
	return c.changeInvisible(ctx, call.Extend{Topic: from.Topic, Group: from.Group, Lease: delivery.Lease(), Invisible: invisible})
}

// Suspend postpones the first of what is left of a run, which returns the others.
func (c *Client) Suspend(ctx context.Context, from call.Receive, run []call.Delivery, pause time.Duration) Result {
	recorded := call.Extend{Topic: from.Topic, Group: from.Group, Lease: run[0].Lease(), Invisible: pause, Suspend: true}
	for _, delivery := range run[1:] {
		recorded.Rest = append(recorded.Rest, delivery.Lease())
	}
	return c.changeInvisible(ctx, recorded)
}

func (c *Client) changeInvisible(ctx context.Context, recorded call.Extend) Result {
	return c.do(ctx, "extend", recorded, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		return nil, errorOf(rmqpb.NewMessagingServiceClient(node).ChangeInvisibleDuration(ctx, &rmqpb.ChangeInvisibleDurationRequest{
			Topic: named(recorded.Topic), Group: named(recorded.Group), MessageId: call.WireID(recorded.Lease.ID),
			ReceiptHandle: recorded.Lease.Handle, InvisibleDuration: durationpb.New(recorded.Invisible), Suspend: &recorded.Suspend,
		}))
	})
}

var liteActions = map[call.Action]rmqpb.LiteSubscriptionAction{
	call.Subscribe:   rmqpb.LiteSubscriptionAction_PARTIAL_ADD,
	call.Unsubscribe: rmqpb.LiteSubscriptionAction_PARTIAL_REMOVE,
	call.FullSync:    rmqpb.LiteSubscriptionAction_COMPLETE_ADD,
}

// Sync changes this client's lite subscriptions.
func (c *Client) Sync(ctx context.Context, topic, group string, action call.Action, names ...string) Result {
	names = slices.Clone(names)
	return c.do(ctx, string(action), call.Sync{Action: action, Names: names}, func(ctx context.Context, node *grpc.ClientConn) (any, error) {
		return nil, errorOf(rmqpb.NewMessagingServiceClient(node).SyncLiteSubscription(ctx, &rmqpb.SyncLiteSubscriptionRequest{
			Topic: named(topic), Group: named(group), Action: liteActions[action], LiteTopicSet: names,
		}))
	})
}
