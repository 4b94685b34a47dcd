package dlq

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// pagesPerSecond keeps a paced sweep smooth, and leaves each page time to commit.
	pagesPerSecond = 10
	// retryInterval is how often a sweep looks for a node while none answers.
	retryInterval = 200 * time.Millisecond
)

// A sweep takes dead letters out of a group's queue, a page at a time.
type sweep struct {
	call func(context.Context, *apipb.DeadLetterSelection, ...grpc.CallOption) (*apipb.DeadLetterOutcome, error)
	// retries counts the tries that call has made again by itself.
	retries func() int64
	group   string
	ids     []string // none means all
	rate    int64    // messages a second, or 0 for no limit
	// outageTimeout is how long a sweep that has begun waits for a node to come back.
	outageTimeout time.Duration
	progress      func(taken int64)

	taken, already    int64
	missing, stranded []string
	// repeats counts the pages sent again, whose lost answers are not in taken.
	repeats int64

	started bool
	// nextAllowed is when the rate allows for all that may have been taken.
	nextAllowed time.Time
}

// run leaves its counts true as far as it got, even if it fails.
func (s *sweep) run(ctx context.Context) error {
	s.nextAllowed = time.Now()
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
	unseen := map[string]bool{}
	for _, id := range ids {
		unseen[id] = true
	}
	for {
		outcome, err := s.page(ctx, request)
		if err != nil {
			return err
		}
		s.taken += int64(len(outcome.Taken))
		s.stranded = append(s.stranded, outcome.Stranded...)
		for _, id := range slices.Concat(outcome.Taken, outcome.Stranded) {
			delete(unseen, id)
		}
		for _, id := range outcome.Redriven {
			if unseen[id] {
				delete(unseen, id)
				s.already++
			}
		}
		if request.Page = outcome.NextPage; request.Page == "" {
			break
		}
		s.progress(s.taken)
	}
	for _, id := range ids {
		if unseen[id] {
			s.missing = append(s.missing, id)
		}
	}
	return nil
}

// page waits for a full page's time before it asks, so that the average is within
// the rate at every moment. Time lost to a stall is not made up in a burst.
func (s *sweep) page(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	limit := int64(request.Limit)
	if s.charge(limit); s.nextAllowed.Before(time.Now()) {
		s.nextAllowed = time.Now()
	}
	for giveUp, wait := s.nextAllowed.Add(s.outageTimeout), time.Until(s.nextAllowed); ; wait = max(time.Until(s.nextAllowed), retryInterval) {
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
		if ctx.Err() != nil {
			return nil, cmdutil.ErrInterrupted
		}
		// Ctrl-C takes effect between pages, where it is known what was taken.
		before := s.retries()
		outcome, err := s.call(context.WithoutCancel(ctx), request)
		repeats := s.retries() - before
		if client.MayHaveHappened(err) {
			repeats++
		}
		// A try whose answer was lost may have taken a page of its own.
		s.charge(repeats * limit)
		s.repeats += repeats
		s.started = s.started || err == nil || repeats > 0
		if err == nil {
			s.charge(int64(len(outcome.Taken)) - limit)
		}
		if !fault.Transient(err) || !s.started || time.Now().After(giveUp) {
			return outcome, err
		}
	}
}

func (s *sweep) charge(messages int64) {
	if s.rate > 0 {
		s.nextAllowed = s.nextAllowed.Add(time.Duration(messages)*time.Second/time.Duration(s.rate) + 1)
	}
}
