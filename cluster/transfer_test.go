package cluster_test

import (
	"testing"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func TestLongFailedTransferLeavesTheLeaderServing(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	transfer := func(name string) error {
		_, err := a.Transfer(r.ctx, name)
		return err
	}
	wantFault(t, transfer("z"), apipb.Code_NOT_FOUND, `"z"`)
	must(t, transfer("a"))
	c.stop()
	for range 3 {
		wantFault(t, transfer("c"), apipb.Code_FAILED_PRECONDITION, "is down")
	}
	c.start()
	release := b.hangLog()
	r.send(1, 10)
	wantFault(t, transfer("b"), apipb.Code_FAILED_PRECONDITION, "too far behind")
	must(t, r.sendVia(r.ctx, a.Node, r.newID(), 10))
	if name, err := a.Transfer(r.ctx, ""); name != "c" || err != nil {
		t.Fatalf("handed over to %q (%v), want the node that has the whole log", name, err)
	}
	release()
	r.audit(a, b, c)
}

func TestLateCallToCampaignIsRefused(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a, b := r.nodes[0], r.nodes[1]
	term := a.Leadership().Term
	r.transfer(b)
	_, err := a.Service().Campaign(r.ctx, &peerpb.CampaignRequest{Term: term})
	wantFault(t, err, apipb.Code_FAILED_PRECONDITION, "cannot succeed")

	stale := barrier()
	stale.Term = term
	if _, err := b.Propose(r.ctx, stale); fault.CodeOf(err) != apipb.Code_NOT_LEADER {
		t.Fatalf("a command decided in term %d gave %v in term %d", term, err, b.Leadership().Term)
	}
}

func TestCloseTransfersLeadershipAndLeavesNothingToReplay(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	r.send(3, 10)
	stopped := a.Node
	a.stop()
	if b.Leadership().LeaderID != b.id() && c.Leadership().LeaderID != c.id() {
		t.Fatal("the leader stopped without a successor")
	}
	must(t, stopped.Close())
	a.start()
	a.wantCorrections("crash", 0)
	r.audit(a, b, c)
}
