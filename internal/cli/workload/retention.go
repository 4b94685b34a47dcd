package workload

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// RetentionTimers is how many timers Retention sets.
func (c Config) RetentionTimers() int64 { return (c.MaxBytes*c.Times-1)/c.TimerEvery + 1 }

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
	farTimers := newAudit(newSeries(r.Size), r.RetentionTimers(), func(int64) int64 { return due.Load() })
	messages := (r.MaxBytes*r.Times-1)/int64(r.Size) + 1
	return r.withGroup(ctx, func(group string) error {
		err := r.consume(ctx, r.Topic, group, farTimers, func(ctx context.Context) error {
			handles, err := r.writeWithTimers(ctx, farTimers, messages)
			if err != nil {
				return err
			}
			if err := r.awaitRetention(ctx); err != nil {
				return err
			}
			due.Store(time.Now().UnixMilli())
			r.setProgress("timers received", &farTimers.received, farTimers.count)
			return r.fireNow(ctx, farTimers, handles)
		})
		if err != nil {
			return err
		}
		r.report.add("messages_received", farTimers.others.Load())
		r.report.add("timers", farTimers.count)
		return cmp.Or(farTimers.report(&r.report, "timers_"), r.checkGrowth(ctx, before, messages+farTimers.count))
	})
}

// writeWithTimers sends the messages with the far timers among them, and returns the timers'
// handles.
func (r *runner) writeWithTimers(ctx context.Context, farTimers *audit, messages int64) ([]string, error) {
	var written atomic.Int64
	r.setProgress("written", &written, messages)
	handles, filler, start := make([]string, farTimers.count), newSeries(r.Size), time.Now()
	// timersBefore counts the timers that precede the nth message.
	timersBefore := func(n int64) int64 { return min((n*int64(r.Size)+r.TimerEvery-1)/r.TimerEvery, farTimers.count) }
	err := inBatches(ctx, messages, r.Batch, r.InFlight, func(ctx context.Context, first, size int64) error {
		for n := timersBefore(first); n < timersBefore(first+size); n++ {
			farTimer := farTimers.series.fill(n, &apipb.Message{DueMs: new(farTimers.due(n))})
			reply, err := r.admin.Send(ctx, &apipb.SendRequest{Topic: r.Topic, Messages: []*apipb.Message{farTimer}})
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
		if time.Since(start) > r.StallTimeout {
			return fmt.Errorf("%v after the last write the topic holds %d bytes, and its limit is %d", r.StallTimeout, topic.Bytes, r.MaxBytes)
		}
		if err := sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}

// fireNow reschedules the far timers to now, and waits for them to arrive.
func (r *runner) fireNow(ctx context.Context, farTimers *audit, handles []string) error {
	err := inBatches(ctx, farTimers.count, 1, r.InFlight, func(ctx context.Context, n, _ int64) error {
		if _, err := r.admin.RescheduleTimer(ctx, &apipb.RescheduleRequest{Topic: r.Topic, Handle: handles[n], DueMs: new(farTimers.due(n))}); err != nil {
			return fmt.Errorf("cannot move timer %d of %d to now: %w", n+1, farTimers.count, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return farTimers.await(ctx, time.Now(), r.StallTimeout)
}
