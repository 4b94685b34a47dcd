package replica

import (
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// sendUntilRefused keeps several requests in flight, and returns what ended each sender.
func (r *rig) sendUntilRefused(via *node) (refusals func() []error) {
	running, ended := via.Replica, make([]error, 8)
	var senders sync.WaitGroup
	for i := range ended {
		senders.Go(func() {
			for ended[i] == nil {
				ended[i] = r.sendVia(r.ctx, running, r.newID(), 10)
				time.Sleep(time.Millisecond)
			}
		})
	}
	before := via.lastIndex()
	r.eventually("the senders are under way", func() bool { return via.lastIndex() > before+3 })
	return func() []error {
		senders.Wait()
		return ended
	}
}

func TestTransferLeavesNoOutcomeUnknown(t *testing.T) {
	r := newRig(t, 3, options{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	refusals := r.sendUntilRefused(a)
	r.transfer(b)
	for _, err := range refusals() {
		wantFault(t, err, apipb.Code_NOT_LEADER, "")
	}

	refusals = r.sendUntilRefused(r.leader())
	acknowledged := b.machine.Applied()
	b.stop()
	for _, err := range refusals() {
		wantFault(t, err, apipb.Code_NOT_LEADER, "")
	}
	if a.Leadership().LeaderID != a.self.Id && c.Leadership().LeaderID != c.self.Id {
		t.Fatal("the leader stopped without a successor")
	}
	b.start()
	if saved := b.newestSnapshot().Index; saved < acknowledged {
		t.Fatalf("the last checkpoint is of entry %d, and entry %d was applied", saved, acknowledged)
	}
	r.audit(a, b, c)
}
