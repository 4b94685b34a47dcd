package replica

import (
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// newDistantRig returns two voters whose leader pipelines as deeply as it can.
func newDistantRig(t *testing.T) (r *rig, leader, follower *node) {
	r = newRig(t, 2, options{})
	leader, follower = r.nodes[0], r.nodes[1]
	const far = maxInFlight * minSpacing
	r.network.heartbeatDelay.Store(int64(far))
	for range roundTripSamples {
		leader.core.elected().followers.get(follower.self.Id).roundTrip.sample(far)
	}
	r.eventually("the leader pipelines", func() bool {
		return leader.readProposer(func(p *proposer) int { return depthFor(p.roundTrip) }) == maxInFlight
	})
	return r, leader, follower
}

func TestEntriesArePipelinedUpToTheLimit(t *testing.T) {
	r, a, b := newDistantRig(t)
	released, release := testkit.Gate(t)
	before := a.lastIndex()
	r.network.tapAppends(func(_ string, request *peerpb.AppendRequest, send func() error) error {
		err := send()
		if len(request.Entries) > 0 {
			<-released
		}
		return err
	})
	outcomes := r.fillLog(a, maxInFlight, 10)
	r.eventually("the follower has them all, with none answered", func() bool { return b.lastIndex() == before+maxInFlight })
	outcomes = append(outcomes, r.sendInBackground(a, 10))
	r.eventually("one more is queued", func() bool { return a.queued() == 1 })
	time.Sleep(5 * minSpacing)
	if a.lastIndex() != before+maxInFlight || a.core.committedIndex() != before {
		t.Fatalf("with no answer after entry %d, the log ends at %d, and %d is committed", before, a.lastIndex(), a.core.committedIndex())
	}
	release()
	for _, outcome := range outcomes {
		must(t, receive(r, outcome))
	}
	r.audit(a, b)
}

// This also pins what appendUnlessSent relies on in hashicorp/raft.
func TestOnlyTheEntriesThatAFollowerHasSyncedAreCommitted(t *testing.T) {
	r, a, b := newDistantRig(t)
	before := a.lastIndex()
	allowed := make(chan struct{}, 3)
	defer close(allowed)
	b.onLog.Store(new(func(bool) error { <-allowed; return nil }))
	// Raft's call for the first holds it up, so that its next call has both the others.
	for i, outcome := range r.fillLog(a, 3, 10) {
		allowed <- struct{}{}
		must(t, receive(r, outcome))
		time.Sleep(5 * minSpacing)
		if committed := a.core.committedIndex(); committed != before+uint64(i)+1 {
			t.Fatalf("the follower has synced entry %d, and %d is committed", b.lastIndex(), committed)
		}
	}
}

func TestAPipelineSurvivesLostAppendsAndAnswers(t *testing.T) {
	r, a, b := newDistantRig(t)
	r.network.tapAppends(func(_ string, _ *peerpb.AppendRequest, send func() error) error {
		count := r.network.appends.Load()
		if count%17 == 0 {
			return errDropped
		}
		err := send()
		if time.Sleep(time.Duration(count%4) * minSpacing); count%23 == 0 {
			return errDropped
		}
		return err
	})
	var senders sync.WaitGroup
	for range 8 {
		senders.Go(func() {
			for range 10 {
				if err := r.sendVia(r.ctx, a.Replica, r.newID(), 10); err != nil {
					t.Error(err)
				}
			}
		})
	}
	senders.Wait()
	r.network.onAppend.Store(nil)
	r.audit(a, b)
}

func TestAFailureDisregardsTheAppendsThatAreOut(t *testing.T) {
	p, matched := newPipeline(), func(uint64) {}
	p.join(5, 0).end(true, matched)
	refused, late := p.join(6, 0), p.join(7, 0)
	refused.end(false, matched)
	late.end(true, matched)
	if synced := p.awaitSynced(5); synced != 0 {
		t.Fatalf("a follower that refused an append is taken to have entry %d", synced)
	}
	if _, extended := p.extend(8, 1, func(uint64) (int64, bool) { return 0, true }); extended {
		t.Fatal("an entry went ahead of Raft to a follower whose place is unknown")
	}
}
