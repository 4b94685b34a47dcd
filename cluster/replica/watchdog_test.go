package replica

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func TestABatchThatAdvancesIsNotAHungDisk(t *testing.T) {
	var applied uint64
	w := watch{activity: &raftstore.Activity{}, steps: func() uint64 { return applied }}
	w.activity.Begin()
	for applied = range 5 {
		w.tick()
	}
	if w.stuck != 0 {
		t.Fatalf("stuck for %d ticks while entries were applied", w.stuck)
	}
	if w.tick(); w.stuck != 1 {
		t.Fatalf("stuck for %d ticks after one with no progress", w.stuck)
	}
}

func TestLongLeaderWithAHungDiskStepsDown(t *testing.T) {
	r := newRig(t, 3, options{electionTimeout: 400 * time.Millisecond})
	hung := r.leader()
	release := hung.hangLog()
	outcome := r.sendInBackground(hung, 10)
	r.eventually("it stops serving", func() bool { return !hung.Leadership().Local })
	r.send(2, 10)
	wantFault(t, hung.Ready(), apipb.Code_UNAVAILABLE, "")
	answeredWhileHung := len(outcome) > 0
	release()
	// Its followers may have had the entry, and committed it. The audit checks a success.
	if err := receive(r, outcome); !fault.Transient(err) && (err != nil || answeredWhileHung) {
		t.Fatalf("the send to the hung leader gave %v; while its disk hung: %t", err, answeredWhileHung)
	}
	r.audit(r.nodes...)
}

func TestDiskThatStaysHungEndsTheNode(t *testing.T) {
	r := newRig(t, 1, options{electionTimeout: 20 * time.Millisecond})
	a := r.nodes[0]
	release := a.hangLog()
	outcome := background(func() error {
		// On a busy machine so short a timeout may have caused a stall already.
		for {
			if err := r.sendVia(r.ctx, a.Replica, r.newID(), 10); fault.CodeOf(err) != apipb.Code_NOT_LEADER || len(a.fatal) > 0 {
				return err
			}
			time.Sleep(time.Millisecond)
		}
	})
	if err := receive(r, outcome); err == nil {
		t.Fatal("the send was acknowledged")
	}
	a.awaitFatal("has not returned")
	release()
}
