package replica

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func TestWaitingRequestsShareAnEntry(t *testing.T) {
	r := newRig(t, 1, options{})
	a := r.nodes[0]
	before, writing := a.lastIndex(), make(chan struct{}, 2)
	released, release := testkit.Gate(t)
	a.onLog.Store(new(func(bool) error { writing <- struct{}{}; <-released; return nil }))
	outcomes := []<-chan error{r.sendInBackground(a, 10)}
	receive(r, writing)
	for range 100 {
		outcomes = append(outcomes, r.sendInBackground(a, 10))
	}
	abandoned, abandon := context.WithCancel(r.ctx)
	gaveUp := background(func() error { return r.sendVia(abandoned, a.Replica, "abandoned", 10) })
	r.eventually("all are queued", func() bool { return a.queued() == 101 })
	abandon()
	wantFault(t, receive(r, gaveUp), apipb.Code_OUTCOME_UNKNOWN, "")
	a.onLog.Store(nil)
	release()
	for _, outcome := range outcomes {
		must(t, receive(r, outcome))
	}
	if entries := a.lastIndex() - before; entries != 2 {
		t.Fatalf("101 requests took %d entries, want 2", entries)
	}
	if r.propose("abandoned").duplicate {
		t.Fatal("a request was proposed after its caller had given up")
	}
}

func TestLeaderRefusesMoreThanItsBudget(t *testing.T) {
	r := newLoneRig(t, 1, options{})
	a := r.nodes[0]
	wantFault(t, r.sendVia(r.ctx, a.Replica, "huge", 10<<20), apipb.Code_REQUEST_TOO_LARGE, "limit")

	// Eight of these leave less than 4 KiB of the 64 MiB.
	const bodyBytes = 8<<20 - 1000
	release := a.hangLog()
	outcomes := make(chan error, 9)
	for range 9 {
		go func() { outcomes <- r.sendVia(r.ctx, a.Replica, "same", bodyBytes) }()
	}
	wantFault(t, receive(r, outcomes), apipb.Code_OVERLOADED, "nothing was done")
	other := background(func() error {
		_, err := propose(r.ctx, a.Replica, Proposal{Command: toyCommand("", 8<<10)})
		return err
	})
	r.eventually("a command that is no send gets in", func() bool { return a.heldBytes() > 64<<20 || len(other) > 0 })
	release()
	must(t, receive(r, other))
	for range 8 {
		must(t, receive(r, outcomes))
	}
	must(t, r.sendVia(r.ctx, a.Replica, "same", bodyBytes))
}

func TestDeposedLeaderReportsTheTrueResult(t *testing.T) {
	r := newRig(t, 3, options{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	leaderID := a.self.Id
	r.network.tapAppends(func(_ string, request *peerpb.AppendRequest, send func() error) error {
		if err := send(); err != nil || request.Leader.Id != leaderID {
			return err
		}
		return errDropped
	})
	outcome := r.fillLog(a, 1, 10)[0]
	r.eventually("the followers have the entry", func() bool { return min(b.lastIndex(), c.lastIndex()) == a.lastIndex() })
	r.network.isolate(a)
	r.send(1, 10)
	r.network.heal()
	must(t, receive(r, outcome))
	r.audit(a, b, c)
	a.wantTruncations(0)
}

func TestStoppingReleasesRequestsInFlight(t *testing.T) {
	r := newRig(t, 2, options{})
	a := r.nodes[0]
	r.network.dropAppendsFrom(a)
	outcome := r.fillLog(a, 1, 10)[0]
	a.core.life.Fail(errKilled)
	wantFault(t, receive(r, outcome), apipb.Code_OUTCOME_UNKNOWN, "")
}

func TestOverwrittenEntriesAreCorrected(t *testing.T) {
	r := newRig(t, 3, options{})
	a := r.nodes[0]
	r.send(3, 10)
	restore := r.network.dropAppendsFrom(a)
	inLog := r.fillLog(a, 1, 10)[0]
	queued := r.sendInBackground(a, 10)
	r.eventually("the second request is queued", func() bool { return a.queued() == 1 })
	changed := a.Leadership().Changed
	r.network.isolate(a)
	wantFault(t, receive(r, queued), apipb.Code_NOT_LEADER, "")
	receive(r, changed)
	r.send(3, 10)
	if len(inLog) > 0 {
		t.Fatalf("the caller was released before its entry was committed or overwritten: %v", <-inLog)
	}
	restore()
	r.network.heal()
	wantFault(t, receive(r, inLog), apipb.Code_OUTCOME_UNKNOWN, "truncated")
	r.audit(r.nodes...)
	a.wantTruncations(1)

	// Nothing of the old term may hold up the new one.
	r.transfer(a)
	must(t, r.sendVia(r.ctx, a.Replica, r.newID(), 10))
	if offset := r.propose("last").offset; offset != 7 {
		t.Fatalf("the state holds %d commands, want the 7 that were acknowledged", offset)
	}
}

func TestAPiggybackGoesInTheEntryOfItsTrigger(t *testing.T) {
	r := newRig(t, 1, options{})
	leader, err := r.leader().Leader()
	must(t, err)
	triggers := [2]Trigger{{Name: "orders"}, {ID: 1}}
	other, withdrawn := leader.Piggyback(toyCommand("other", 0), [2]Trigger{{Name: "jobs"}, {ID: 2}}), leader.Piggyback(toyCommand("withdrawn", 0), triggers)
	if !withdrawn.Withdraw() {
		t.Fatal("a piggyback was taken with no entry")
	}
	for i, trigger := range triggers {
		offer := leader.Piggyback(toyCommand(r.newID(), 0), triggers)
		carrier, err := propose(r.ctx, r.leader().Replica, Proposal{Command: toyCommand(r.newID(), 0), Triggers: []Trigger{trigger}})
		must(t, err)
		if offer.Withdraw() {
			t.Fatalf("the trigger %v left its piggyback behind", trigger)
		}
		if got, err := offer.Wait(r.ctx); err != nil || got != (receipt{index: carrier.index, offset: 2*i + 1}) {
			t.Fatalf("beside %+v, the piggyback got %+v, %v", carrier, got, err)
		}
	}
	if !other.Withdraw() {
		t.Fatal("another trigger's piggyback was taken")
	}
}

// BenchmarkPropose measures the group commit of a sole voter, with fsync.
func BenchmarkPropose(b *testing.B) {
	for _, callers := range []int{1, 64, 1024} {
		b.Run(fmt.Sprint("callers=", callers), func(b *testing.B) {
			r := newLoneRig(b, 1, options{})
			a, send := r.nodes[0], Proposal{Command: toyCommand("", 1<<10), Class: Send}
			leader, err := a.Leader()
			must(b, err)
			before := a.lastIndex()
			var proposed atomic.Int64
			var running sync.WaitGroup
			b.ReportAllocs()
			b.ResetTimer()
			for range callers {
				running.Go(func() {
					for proposed.Add(1) <= int64(b.N) {
						if _, err := leader.Propose(context.Background(), send); err != nil {
							b.Error(err)
						}
					}
				})
			}
			running.Wait()
			b.StopTimer()
			b.ReportMetric(float64(b.N)/float64(a.lastIndex()-before), "requests/entry")
		})
	}
}
