package wire

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

const (
	// pushGrace is how long the broker waits for a Java client whose stream has broken, and so its shortest
	// lease.
	pushGrace = 3 * time.Second
	// reopenPause is how long the Java client waits before it reopens its stream.
	reopenPause = time.Second
	pushBatch   = 32
)

// PushConsumer emulates a process with the Java client's push consumer: it has its own connections, and keeps a
// Telemetry stream open. One goroutine at a time may poll.
type PushConsumer struct {
	*Client
	// From is what it polls.
	From call.Receive

	attempt    string
	stopStream context.CancelFunc
	stream     sync.WaitGroup
}

// PushConsumer starts a push consumer, which lives until Close or Crash.
func (p *Pool) PushConsumer(id, topic, group string) *PushConsumer {
	ctx, cancel := context.WithCancel(context.Background())
	consumer := &PushConsumer{
		Client: NewPool(p.config).Client(id), From: call.Receive{Topic: topic, Group: group, Invisible: pushGrace, Push: true},
		attempt: rand.Text(), stopStream: cancel,
	}
	consumer.language, consumer.sticky = "JAVA", true
	settings := &rmqpb.Settings{
		ClientType: rmqpb.ClientType_PUSH_CONSUMER.Enum(),
		PubSub: &rmqpb.Settings_Subscription{Subscription: &rmqpb.Subscription{
			Group: named(group), Subscriptions: []*rmqpb.SubscriptionEntry{{Topic: named(topic), Expression: pollRequest(consumer.From, 0).FilterExpression}},
		}},
	}
	consumer.stream.Go(func() {
		for ctx.Err() == nil {
			consumer.telemetry(ctx, settings, func(*rmqpb.TelemetryCommand) {})
			select {
			case <-ctx.Done():
			case <-time.After(reopenPause):
			}
		}
	})
	return consumer
}

// Poll polls once. It reuses its attempt id after a deadline, but not after a connection reset.
func (p *PushConsumer) Poll(ctx context.Context) []call.Delivery {
	request := pollRequest(p.From, pushBatch)
	request.AutoRenew, request.AttemptId = true, new(p.attempt)
	deliveries, _, late := p.poll(ctx, p.From, request)
	if !late {
		p.attempt = rand.Text()
	}
	return deliveries
}

// Crash records the deliveries that the consumer still holds, and closes it.
func (p *PushConsumer) Crash(held []call.Delivery) {
	var crash call.Crash
	for _, delivery := range held {
		crash.Held = append(crash.Held, delivery.Lease())
	}
	p.note("crash", crash)
	p.Close()
}

// Close drops the connections without unregistering.
func (p *PushConsumer) Close() {
	p.stopStream()
	p.stream.Wait()
	p.pool.Close()
}
