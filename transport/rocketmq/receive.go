package rocketmq

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	// defaultPoll is the long poll of push consumers, and of a receive that has
	// neither a poll time nor a deadline.
	defaultPoll = 20 * time.Second
	// refusalPause slows a refused push consumer. Some poll again within 1 ms.
	refusalPause = time.Second
)

type receiveStream = grpc.ServerStreamingServer[rmqpb.ReceiveMessageResponse]

func (h *handler) ReceiveMessage(request *rmqpb.ReceiveMessageRequest, stream receiveStream) error {
	ctx := stream.Context()
	var deliveries []*apipb.Delivery
	from, err := h.toConsume(ctx, request, request.GetMessageQueue().GetTopic(), request.Group)
	if err == nil {
		deliveries, err = h.receive(ctx, from, request)
	}
	if err != nil && request.AutoRenew {
		h.pauseRefusal(ctx)
	}
	err = writeReply(stream, from, request, h.status(err), deliveries)
	if request.AutoRenew && len(deliveries) > 0 {
		h.replies.follow(ctx, from, request, deliveries, err == nil && ctx.Err() == nil)
	}
	return err
}

func writeReply(stream receiveStream, from target, request *rmqpb.ReceiveMessageRequest, status *rmqpb.Status, deliveries []*apipb.Delivery) error {
	// An empty poll is a bare OK: the Go client takes MESSAGE_NOT_FOUND for an error.
	if err := stream.Send(&rmqpb.ReceiveMessageResponse{
		Content: &rmqpb.ReceiveMessageResponse_Status{Status: status},
	}); err != nil || len(deliveries) == 0 {
		return err
	}
	for _, delivery := range deliveries {
		message := encodeDelivery(delivery, from.namespace, request.GetMessageQueue().GetTopic())
		if !request.AutoRenew {
			message.SystemProperties.InvisibleDuration = request.InvisibleDuration
		}
		if err := stream.Send(&rmqpb.ReceiveMessageResponse{
			Content: &rmqpb.ReceiveMessageResponse_Message{Message: message},
		}); err != nil {
			return err
		}
	}
	return stream.Send(&rmqpb.ReceiveMessageResponse{
		Content: &rmqpb.ReceiveMessageResponse_DeliveryTimestamp{DeliveryTimestamp: timestamppb.Now()},
	})
}

func (h *handler) receive(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest) ([]*apipb.Delivery, error) {
	if request.AutoRenew {
		h.replies.polled(ctx, from, request)
	}
	poll, err := decodeReceive(ctx, from, request)
	if err != nil {
		return nil, err
	}
	poll.Lite = h.streams.readsLite(h.senderOf(ctx), from.group)
	if h.closing.Err() != nil {
		return nil, refuse(rmqpb.Code_HA_NOT_AVAILABLE, "this node is shutting down; poll again to reach another")
	}
	ctx, cancel := h.untilClose(ctx)
	defer cancel()
	response, err := h.broker.Receive(ctx, poll)
	if err != nil {
		if h.closing.Err() != nil {
			return nil, nil // To the client, a poll that Close cut short just found nothing.
		}
		return nil, err
	}
	return h.ifStillAdmitted(ctx, from, response.GetDeliveries())
}

// ifStillAdmitted gives back what a poll found after its user lost the grant or the secret.
func (h *handler) ifStillAdmitted(ctx context.Context, from target, deliveries []*apipb.Delivery) ([]*apipb.Delivery, error) {
	if len(deliveries) == 0 {
		return nil, nil
	}
	refusal := h.admitLocal(ctx, nil, from.consuming())
	if refusal == nil {
		return deliveries, nil
	}
	for _, delivery := range deliveries {
		// If this fails, the lease runs out.
		_, _ = h.broker.ChangeInvisible(ctx, &apipb.ChangeInvisibleRequest{Topic: from.topic, Group: from.group, Handle: delivery.Handle, Suspend: true})
	}
	return nil, refusal
}

// pauseRefusal waits, but leaves time for the refusal to reach the client.
func (h *handler) pauseRefusal(ctx context.Context) {
	pause := refusalPause
	if deadline, ok := ctx.Deadline(); ok {
		pause = min(pause, time.Until(deadline)/2)
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	case <-h.closing.Done():
	}
}

func decodeReceive(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest) (*apipb.ReceiveRequest, error) {
	if request.BatchSize < 1 {
		return nil, refuse(rmqpb.Code_BAD_REQUEST, "batch_size is %d; ask for at least 1 message", request.BatchSize)
	}
	poll := &apipb.ReceiveRequest{
		Topic:       from.topic,
		Group:       from.group,
		MaxMessages: uint32(request.BatchSize),
		Push:        request.AutoRenew,
		AttemptId:   request.GetAttemptId(),
	}
	err := setFilter(poll, request.FilterExpression)
	if err != nil {
		return nil, err
	}
	if poll.WaitMs, err = pollMillis(ctx, request); err != nil {
		return nil, err
	}
	if poll.Push {
		poll.ClientId, err = requireClientID(ctx)
	} else {
		poll.ClientId = grpcx.Header(ctx, clientIDHeader)
		poll.InvisibleMs, err = durationMillis("invisible_duration", request.InvisibleDuration, rmqpb.Code_ILLEGAL_INVISIBLE_TIME)
	}
	if err != nil {
		return nil, err
	}
	return poll, nil
}

func setFilter(poll *apipb.ReceiveRequest, filter *rmqpb.FilterExpression) error {
	switch filter.GetType() {
	case rmqpb.FilterType_TAG, rmqpb.FilterType_FILTER_TYPE_UNSPECIFIED:
		poll.TagFilter = filter.GetExpression()
	case rmqpb.FilterType_SQL:
		poll.SqlFilter = new(filter.GetExpression())
	default:
		return refuse(rmqpb.Code_ILLEGAL_FILTER_EXPRESSION, "filter type %d is unknown; use TAG or SQL", filter.GetType())
	}
	return nil
}

func pollMillis(ctx context.Context, request *rmqpb.ReceiveMessageRequest) (int64, error) {
	if request.LongPollingTimeout != nil {
		return durationMillis("long_polling_timeout", request.LongPollingTimeout, rmqpb.Code_ILLEGAL_POLLING_TIME)
	}
	// The Go client's SimpleConsumer gives only a deadline, and the broker ends
	// a poll ahead of that.
	if _, ok := ctx.Deadline(); ok {
		return limits.LongestPoll.Milliseconds(), nil
	}
	return defaultPoll.Milliseconds(), nil
}
