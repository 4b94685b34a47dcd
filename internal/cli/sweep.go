package cli

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// pagesPerSecond keeps a paced sweep smooth, and leaves each page time to commit.
	pagesPerSecond = 10
	// knockEvery is how often a sweep looks for a node while none answers.
	knockEvery = 200 * time.Millisecond
)

// A sweep takes dead letters out of a group's queue, a page at a time.
type sweep struct {
	call func(context.Context, *apipb.DeadLetterSelection, ...grpc.CallOption) (*apipb.DeadLetterOutcome, error)
	// retries counts the tries that call has made again by itself.
	retries func() int64
	group   string
	ids     []string // none means all
	rate    int64    // messages a second, or 0 for no limit
	// patience is how long a sweep that has begun waits for a node to come back.
	patience time.Duration
	progress func(taken int64)

	taken, already    int64
	missing, stranded []string
	// repeats counts the pages sent again, whose lost answers are not in taken.
	repeats int64

	begun bool
	// paid is when the rate allows for all that may have been taken.
	paid time.Time
}

// run leaves its counts true as far as it got, even if it fails.
func (s *sweep) run(ctx context.Context) error {
	s.paid = time.Now()
	if len(s.ids) == 0 {
		return s.pass(ctx, nil)
	}
	for ids := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(s.ids))), limits.Batch) {
		if err := s.pass(ctx, ids); err != nil {
			return err
		}
	}
	return nil
}

// pass goes through the queue once.
func (s *sweep) pass(ctx context.Context, ids []string) error {
	request := &apipb.DeadLetterSelection{Group: s.group, MessageIds: ids, Limit: limits.Batch}
	if s.rate > 0 {
		request.Limit = uint32(min(max(s.rate/pagesPerSecond, 1), limits.Batch))
	}
	unmet := map[string]bool{}
	for _, id := range ids {
		unmet[id] = true
	}
	for {
		outcome, err := s.page(ctx, request)
		if err != nil {
			return err
		}
		s.taken += int64(len(outcome.Taken))
		s.stranded = append(s.stranded, outcome.Stranded...)
		for _, id := range slices.Concat(outcome.Taken, outcome.Stranded) {
			delete(unmet, id)
		}
		for _, id := range outcome.Redriven {
			if unmet[id] {
				delete(unmet, id)
				s.already++
			}
		}
		if request.Page = outcome.NextPage; request.Page == "" {
			break
		}
		s.progress(s.taken)
	}
	for _, id := range ids {
		if unmet[id] {
			s.missing = append(s.missing, id)
		}
	}
	return nil
}

// page waits for a full page's time before it asks, so that the average is within
// the rate at every moment. Time lost to a stall is not made up in a burst.
func (s *sweep) page(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	limit := int64(request.Limit)
	if s.pay(limit); s.paid.Before(time.Now()) {
		s.paid = time.Now()
	}
	for giveUp, wait := s.paid.Add(s.patience), time.Until(s.paid); ; wait = max(time.Until(s.paid), knockEvery) {
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
		if ctx.Err() != nil {
			return nil, errInterrupted
		}
		// Ctrl-C takes effect between pages, where it is known what was taken.
		before := s.retries()
		outcome, err := s.call(context.WithoutCancel(ctx), request)
		repeats := s.retries() - before
		if client.MayHaveHappened(err) {
			repeats++
		}
		// A try whose answer was lost may have taken a page of its own.
		s.pay(repeats * limit)
		s.repeats += repeats
		s.begun = s.begun || err == nil || repeats > 0
		if err == nil {
			s.pay(int64(len(outcome.Taken)) - limit)
		}
		if !fault.Transient(err) || !s.begun || time.Now().After(giveUp) {
			return outcome, err
		}
	}
}

func (s *sweep) pay(messages int64) {
	if s.rate > 0 {
		s.paid = s.paid.Add(time.Duration(messages)*time.Second/time.Duration(s.rate) + 1)
	}
}
