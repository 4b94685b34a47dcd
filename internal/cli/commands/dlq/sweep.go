package dlq

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// pagesPerSecond keeps a rate-limited sweep smooth, and leaves each page time to commit.
	pagesPerSecond = 10
	// retryInterval is the wait between attempts while no node answers.
	retryInterval = 200 * time.Millisecond
)

// A sweep redrives or purges a group's dead letters, a page at a time.
type sweep struct {
	call func(context.Context, *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error)
	// retries returns how many retries the client has made inside call.
	retries func() int64
	group   string
	filter  *apipb.DeadLetterFilter
	purge   bool
	rate    int64 // messages a second, or 0 for no limit
	// outageTimeout is how long a started sweep waits for a node to come back.
	outageTimeout time.Duration
	progress      func(taken int64)

	taken, alreadyRedriven int64
	missing, stranded      []string
	// missingOffsets are those of the filter that no page has had so far.
	missingOffsets []uint64
	// resent counts the pages that were sent again. What their lost replies took is not in taken.
	resent int64

	started bool
	// nextAllowed is when the rate limit allows the next page.
	nextAllowed time.Time
}

// run sweeps the queue. After a failure the counts still cover the work that was done.
func (s *sweep) run(ctx context.Context) error {
	s.nextAllowed = time.Now()
	s.missingOffsets = slices.Clone(s.filter.Offsets)
	if len(s.filter.MessageIds) == 0 {
		return s.pass(ctx, nil)
	}
	for ids := range slices.Chunk(slices.Compact(slices.Sorted(slices.Values(s.filter.MessageIds))), limits.Batch) {
		if err := s.pass(ctx, ids); err != nil {
			return err
		}
	}
	return nil
}

// pass scans the queue once, for the given ids or for all.
func (s *sweep) pass(ctx context.Context, ids []string) error {
	request := &apipb.DeadLetterSweep{Group: s.group, Filter: proto.CloneOf(s.filter), Limit: limits.Batch, Purge: s.purge}
	request.Filter.MessageIds = ids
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
		s.missingOffsets = slices.DeleteFunc(s.missingOffsets, func(offset uint64) bool { return slices.Contains(outcome.Offsets, offset) })
		for _, id := range outcome.Redriven {
			if unseen[id] {
				delete(unseen, id)
				s.alreadyRedriven++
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

// page requests one page. It waits for a full page's share of the rate first, so that the average
// never exceeds the rate. Time lost to a stall is not made up with a burst.
func (s *sweep) page(ctx context.Context, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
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
		// Ctrl-C takes effect only between pages, so the counts stay exact.
		before := s.retries()
		outcome, err := s.call(context.WithoutCancel(ctx), request)
		repeats := s.retries() - before
		if adminclient.MayHaveHappened(err) {
			repeats++
		}
		// An attempt whose reply was lost may have taken a full page.
		s.charge(repeats * limit)
		s.resent += repeats
		s.started = s.started || err == nil || repeats > 0
		if err == nil {
			s.charge(int64(len(outcome.Taken)) - limit)
		}
		if !fault.Transient(err) || !s.started || time.Now().After(giveUp) {
			return outcome, err
		}
	}
}

// charge counts messages against the rate limit. A negative count is a refund.
func (s *sweep) charge(messages int64) {
	if s.rate > 0 {
		s.nextAllowed = s.nextAllowed.Add(time.Duration(messages)*time.Second/time.Duration(s.rate) + 1)
	}
}

// missingCount counts a letter once if both an id and an offset named it.
func (s *sweep) missingCount() int { return max(len(s.missing), len(s.missingOffsets)) }
