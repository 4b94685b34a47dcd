package cluster_test

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/internal/testkit"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// wantStamp checks the time that the state machine finds on the next entry.
func (r *rig) wantStamp(offset time.Duration) {
	r.t.Helper()
	create := &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: r.newID()}}
	if stamp := r.propose(&statepb.Command{Kind: create}).Topic.CreatedMs; !testkit.Near(stamp, offset) {
		r.t.Fatalf("the stamp is %s from the true time, want %s", time.Until(time.UnixMilli(stamp)), offset)
	}
}

func TestOneWrongClockDoesNotMoveClusterTime(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	for _, wrong := range []time.Duration{time.Hour, -time.Hour} {
		a.clockOffset.Store(int64(wrong))
		r.wantStamp(0)
		if skew := b.Status(r.ctx).Nodes[0].ClockSkewMs; !testkit.Near(time.Now().UnixMilli()+skew, wrong) {
			t.Fatalf("a clock that is off by %s shows a skew of %d ms", wrong, skew)
		}
	}
	a.clockOffset.Store(0)

	b.clockOffset.Store(int64(time.Hour))
	r.eventually("the follower tells cluster time", func() bool { return testkit.Near(b.Now(), 0) })
	r.transfer(b)
	r.wantStamp(0)

	// Two clocks of three are the majority, whatever the truth.
	c.clockOffset.Store(int64(time.Hour))
	r.eventually("the leader has heard of it", func() bool { return testkit.Near(b.Now(), time.Hour) })
	r.wantStamp(time.Hour)
}

func TestOfTwoClocksTheEarlierCounts(t *testing.T) {
	r := newRig(t, 2, cluster.Tuning{})
	a := r.nodes[0]
	a.clockOffset.Store(int64(time.Hour))
	r.wantStamp(0)
	a.clockOffset.Store(int64(-time.Hour))
	r.wantStamp(-time.Hour)
}

// Else a repair would hand time to a wrong clock, whose correction ends every lease.
func TestAClockThatJumpsBackIsIgnoredWhileANodeIsReplaced(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a := r.nodes[0]
	r.wantStamp(0)
	r.nodes[2].kill()
	must(t, a.Remove(r.ctx, "c"))
	a.clockOffset.Store(int64(-time.Hour))
	r.wantStamp(0)
}
