package client

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// ackers is how many requests of acks may be in flight to a shard.
	ackers = 2
	// mostOtherAnswers is the same for the answers that take a request each.
	mostOtherAnswers = 64
	// stuckAfter is how long an answer takes before its shard's messages make room for those of other shards.
	stuckAfter = 2 * time.Second
)

// answers tells the cluster what became of a consumer's messages, and then takes them out of the window.
// Each answer is repeated until it is taken or refused, since the lease would else last for hours.
// No method blocks: the window bounds what waits here.
type answers struct {
	client       *Client
	topic, group string
	onAck        func(id string, err error)
	window       *window
	turns        *shardTurns
	// ctx is set by start.
	ctx     context.Context
	running *sync.WaitGroup

	mu      sync.Mutex
	byShard map[uint32]*shardAnswers
}

// shardAnswers is what waits for one shard, so that one that is down holds up no other.
type shardAnswers struct {
	others chan struct{}
	// The lock of answers guards acks.
	acks []*held
	wake chan struct{}
}

func newAnswers(c *Client, subscription Subscription, w *window, turns *shardTurns) *answers {
	return &answers{
		client: c, topic: subscription.Topic, group: subscription.Group, onAck: subscription.OnAck, window: w, turns: turns,
		byShard: make(map[uint32]*shardAnswers),
	}
}

func (a *answers) start(ctx context.Context, running *sync.WaitGroup) {
	a.ctx, a.running = ctx, running
}

// queueOf needs the lock.
func (a *answers) queueOf(message *held) *shardAnswers {
	queue := a.byShard[message.wire.Shard]
	if queue == nil {
		queue = &shardAnswers{others: make(chan struct{}, mostOtherAnswers), wake: make(chan struct{}, 1)}
		a.byShard[message.wire.Shard] = queue
		for range ackers {
			a.running.Go(func() { a.sendAcks(queue) })
		}
	}
	return queue
}

func (a *answers) ack(message *held) {
	a.mu.Lock()
	defer a.mu.Unlock()
	queue := a.queueOf(message)
	if queue.acks = append(queue.acks, message); len(queue.acks) == 1 {
		queue.signal()
	}
}

func (q *shardAnswers) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (a *answers) takeAcks(queue *shardAnswers) []*held {
	a.mu.Lock()
	defer a.mu.Unlock()
	count := min(len(queue.acks), limits.Batch)
	taken := queue.acks[:count:count]
	if queue.acks = queue.acks[count:]; len(queue.acks) > 0 {
		queue.signal()
	} else {
		queue.acks = nil
	}
	return taken
}

func (a *answers) sendAcks(queue *shardAnswers) {
	for {
		select {
		case <-queue.wake:
			runtime.Gosched() // Handlers that are about to return get into this request.
		case <-a.ctx.Done():
		}
		messages := a.takeAcks(queue)
		if len(messages) > 0 {
			a.send(messages)
		} else if a.ctx.Err() != nil {
			return
		}
	}
}

// persist is that of the Client, for an answer to a message's shard.
func (a *answers) persist(message *held, what string, call func() error) error {
	if a.turns.several() {
		answered := make(chan struct{})
		defer close(answered)
		defer time.AfterFunc(stuckAfter, func() { a.window.setAside(message.wire.Shard, answered) }).Stop()
	}
	return a.client.persist(a.ctx, what, call)
}

func (a *answers) send(messages []*held) {
	defer a.window.remove(messages)
	request := &apipb.AckRequest{Topic: a.topic, Group: a.group, Handles: handlesOf(messages)}
	var response *apipb.AckResponse
	failure := a.persist(messages[0], "ack in group "+a.group, func() (err error) {
		response, err = a.client.api.Ack(a.ctx, request, adminclient.OnShard(messages[0].wire.Shard))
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
	}, adminclient.OnShard(message.wire.Shard))
	return err
}

func (a *answers) reject(run []*held) {
	a.other(run, func() error {
		_, err := a.client.api.DeadLetter(a.ctx, &apipb.DeadLetterRequest{Topic: a.topic, Group: a.group, Handle: run[0].wire.Handle},
			adminclient.OnShard(run[0].wire.Shard))
		if fault.CodeOf(err) == apipb.Code_DISK_FULL { // There is no room for the dead letter, so it is only a failure.
			return a.endLease(run[0], 0, false)
		}
		return err
	})
}

func (a *answers) other(run []*held, call func() error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	inFlight := a.queueOf(run[0]).others
	a.running.Go(func() {
		inFlight <- struct{}{}
		defer func() { <-inFlight }()
		defer a.window.remove(run)
		// A stale handle says that the lease has ended already.
		if err := a.persist(run[0], "return a message to group "+a.group, call); err != nil && fault.CodeOf(err) != apipb.Code_INVALID_HANDLE {
			a.client.logger.Warn("ferry: cannot return a message, so it comes again when its lease ends",
				"topic", a.topic, "group", a.group, "id", run[0].wire.Message.GetId(), "error", err)
		}
	})
}
