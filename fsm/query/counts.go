package query

import (
	"cmp"
	"context"
	"errors"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/timer"
)

// CountTimers counts a topic's pending timers by due time. It reads them outside the state's lock.
// The request must have passed limits.CheckTimerCount.
func (r *Reader) CountTimers(ctx context.Context, request *apipb.CountTimersRequest) (*apipb.TimerCounts, error) {
	counter, err := state.Read(r.state, func(v *state.View) (*timer.Counter, error) {
		topic, err := v.Catalog.Topic(request.Topic)
		if err != nil {
			return nil, err
		}
		return v.Timers.Counter(topic.Id)
	})
	if err != nil {
		return nil, err
	}
	counts, err := countTimers(ctx, counter, request)
	switch failure := errors.Join(state.StorageError(err), counter.Close()); {
	case failure != nil && ctx.Err() != nil:
		return nil, refusal.CountTimedOut()
	case failure != nil:
		return nil, refusal.StateUnreadable(failure)
	}
	return counts, err
}

func countTimers(ctx context.Context, counter *timer.Counter, request *apipb.CountTimersRequest) (counts *apipb.TimerCounts, err error) {
	counts = &apipb.TimerCounts{}
	if counts.FirstDueMs, counts.LastDueMs, err = counter.Span(); err != nil {
		return nil, err
	}
	edges, err := bucketEdges(request, counts.FirstDueMs, counts.LastDueMs)
	if err != nil || len(edges) == 0 {
		return counts, err
	}
	before, err := counter.Before(ctx, edges)
	if err != nil {
		return nil, err
	}
	counts.Count = before[len(before)-1] - before[0]
	for i := 1; i < len(edges) && request.StepMs > 0; i++ {
		counts.Buckets = append(counts.Buckets, &apipb.TimerBucket{FromMs: edges[i-1], ToMs: edges[i] - 1, Count: before[i] - before[i-1]})
	}
	return counts, nil
}

// bucketEdges returns the start of each bucket, and then the time just past the last. The first and
// the last timer, if there are any, stand in for the ends that the request leaves open.
func bucketEdges(request *apipb.CountTimersRequest, first, last *int64) ([]int64, error) {
	start, end, step := cmp.Or(request.FromMs, first), cmp.Or(request.ToMs, last), request.StepMs
	if start == nil || end == nil || *start > *end {
		return nil, nil
	}
	from, to := *start, *end
	if step == 0 {
		return []int64{from, to + 1}, nil
	}
	align := *cmp.Or(request.AlignMs, request.FromMs, new(int64))
	bucketOf := func(time int64) int64 { return time - ((time-align)%step+step)%step }
	if request.FromMs == nil {
		from = bucketOf(from)
	}
	if request.ToMs == nil {
		to = bucketOf(to) + step - 1
	}
	if buckets := (to-bucketOf(from))/step + 1; buckets > limits.Batch {
		return nil, limits.TooManyBuckets(buckets)
	}
	edges := []int64{from}
	for edge := bucketOf(from) + step; edge <= to; edge += step {
		edges = append(edges, edge)
	}
	return append(edges, to+1), nil
}
