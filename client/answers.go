package client

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// ackers is how many requests of acks may be in flight.
	ackers = 2
	// mostOtherAnswers is the same for the answers that take a request each.
	mostOtherAnswers = 64
)

// answers tells the cluster what became of a consumer's messages, and then takes them out of the window.
// Each answer is repeated until it is taken or refused, since the lease would else last for hours.
// No method blocks: the window bounds what waits here.
type answers struct {
	client       *Client
	topic, group string
	onAck        func(id string, err error)
	window       *window
	// ctx is set by start.
	ctx     context.Context
	running *sync.WaitGroup
	turns   chan struct{}

	mu   sync.Mutex
	acks []*held
	wake chan struct{}
}

func newAnswers(c *Client, subscription Subscription, w *window) *answers {
	return &answers{
		client: c, topic: subscription.Topic, group: subscription.Group, onAck: subscription.OnAck, window: w,
		turns: make(chan struct{}, mostOtherAnswers), wake: make(chan struct{}, 1),
	}
}

func (a *answers) start(ctx context.Context, running *sync.WaitGroup) {
	a.ctx, a.running = ctx, running
	for range ackers {
		running.Go(a.sendAcks)
	}
}

func (a *answers) ack(message *held) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.acks = append(a.acks, message); len(a.acks) == 1 {
		a.signal()
	}
}

func (a *answers) signal() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *answers) takeAcks() []*held {
	a.mu.Lock()
	defer a.mu.Unlock()
	count := min(len(a.acks), limits.Batch)
	taken := a.acks[:count:count]
	if a.acks = a.acks[count:]; len(a.acks) > 0 {
		a.signal()
	} else {
		a.acks = nil
	}
	return taken
}

func (a *answers) sendAcks() {
	for {
		select {
		case <-a.wake:
			runtime.Gosched() // Handlers that are about to return get into this request.
		case <-a.ctx.Done():
		}
		messages := a.takeAcks()
		if len(messages) > 0 {
			a.send(messages)
		} else if a.ctx.Err() != nil {
			return
		}
	}
}

func (a *answers) send(messages []*held) {
	defer a.window.remove(messages)
	request := &apipb.AckRequest{Topic: a.topic, Group: a.group, Handles: handlesOf(messages)}
	var response *apipb.AckResponse
	failure := a.client.persist(a.ctx, "ack in group "+a.group, func() (err error) {
		response, err = a.client.api.Ack(a.ctx, request)
		return err
	})
	var refused []*held
	var lastErr error
	for i, message := range messages {
		err := failure
		if err == nil {
			err = fault.Decode(response.Results[i])
		}
		if err != nil {
			refused, lastErr = append(refused, message), err
		}
		if a.onAck != nil {
			a.onAck(message.wire.Message.GetId(), public(err))
		}
	}
	if len(refused) > 0 {
		a.window.lose(refused)
		a.client.logger.Warn("ferry: handled messages were not acked, and may come again", "topic", a.topic, "group", a.group, "count", len(refused), "error", lastErr)
	}
}

// Each of these answers the first message of a run. The cluster then takes the rest back by itself.

func (a *answers) giveBack(run []*held) { a.postpone(run, 0) }

func (a *answers) postpone(run []*held, delay time.Duration) { a.changeInvisible(run, delay, true) }

// fail has the group's back-off in place of a delay.
func (a *answers) fail(run []*held) { a.changeInvisible(run, 0, false) }

func (a *answers) changeInvisible(run []*held, delay time.Duration, suspend bool) {
	a.other(run, func() error { return a.endLease(run[0], delay, suspend) })
}

func (a *answers) endLease(message *held, delay time.Duration, suspend bool) error {
	_, err := a.client.api.ChangeInvisible(a.ctx, &apipb.ChangeInvisibleRequest{
		Topic: a.topic, Group: a.group, Handle: message.wire.Handle, InvisibleMs: millisUp(delay), Suspend: suspend,
	})
	return err
}

func (a *answers) reject(run []*held) {
	a.other(run, func() error {
		_, err := a.client.api.DeadLetter(a.ctx, &apipb.DeadLetterRequest{Topic: a.topic, Group: a.group, Handle: run[0].wire.Handle})
		if fault.CodeOf(err) == apipb.Code_DISK_FULL { // There is no room for the dead letter, so it is only a failure.
			return a.endLease(run[0], 0, false)
		}
		return err
	})
}

func (a *answers) other(run []*held, call func() error) {
	a.running.Go(func() {
		a.turns <- struct{}{}
		defer func() { <-a.turns }()
		defer a.window.remove(run)
		// A stale handle says that the lease has ended already.
		if err := a.client.persist(a.ctx, "return a message to group "+a.group, call); err != nil && fault.CodeOf(err) != apipb.Code_INVALID_HANDLE {
			a.client.logger.Warn("ferry: cannot return a message, so it comes again when its lease ends",
				"topic", a.topic, "group", a.group, "id", run[0].wire.Message.GetId(), "error", err)
		}
	})
}
