package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// pollers lets one reply travel while the next is leased.
	pollers = 3
	// heartbeatPeriod is well within the 30 s that a lease lasts until a heartbeat names it.
	heartbeatPeriod = 5 * time.Second
)

// consumer is one call of Consume. Its pollers fill a window, its workers run the handler, and its
// answers empty the window again.
type consumer struct {
	client  *Client
	request *apipb.ReceiveRequest
	handle  Handler
	workers int
	window  *window
	answers *answers
	turns   *shardTurns
}

func newConsumer(c *Client, subscription Subscription, clientID string, lite bool, handle Handler) (*consumer, error) {
	if err := subscription.check(); err != nil {
		return nil, err
	} else if handle == nil {
		return nil, invalid("the handler is nil")
	}
	workers := cmp.Or(subscription.Concurrency, defaultConcurrency)
	held, turns := newWindow(workers), &shardTurns{}
	return &consumer{
		client: c, request: subscription.receiveRequest(clientID, lite), handle: handle, workers: workers,
		window: held, turns: turns, answers: newAnswers(c, subscription, held, turns),
	}, nil
}

func (c *consumer) run(ctx context.Context) error {
	if err := c.client.persist(ctx, "join group "+c.request.Group, func() error { return c.heartbeat(ctx, nil, false) }); err != nil {
		return err
	}
	// Answers and heartbeats go on while the handlers finish, and then for one timeout.
	answering, stopAnswering := context.WithCancel(context.WithoutCancel(ctx))
	var background sync.WaitGroup
	defer background.Wait()
	defer stopAnswering()
	c.answers.start(answering, &background)
	beating, stopBeating := context.WithCancel(answering)
	defer stopBeating()
	background.Go(func() { c.keepAlive(beating) })

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(ctx, c.window.close)()
	var working sync.WaitGroup
	for range pollers {
		working.Go(func() { stop(c.poll(ctx)) })
	}
	for range c.workers {
		working.Go(func() { c.work(ctx) })
	}
	working.Wait()

	defer time.AfterFunc(c.client.timeout, stopAnswering).Stop()
	c.giveBack(c.window.takeWaiting(time.Now()))
	c.window.awaitEmpty(answering)
	stopBeating()
	if err := c.heartbeat(answering, nil, true); err != nil {
		c.client.logger.Warn("ferry: cannot leave the group, so its messages return later", "group", c.request.Group, "error", err)
	}
	return context.Cause(ctx)
}

// poll returns nil once the window is closed.
func (c *consumer) poll(ctx context.Context) error {
	request := c.request.CloneVT()
	for {
		count, runLength := c.window.reserve()
		if count == 0 {
			return nil
		}
		// With the same attempt id, a retry gets the messages of a reply that was lost.
		request.MaxMessages, request.RunLength, request.AttemptId = uint32(count), uint32(runLength), rand.Text()
		var response *apipb.ReceiveResponse
		began, options := time.Now(), c.turns.aim(request)
		preferred := request.PreferShard
		err := c.client.persist(ctx, "receive from topic "+request.Topic, func() (err error) {
			response, err = c.client.api.Receive(ctx, request, options...)
			return err
		})
		c.turns.note(preferred, response, time.Since(began))
		if c.window.fill(count, response.GetDeliveries(), began); err != nil {
			return err
		}
	}
}

func (c *consumer) work(ctx context.Context) {
	for {
		run := c.window.next()
		if run == nil {
			return
		}
		for i, message := range run {
			if ctx.Err() != nil || message.stale(time.Now()) {
				c.answers.giveBack(run[i:])
				break
			}
			if !c.deliver(ctx, run[i:]) {
				break
			}
		}
	}
}

// deliver handles the first message of a run, and reports whether the run goes on.
func (c *consumer) deliver(ctx context.Context, run []*held) bool {
	message := run[0]
	delivery := deliveryOf(message.wire)
	err := recovering(func() error { return c.handle(ctx, delivery) })
	c.window.handled()
	if err == nil {
		c.answers.ack(message)
		return true
	}
	_, rejected := errors.AsType[rejection](err)
	switch delay, postponed := errors.AsType[postponement](err); {
	case postponed:
		c.answers.postpone(run, time.Duration(delay))
		return false
	case rejected:
		c.answers.reject(run)
	case ctx.Err() != nil: // The handler was interrupted, which is not the message's fault.
		c.answers.giveBack(run)
		return false
	default:
		c.answers.fail(run)
	}
	c.client.logger.Warn("ferry: a handler failed", "topic", c.request.Topic, "group", c.request.Group,
		"id", message.wire.Message.GetId(), "attempt", message.wire.Attempt, "error", err)
	return false
}

func (c *consumer) giveBack(runs [][]*held) {
	for _, run := range runs {
		c.answers.giveBack(run)
	}
}

// keepAlive keeps the leases of slow handlers, and returns what no handler has had time for.
func (c *consumer) keepAlive(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(heartbeatPeriod):
		}
		c.giveBack(c.window.takeWaiting(time.Now().Add(-staleAfter)))
		// A failure here shows in the polls too, and the next heartbeat names the same messages.
		unrenewed := c.window.unrenewed()
		if len(unrenewed) == 0 {
			_ = c.heartbeat(ctx, nil, false)
		}
		for some := range slices.Chunk(unrenewed, limits.Batch) {
			if c.heartbeat(ctx, some, false) == nil {
				c.window.renewed(some)
			}
		}
	}
}

func (c *consumer) heartbeat(ctx context.Context, messages []*held, leaving bool) error {
	_, err := c.client.api.Heartbeat(ctx, &apipb.HeartbeatRequest{
		Topic: c.request.Topic, Group: c.request.Group, ClientId: c.request.ClientId, Handles: handlesOf(messages), Leaving: leaving,
	})
	return err
}
