package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// Leases are long enough that an overlap shows beyond the clocks' tolerance.
const (
	shortestLease = 600 * time.Millisecond
	longestLease  = time.Second
)

func (b *base) work(a process) call.Receive {
	return call.Receive{Topic: b.Topic, Group: b.Group, Invisible: a.between(shortestLease, longestLease)}
}

func (b *base) ack(ctx context.Context, a process, from call.Receive, deliveries ...call.Delivery) {
	if len(deliveries) > 0 {
		b.callOrRetryLater(ctx, func(ctx context.Context) bool { return a.Ack(ctx, from, deliveries) })
	}
}

// consume polls once and acks the messages, except about lapsePercent of them, whose leases expire.
func (b *base) consume(ctx context.Context, a process, from call.Receive, lapsePercent int) {
	deliveries, _ := a.Receive(ctx, from, 32)
	var done []call.Delivery
	for _, delivery := range deliveries {
		if !a.chance(lapsePercent) {
			done = append(done, delivery)
		}
	}
	b.ack(ctx, a, from, done...)
}

// consumers starts count processes that consume for the working group.
func (b *base) consumers(ctx context.Context, count int, period time.Duration, lapsePercent int) {
	b.start("c", count, func(a process) {
		a.pace(ctx, period, func() { b.consume(ctx, a, b.work(a), lapsePercent) })
	})
}

// firstPoll subscribes the working group to its empty topic, by a poll with a filter.
func (b *base) firstPoll(ctx context.Context, filter call.Filter) error {
	a := b.process("setup", 0)
	from := b.work(a)
	from.Filter = filter
	return until(ctx, "a first poll of "+b.Topic, func() bool {
		_, result := a.Receive(ctx, from, 1)
		return result.OK()
	})
}
