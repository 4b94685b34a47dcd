package rocketmq

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	// refusalPause slows a refused push consumer. Some poll again within 1 ms.
	refusalPause = time.Second
	// keptAttemptBytes is the longest attempt id kept verbatim. Longer ids are hashed.
	keptAttemptBytes = 128
)

// statusNoMessage is shared, and never changed.
var statusNoMessage = &rmqpb.Status{Code: rmqpb.Code_MESSAGE_NOT_FOUND, Message: "no new message"}

type receiveStream = grpc.ServerStreamingServer[rmqpb.ReceiveMessageResponse]

func (h *handler) ReceiveMessage(request *rmqpb.ReceiveMessageRequest, stream receiveStream) error {
	ctx := stream.Context()
	if id := request.GetAttemptId(); len(id) > keptAttemptBytes {
		request.AttemptId = new(fmt.Sprintf("%x", sha256.Sum256([]byte(id))))
	}
	var found *apipb.ReceiveResponse
	from, err := h.auth.toConsume(ctx, request, request.GetMessageQueue().GetTopic(), request.Group)
	if err == nil {
		found, err = h.receive(ctx, from, request)
	}
	h.problems.refused(ctx, problemPoll, err)
	if err != nil && request.AutoRenew {
		h.pauseRefusal(ctx)
	}
	deliveries, status := found.GetDeliveries(), h.status(err)
	// Clients drop the messages that come with any other status than OK.
	if tooLarge := h.reportTooLarge(ctx, from, found.GetTooLarge()); err == nil && len(deliveries) == 0 {
		if tooLarge != nil {
			status = h.status(tooLarge)
		} else if libraryOf(ctx).EmptyPollNotFound {
			status = statusNoMessage
		}
	}
	err = writeReply(stream, from, request, status, deliveries)
	if request.AutoRenew && len(deliveries) > 0 {
		h.replies.track(ctx, from, request, deliveries, err == nil && ctx.Err() == nil)
	}
	return err
}

// reportTooLarge reports each message that exceeded the client's frame limit, and returns
// the error for the last.
func (h *handler) reportTooLarge(ctx context.Context, from target, messages []*apipb.TooLarge) (err error) {
	for _, message := range messages {
		err = refuse(rmqpb.Code_MESSAGE_BODY_TOO_LARGE,
			"message %s of topic %q has %d bytes, and this client can receive %d, so its attempt %d in group %q has failed; "+
				"it is dead-lettered after its last, unless a consumer with no such limit takes it, as Java's and Python's can",
			fault.Quote(message.MessageId), from.topic, message.Bytes, limits.SmallFrameBytes, message.Attempt, from.group)
		h.problems.report(ctx, problemFrame, err)
	}
	return err
}

func writeReply(stream receiveStream, from target, request *rmqpb.ReceiveMessageRequest, status *rmqpb.Status, deliveries []*apipb.Delivery) error {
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

func (h *handler) receive(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest) (*apipb.ReceiveResponse, error) {
	if request.AutoRenew {
		h.replies.polled(ctx, from, request)
	}
	poll, err := h.decodeReceive(ctx, from, request)
	if err != nil {
		return nil, err
	}
	if poll.MaxMessages == 0 { // RocketMQ answers it as an empty poll.
		h.problems.report(ctx, problemPoll, errors.New("batch_size is 0, so it gets nothing; ask for at least 1 message"))
		h.pauseRefusal(ctx)
		return nil, nil
	}
	by := h.auth.senderOf(ctx)
	poll.Lite, poll.User = h.streams.readsLite(by, from.group), by.key
	if poll.Push {
		poll.FifoPush, poll.RunLength = true, pushRunLength(libraryOf(ctx).FIFO, poll.MaxMessages)
	}
	seen := h.seen.Begin(by.caller(ctx, nil), clienttable.Polling(poll))
	response, err := h.broker.Receive(ctx, poll)
	seen.End(clienttable.LeaseOf(poll, response))
	if err != nil {
		if h.closing.Err() != nil {
			return nil, nil // To the client, a poll that the node's stop cut short just found nothing.
		}
		return nil, err
	}
	return h.ifStillAdmitted(ctx, from, response)
}

// pushRunLength is how many messages of one key a push consumer can take if its group is FIFO, or 0
// to leave that to the group.
func pushRunLength(order clients.FIFOOrder, batch uint32) uint32 {
	switch order {
	case clients.OvertakesRetries:
		return 1
	case clients.KeepsOrder:
		return batch
	default:
		return 0
	}
}

// ifStillAdmitted releases a poll's messages if the user's grant or secret was revoked
// while the poll waited.
func (h *handler) ifStillAdmitted(ctx context.Context, from target, found *apipb.ReceiveResponse) (*apipb.ReceiveResponse, error) {
	if len(found.GetDeliveries())+len(found.GetTooLarge()) == 0 {
		return nil, nil
	}
	refusal := h.auth.admitLocal(ctx, nil, from.consuming())
	if refusal == nil {
		return found, nil
	}
	for _, delivery := range found.Deliveries {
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

func (h *handler) decodeReceive(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest) (*apipb.ReceiveRequest, error) {
	if request.BatchSize < 0 {
		return nil, refuse(rmqpb.Code_BAD_REQUEST, "batch_size is %d; ask for at least 1 message", request.BatchSize)
	}
	poll := &apipb.ReceiveRequest{
		Topic:       from.topic,
		Group:       from.group,
		MaxMessages: uint32(request.BatchSize),
		Push:        request.AutoRenew,
		AttemptId:   request.GetAttemptId(),
	}
	if !libraryOf(ctx).LargeFrames {
		poll.MaxMessageBytes = limits.SmallFrameBytes
	}
	err := setFilter(poll, request.FilterExpression)
	if err != nil {
		return nil, err
	}
	if poll.WaitMs, err = h.pollMillis(ctx, request); err != nil {
		return nil, err
	}
	if poll.Push {
		poll.ClientId, err = requireClientID(ctx)
	} else {
		poll.ClientId = grpcx.Header(ctx, clientIDHeader)
		poll.InvisibleMs, err = invisibleMillis(request.InvisibleDuration)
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
