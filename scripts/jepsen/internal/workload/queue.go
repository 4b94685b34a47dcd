package workload

import (
	"context"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// queue tests retries, dead letters and dedup on a plain topic.
type queue struct {
	*base
	unauthorized []*wire.Client
}

func newQueue(env Env) queue {
	q := queue{base: newBase(env, "queue", apipb.TopicType_TOPIC_TYPE_NORMAL, 3, checker.Coverage{
		checker.Sent: 20, checker.Batches: 2, checker.Resends: 2, checker.Acks: 10, checker.Redeliveries: 3,
		checker.Extensions: 1, checker.LastAttemptAcks: 1, checker.DeadLetters: 1,
	})}
	if env.Security != nil {
		q.unauthorized = q.addUnauthorized(env.Security)
	}
	return q
}

// deadLetterGroup is the group that reads the dead letters during the run.
func (q queue) deadLetterGroup() string { return q.Topic + "-letters" }

func (q queue) Setup(ctx context.Context) error {
	if err := q.base.Setup(ctx); err != nil {
		return err
	}
	return q.createReader(ctx, q.deadLetterGroup())
}

func (q queue) Run(ctx context.Context) {
	q.produce(ctx, 3, 120*time.Millisecond, func(p *producer) {
		count := 1
		if p.chance(35) {
			count = 2 + p.IntN(5)
		}
		p.send(ctx, p.newMessages(count, call.Message{}))
	})
	q.start("c", 3, func(a process) { a.pace(ctx, 120*time.Millisecond, func() { q.handle(ctx, a) }) })
	q.start("letters", 1, func(a process) {
		from := call.Receive{Topic: call.DeadLetters(q.Group), Group: q.deadLetterGroup(), Invisible: longestLease}
		a.pace(ctx, 200*time.Millisecond, func() { q.consume(ctx, a, from, 0) })
	})
	q.runUnauthorized(ctx, q.unauthorized)
	q.tasks.Wait()
}

// handle polls once, and treats the batch's messages in different ways.
func (q queue) handle(ctx context.Context, a process) {
	from := q.work(a)
	deliveries, _ := a.Receive(ctx, from, 4+a.IntN(28))
	var done []call.Delivery
	for _, delivery := range deliveries {
		switch n := a.IntN(100); {
		case q.withholds(delivery), n < 8:
		case n < 16:
			// The lease then either expires, or is acked after its original deadline.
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

// Drain first lets the poison messages use up their attempts, in case outages left no time for that.
func (q queue) Drain(ctx context.Context) error {
	a := q.process("drain", 0)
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
