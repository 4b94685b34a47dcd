package workload

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A percentage selects that share of the numbers from 0, evenly spread.
type percentage int64

func (s percentage) of(count int64) int64 { return count * int64(s) / 100 }
func (s percentage) picks(n int64) bool   { return s.of(n+1) > s.of(n) }
func (s percentage) nth(i int64) int64    { return ((i+1)*100 - 1) / int64(s) }

// Cancel cancels Percent of the keys that Load gave its timers.
func Cancel(ctx context.Context, r *runner) error {
	before, err := r.describe(ctx)
	if err != nil {
		return err
	}
	picked, start := percentage(r.Percent), time.Now()
	keys := picked.of(r.Count)
	nthKey := func(i int64) string { return key(r.Prefix, r.First+picked.nth(i)) }
	var counts cancelCounts
	r.setProgress("keys cancelled", &counts.keys, keys)
	err = inBatches(ctx, keys, r.Batch, r.InFlight, func(ctx context.Context, first, size int64) error {
		return r.cancelKeys(ctx, &counts, first, size, nthKey)
	})
	if err != nil {
		return fmt.Errorf("after %d of %d keys: %w", counts.keys.Load(), keys, err)
	}
	cancelled, repeated := counts.cancelled.Load(), counts.repeated.Load()
	r.report.add("keys", keys)
	r.report.add("cancelled", cancelled)
	r.report.add("cancelled_before", repeated)
	r.report.addThroughput(keys, time.Since(start))

	growth, err := r.growthSince(ctx, before)
	if err != nil {
		return err
	}
	// A repeat may be of an earlier run, or of a request whose reply was lost.
	if -growth < cancelled || -growth > cancelled+repeated {
		return fmt.Errorf("%d timers were cancelled, but the topic lost %d; %s", cancelled, -growth, sharedTopicAdvice)
	}
	return r.checkUnlisted(ctx, keys, nthKey)
}

type cancelCounts struct {
	keys atomic.Int64
	// cancelled and repeated count timers. A key may match several.
	cancelled, repeated atomic.Int64
}

// cancelKeys makes one request, in which every key must succeed.
func (r *runner) cancelKeys(ctx context.Context, counts *cancelCounts, first, size int64, nthKey func(int64) string) error {
	request := &apipb.CancelRequest{Topic: r.Topic, Handles: make([]string, size)}
	for i := range request.Handles {
		request.Handles[i] = "key:" + nthKey(first+int64(i))
	}
	reply, err := r.admin.CancelTimers(ctx, request)
	if err != nil {
		return err
	}
	if len(reply.Results) != len(request.Handles) {
		return fmt.Errorf("a cancel of %d keys got %d results", size, len(reply.Results))
	}
	for i, result := range reply.Results {
		if err := fault.Decode(result.Fault); err != nil {
			return fmt.Errorf("cannot cancel %s: %w", request.Handles[i], err)
		}
		if result.Repeat {
			counts.repeated.Add(int64(result.Count))
		} else {
			counts.cancelled.Add(int64(result.Count))
		}
	}
	counts.keys.Add(size)
	return nil
}

// checkUnlisted verifies that a sample of the cancelled keys has no pending timer.
func (r *runner) checkUnlisted(ctx context.Context, keys int64, nthKey func(int64) string) error {
	const sample = 100
	for i := int64(0); i < keys; i += keys/sample + 1 {
		page, err := r.admin.ListTimers(ctx, &apipb.TimersRequest{Topic: r.Topic, Key: nthKey(i), Limit: 1})
		if err != nil {
			return fmt.Errorf("cannot check that cancelled timers are gone: %w", err)
		}
		if len(page.Timers) > 0 {
			return fmt.Errorf("the key %s was cancelled, but its timer is still listed", nthKey(i))
		}
	}
	return nil
}
