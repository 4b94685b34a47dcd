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
	// pushGrace is how long the broker waits for a Java client whose stream has broken.
	// No lease of one ends sooner.
	pushGrace = 3 * time.Second
	// reopenPause is the Java client's, before it opens its stream again.
	reopenPause = time.Second
	pushBatch   = 32
)

// Pusher behaves as a process with the Java client's push consumer: it has connections
// of its own, and keeps a Telemetry stream open. One goroutine at a time may poll.
type Pusher struct {
	*Client
	// From is what it polls.
	From call.Receive

	attempt string
	hangUp  context.CancelFunc
	stream  sync.WaitGroup
}

// Pusher starts a push consumer, which lives until Close or Crash.
func (p *Pool) Pusher(id, topic, group string) *Pusher {
	ctx, cancel := context.WithCancel(context.Background())
	pusher := &Pusher{
		Client: NewPool(p.config).Client(id), From: call.Receive{Topic: topic, Group: group, Invisible: pushGrace, Push: true},
		attempt: rand.Text(), hangUp: cancel,
	}
	pusher.language, pusher.loyal = "JAVA", true
	settings := &rmqpb.Settings{
		ClientType: rmqpb.ClientType_PUSH_CONSUMER.Enum(),
		PubSub: &rmqpb.Settings_Subscription{Subscription: &rmqpb.Subscription{
			Group: named(group), Subscriptions: []*rmqpb.SubscriptionEntry{{Topic: named(topic), Expression: pollRequest(pusher.From, 0).FilterExpression}},
		}},
	}
	pusher.stream.Go(func() {
		for ctx.Err() == nil {
			pusher.telemetry(ctx, settings, func(*rmqpb.TelemetryCommand) {})
			select {
			case <-ctx.Done():
			case <-time.After(reopenPause):
			}
		}
	})
	return pusher
}

// Poll polls once. It repeats its attempt id only after a deadline, and not after a reset.
func (p *Pusher) Poll(ctx context.Context) []call.Delivery {
	request := pollRequest(p.From, pushBatch)
	request.AutoRenew, request.AttemptId = true, new(p.attempt)
	deliveries, _, late := p.poll(ctx, p.From, request)
	if !late {
		p.attempt = rand.Text()
	}
	return deliveries
}

// Crash records the deliveries that it dies holding, and closes.
func (p *Pusher) Crash(held []call.Delivery) {
	var crash call.Crash
	for _, delivery := range held {
		crash.Held = append(crash.Held, delivery.Lease())
	}
	p.note("crash", crash)
	p.Close()
}

// Close drops its connections, with no farewell.
func (p *Pusher) Close() {
	p.hangUp()
	p.stream.Wait()
	p.pool.Close()
}
