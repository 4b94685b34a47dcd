package rmq

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// Send runs a goroutine for each request in flight, and uses the queues round-robin.
func (t *Topic) Send(ctx context.Context, sending system.SendConfig, feed system.Feed) error {
	ctx = t.asNewClient(ctx)
	blanks := sync.Pool{New: func() any { return blankRequest(sending) }}
	var senders sync.WaitGroup
	for range sending.InFlight {
		senders.Go(func() {
			for request, more := feed.Next(); more; request, more = feed.Next() {
				call := blanks.Get().(*rmqpb.SendMessageRequest)
				t.fill(call, sending, request)
				feed.Done(request, t.send(ctx, call))
				blanks.Put(call)
			}
		})
	}
	senders.Wait()
	return context.Cause(ctx)
}

func blankRequest(sending system.SendConfig) *rmqpb.SendMessageRequest {
	call := &rmqpb.SendMessageRequest{Messages: make([]*rmqpb.Message, sending.Batch)}
	for i := range call.Messages {
		properties := &rmqpb.SystemProperties{
			MessageType: rmqpb.MessageType_NORMAL, BodyEncoding: rmqpb.Encoding_IDENTITY,
			BornHost: "bench", BornTimestamp: &timestamppb.Timestamp{},
		}
		if sending.Due != nil {
			properties.MessageType, properties.DeliveryTimestamp = rmqpb.MessageType_DELAY, &timestamppb.Timestamp{}
		}
		call.Messages[i] = &rmqpb.Message{SystemProperties: properties}
	}
	return call
}

func (t *Topic) fill(call *rmqpb.SendMessageRequest, sending system.SendConfig, request system.Request) {
	queue := t.queues[request.First/sending.Batch%len(t.queues)]
	for i, message := range call.Messages {
		number, properties := request.First+i, message.SystemProperties
		message.Topic, message.Body = queue.Topic, sending.Ledger.Body(number)
		properties.MessageId, properties.QueueId = sending.Ledger.ID(number), queue.Id
		stamp(properties.BornTimestamp, request.Start)
		if t.config.MessageGroup != "" {
			properties.MessageType, properties.MessageGroup = rmqpb.MessageType_FIFO, &t.config.MessageGroup
		}
		if sending.Due != nil {
			stamp(properties.DeliveryTimestamp, sending.Due(number))
		}
	}
}

func stamp(field *timestamppb.Timestamp, at time.Time) {
	field.Seconds, field.Nanos = at.Unix(), int32(at.Nanosecond())
}

func (t *Topic) send(ctx context.Context, call *rmqpb.SendMessageRequest) error {
	ctx, cancel := context.WithTimeout(ctx, system.SendTimeout)
	defer cancel()
	return withRetries(func() (*rmqpb.Status, error) {
		response, err := t.service.SendMessage(ctx, call)
		return response.GetStatus(), err
	})
}
