package dlq

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// fakeQueue is a dead-letter queue. If beforePage is set, it runs before each page and can inject
// a failure.
type fakeQueue struct {
	ids        []string
	beforePage func(page int, take func()) error

	pages   int
	retries int64
	takenAt []time.Time
}

func newFakeQueue(count int) *fakeQueue {
	queue := new(fakeQueue)
	for n := range count {
		queue.ids = append(queue.ids, strconv.Itoa(n))
	}
	return queue
}

func (b *fakeQueue) take(request *apipb.DeadLetterSweep) *apipb.DeadLetterOutcome {
	outcome := new(apipb.DeadLetterOutcome)
	b.ids = slices.DeleteFunc(b.ids, func(id string) bool {
		if len(request.Filter.MessageIds) > 0 && !slices.Contains(request.Filter.MessageIds, id) {
			return false
		}
		if len(outcome.Taken) == int(request.Limit) {
			outcome.NextPage = "more"
			return false
		}
		outcome.Taken, b.takenAt = append(outcome.Taken, id), append(b.takenAt, time.Now())
		return true
	})
	return outcome
}

func (b *fakeQueue) sweep(rate int64, ids ...string) *sweep {
	call := func(_ context.Context, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
		if len(request.Filter.MessageIds) > limits.Batch {
			return nil, limits.CheckBatch("ids", len(request.Filter.MessageIds))
		}
		if b.pages++; b.beforePage != nil {
			if err := b.beforePage(b.pages, func() { b.take(request) }); err != nil {
				return nil, err
			}
		}
		return b.take(request), nil
	}
	return &sweep{call: call, retries: func() int64 { return b.retries }, rate: rate, filter: &apipb.DeadLetterFilter{MessageIds: ids}, outageTimeout: time.Minute, progress: func(int64) {}}
}

// The clock is synctest's, so nothing here depends on the machine's speed.
func TestARedriveKeepsToItsRate(t *testing.T) {
	for _, rate := range []int64{1, 7, 250, 30_000} {
		synctest.Test(t, func(t *testing.T) {
			const stall = 2 * time.Second
			queue, start := newFakeQueue(int(3*rate)), time.Now()
			queue.beforePage = func(page int, _ func()) error {
				if page == 2 {
					time.Sleep(stall)
				}
				return nil
			}
			s := queue.sweep(rate)
			if err := s.run(t.Context()); err != nil || s.taken != 3*rate {
				t.Fatalf("rate %d took %d and gave %v", rate, s.taken, err)
			}
			for i, at := range queue.takenAt {
				if at.Sub(start) < time.Duration(i+1)*time.Second/time.Duration(rate) {
					t.Fatalf("rate %d had taken %d after %v", rate, i+1, at.Sub(start))
				}
				if burst := int(rate/4 + 2); i >= burst && at.Sub(queue.takenAt[i-burst]) < 50*time.Millisecond {
					t.Fatalf("rate %d took %d at once", rate, burst)
				}
			}
			if elapsed := time.Since(start); elapsed > stall+3100*time.Millisecond {
				t.Fatalf("rate %d needed %v", rate, elapsed)
			}
		})
	}
}

func TestRedriveSurvivesOutageAndChargesLostReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, start := newFakeQueue(100), time.Now()
		queue.beforePage = func(page int, take func()) error {
			switch page {
			case 2:
				take()
				queue.retries++
			case 3:
				return adminclient.ErrUnreachable
			}
			return nil
		}
		s := queue.sweep(10)
		if err := s.run(t.Context()); err != nil || len(queue.ids) > 0 || s.taken != 99 || s.resent != 1 || time.Since(start) < 10*time.Second {
			t.Fatalf("got %v after %v, with %d left: %+v", err, time.Since(start), len(queue.ids), s)
		}

		queue = newFakeQueue(100)
		queue.beforePage = func(page int, _ func()) error {
			if page > 1 {
				return adminclient.ErrUnreachable
			}
			return nil
		}
		if s = queue.sweep(10); s.run(t.Context()) == nil || s.taken != 1 {
			t.Fatalf("an outage with no end gave %+v", s)
		}
	})
}

func TestASweepTakesAnyNumberOfIDs(t *testing.T) {
	queue := newFakeQueue(1500)
	s := queue.sweep(0, slices.Concat(queue.ids[1:], []string{"7", "absent"})...)
	if err := s.run(t.Context()); err != nil || s.taken != 1499 || !slices.Equal(s.missing, []string{"absent"}) || !slices.Equal(queue.ids, []string{"0"}) {
		t.Fatalf("got %v, with %d taken, %v missing and %v left", err, s.taken, s.missing, queue.ids)
	}
}
