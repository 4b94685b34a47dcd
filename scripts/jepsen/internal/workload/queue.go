package workload

import (
	"context"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/oracle"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// queue tests retries, dead letters and dedup on a plain topic.
type queue struct {
	*base
	outsiders []*wire.Client
}

func newQueue(env Env) queue {
	q := queue{base: newBase(env, "queue", apipb.TopicType_TOPIC_TYPE_NORMAL, 3, oracle.Needs{
		oracle.Sent: 20, oracle.Batches: 2, oracle.Repeats: 2, oracle.Acks: 10, oracle.Redeliveries: 3,
		oracle.Extensions: 1, oracle.LastAttemptAcks: 1, oracle.DeadLetters: 1,
	})}
	if env.Security != nil {
		q.outsiders = q.addOutsiders(env.Security)
	}
	return q
}

// watchers is the group that reads the dead letters during the run.
func (q queue) watchers() string { return q.Topic + "-letters" }

func (q queue) Setup(ctx context.Context) error {
	if err := q.base.Setup(ctx); err != nil {
		return err
	}
	return q.createReader(ctx, q.watchers())
}

func (q queue) Run(ctx context.Context) {
	q.produce(ctx, 3, 120*time.Millisecond, func(p *producer) {
		count := 1
		if p.chance(35) {
			count = 2 + p.IntN(5)
		}
		p.send(ctx, p.fresh(count, call.Message{}))
	})
	q.start("c", 3, func(a actor) { a.pace(ctx, 120*time.Millisecond, func() { q.handle(ctx, a) }) })
	q.start("letters", 1, func(a actor) {
		from := call.Receive{Topic: call.DeadLetters(q.Group), Group: q.watchers(), Invisible: longestLease}
		a.pace(ctx, 200*time.Millisecond, func() { q.consume(ctx, a, from, 0) })
	})
	q.rebuff(ctx, q.outsiders)
	q.tasks.Wait()
}

// handle polls once, and treats the batch's messages in different ways.
func (q queue) handle(ctx context.Context, a actor) {
	from := q.work(a)
	deliveries, _ := a.Receive(ctx, from, 4+a.IntN(28))
	var done []call.Delivery
	for _, delivery := range deliveries {
		switch n := a.IntN(100); {
		case q.withholds(delivery), n < 8:
		case n < 16:
			// The lease is then left to run out, or acked after its first end.
			invisible, ack := a.between(longestLease, 2*longestLease), a.chance(50)
			q.after(ctx, a.between(0, from.Invisible), func() {
				if a.Extend(ctx, from, delivery, invisible).OK() && ack && sleep(ctx, longestLease*3/4) {
					q.ack(ctx, a, from, delivery)
				}
			})
		case n < 18:
			q.tasks.Go(func() { a.Extend(ctx, from, delivery, 0) })
		case n < 24, delivery.Attempt == q.MaxAttempts && n < 40:
			// This ack races the next delivery, or the move to the dead letters.
			q.after(ctx, from.Invisible+a.between(-40*time.Millisecond, 80*time.Millisecond), func() { q.ack(ctx, a, from, delivery) })
		default:
			done = append(done, delivery)
		}
	}
	q.ack(ctx, a, from, done...)
}

// withholds reports whether every consumer refuses this attempt. Some batches all
// reach their last attempt together, where part is acked and part is poison.
func (q queue) withholds(delivery call.Delivery) bool {
	batch, _, _ := strings.Cut(delivery.ID, ".")
	if wire.Random(q.seed, "stubborn "+batch).IntN(100) >= 30 {
		return false
	}
	return delivery.Attempt < q.MaxAttempts || wire.Random(q.seed, "poison "+delivery.ID).IntN(100) < 40
}

// Drain first lets the poison use up its attempts, which a run that was mostly
// outage may have left no time for.
func (q queue) Drain(ctx context.Context) error {
	a := q.actor("drain", 0)
	return q.drain(ctx, a, func(ctx context.Context) error {
		from := call.Receive{Topic: q.Topic, Group: q.Group, Invisible: shortestLease}
		return until(ctx, "the poison in "+q.Topic+" to be dead-lettered", func() bool {
			deliveries, _ := a.Receive(ctx, from, drainBatch)
			var done []call.Delivery
			for _, delivery := range deliveries {
				if !q.withholds(delivery) {
					done = append(done, delivery)
				}
			}
			q.ack(ctx, a, from, done...)
			return a.Empty(ctx, call.Count{Of: call.Backlog, Topic: q.Topic, Group: q.Group})
		})
	})
}
