package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

const longestDelay = 3 * time.Second

// timers tests delayed messages, with cancels and reschedules.
type timers struct{ *base }

func newTimers(env Env) timers {
	return timers{newBase(env, "timers", apipb.TopicType_TOPIC_TYPE_DELAY, 5, checker.Coverage{
		checker.Sent: 20, checker.Batches: 1, checker.Resends: 1, checker.Fired: 10,
		checker.Cancels: 2, checker.LateCancels: 1, checker.Reschedules: 1,
	})}
}

func dueIn(delay time.Duration) time.Time { return time.UnixMilli(time.Now().Add(delay).UnixMilli()) }

func (t timers) Run(ctx context.Context) {
	t.produce(ctx, 3, 140*time.Millisecond, func(p *producer) {
		count, due := 1, dueIn(p.between(0, longestDelay))
		switch n := p.IntN(100); {
		case n < 20:
			// A timer that is already due goes straight into the topic, and serves as a time marker.
			due = dueIn(-time.Second)
		case n < 35:
			// All producers' bursts meet on whole seconds.
			count, due = 3+p.IntN(14), due.Truncate(time.Second).Add(time.Second)
		}
		messages := p.newMessages(count, call.Message{Due: due, FirstKey: t.placingKey(p.process)})
		for i, receipt := range p.send(ctx, messages) {
			if count == 1 || p.chance(30) {
				t.cancelOrReschedule(ctx, p.process, messages[i], receipt.Handle)
			}
		}
	})
	// A poll is nearly always waiting, so a timer that fires early is seen early.
	t.consumers(ctx, 2, 110*time.Millisecond, 3)
	t.tasks.Wait()
}

// placingKey returns a first key that keeps a batch of timers on one shard, if the topic has several.
func (b *base) placingKey(a process) string {
	if !b.Spread() {
		return ""
	}
	return fmt.Sprint("place-", a.Uint32())
}

// cancelOrReschedule may cancel or reschedule a timer, at once or just as it is due.
func (t timers) cancelOrReschedule(ctx context.Context, a process, timer call.Message, handle string) {
	cancel := func() {
		t.callOrRetryLater(ctx, func(ctx context.Context) bool { return a.Cancel(ctx, t.Topic, timer.ID, handle).Answered() })
	}
	delay := a.between(0, longestDelay)
	move := func() { a.Reschedule(ctx, t.Topic, timer.ID, handle, dueIn(delay)) }
	deadline := time.Until(timer.Due) + a.between(-25*time.Millisecond, 15*time.Millisecond)
	switch n := a.IntN(100); {
	case n < 10:
		t.after(ctx, 0, cancel)
	case n < 25:
		t.after(ctx, deadline, cancel)
	case n < 32:
		t.after(ctx, 0, cancel)
		t.after(ctx, a.between(0, 2*longestDelay), cancel)
	case n < 44:
		t.after(ctx, 0, move)
	case n < 52:
		t.after(ctx, deadline, move)
	case n < 56:
		t.after(ctx, 0, move)
		t.after(ctx, deadline, cancel)
	}
}

func (t timers) Drain(ctx context.Context) error {
	a := t.process("drain", 0)
	return t.drain(ctx, a, func(ctx context.Context) error {
		// Keep polling, or the last timers could fire early unobserved.
		return until(ctx, "the timers of "+t.Topic+" to fire", func() bool {
			t.consume(ctx, a, t.work(a), 0)
			return a.Empty(ctx, call.Count{Of: call.PendingTimers, Topic: t.Topic})
		})
	})
}
