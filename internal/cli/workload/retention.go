package workload

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Pins is how many timers Retention sets.
func (c Config) Pins() int64 { return (c.MaxBytes*c.Times-1)/c.TimerEvery + 1 }

// Retention writes Times the topic's MaxBytes while consumers ack, with a timer
// for Delay ahead in each TimerEvery bytes. Once the topic has shrunk to its
// limit, it moves those timers to now and checks that each arrives intact.
func Retention(ctx context.Context, r *runner) error {
	before, err := r.admin.UpdateTopic(ctx, &apipb.TopicRequest{Name: r.Topic, Config: &apipb.TopicConfig{MaxBytes: &r.MaxBytes}})
	if err != nil {
		return err
	}
	var due atomic.Int64
	due.Store(time.Now().Add(r.Delay).UnixMilli())
	pins := newAudit(newSeries(r.Size), r.Pins(), func(int64) int64 { return due.Load() })
	messages := (r.MaxBytes*r.Times-1)/int64(r.Size) + 1
	return r.withGroup(ctx, func(group string) error {
		err := r.consume(ctx, r.Topic, group, pins, func(ctx context.Context) error {
			handles, err := r.writeAround(ctx, pins, messages)
			if err != nil {
				return err
			}
			if err := r.awaitRetention(ctx); err != nil {
				return err
			}
			due.Store(time.Now().UnixMilli())
			r.show("timers received", &pins.received, pins.count)
			return r.release(ctx, pins, handles)
		})
		if err != nil {
			return err
		}
		r.report.add("messages_received", pins.others.Load())
		r.report.add("timers", pins.count)
		return cmp.Or(pins.conclude(&r.report, "timers_"), r.checkGrowth(ctx, before, messages+pins.count))
	})
}

// writeAround sends the messages with the pins among them, and returns the
// pins' handles.
func (r *runner) writeAround(ctx context.Context, pins *audit, messages int64) ([]string, error) {
	var written atomic.Int64
	r.show("written", &written, messages)
	handles, filler, start := make([]string, pins.count), newSeries(r.Size), time.Now()
	// pinsBefore counts the pins that belong before the nth message.
	pinsBefore := func(n int64) int64 { return min((n*int64(r.Size)+r.TimerEvery-1)/r.TimerEvery, pins.count) }
	err := inBatches(ctx, messages, r.Batch, r.InFlight, func(ctx context.Context, first, size int64) error {
		for n := pinsBefore(first); n < pinsBefore(first+size); n++ {
			pin := pins.series.fill(n, &apipb.Message{DueMs: new(pins.due(n))})
			reply, err := r.admin.Send(ctx, &apipb.SendRequest{Topic: r.Topic, Messages: []*apipb.Message{pin}})
			if err != nil {
				return err
			}
			for _, receipt := range reply.Receipts {
				handles[n] = receipt.Handle
			}
		}
		request := newBatch(r.Topic, int(size))
		for i, message := range request.Messages {
			filler.fill(first+int64(i), message)
		}
		if _, err := r.admin.Send(ctx, request); err != nil {
			return err
		}
		written.Add(size)
		return nil
	})
	r.report.add("messages", written.Load())
	r.report.add("body_bytes", written.Load()*int64(r.Size))
	r.report.addThroughput(written.Load(), time.Since(start))
	return handles, err
}

// awaitRetention waits for the topic to shrink to its limit, and then for
// Duration, in which the nodes compact with the timers still pending.
func (r *runner) awaitRetention(ctx context.Context) error {
	r.status.Store(new(func() string { return "written; waiting for retention" }))
	for start := time.Now(); ; {
		topic, err := r.describe(ctx)
		if err != nil {
			return err
		}
		if topic.Bytes <= uint64(r.MaxBytes) {
			r.report.add("topic_bytes", topic.Bytes)
			r.report.add("timer_bytes", topic.TimerBytes)
			r.status.Store(new(func() string { return "written; holding the timers" }))
			return sleep(ctx, r.Duration)
		}
		if time.Since(start) > r.Patience {
			return fmt.Errorf("%v after the last write the topic holds %d bytes, and its limit is %d", r.Patience, topic.Bytes, r.MaxBytes)
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// release moves the pins to their new due time, and waits for them.
func (r *runner) release(ctx context.Context, pins *audit, handles []string) error {
	err := inBatches(ctx, pins.count, 1, r.InFlight, func(ctx context.Context, n, _ int64) error {
		if _, err := r.admin.RescheduleTimer(ctx, &apipb.RescheduleRequest{Topic: r.Topic, Handle: handles[n], DueMs: new(pins.due(n))}); err != nil {
			return fmt.Errorf("cannot move timer %d of %d to now: %w", n+1, pins.count, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return pins.await(ctx, time.Now(), r.Patience)
}
