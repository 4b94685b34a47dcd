package cluster_test

import (
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// near reports whether a time in milliseconds is the true one plus an offset. The
// tests' clocks are wrong by hours, so the margin can be wide.
func near(millis int64, offset time.Duration) bool {
	return (time.Until(time.UnixMilli(millis)) - offset).Abs() < 10*time.Minute
}

// wantStamp checks the time that the state machine finds on the next entry.
func (r *rig) wantStamp(offset time.Duration) {
	r.t.Helper()
	create := &statepb.Command_CreateTopic{CreateTopic: &apipb.TopicRequest{Name: r.newID()}}
	if stamp := r.propose(&statepb.Command{Kind: create}).Topic.CreatedMs; !near(stamp, offset) {
		r.t.Fatalf("the stamp is %s from the true time, want %s", time.Until(time.UnixMilli(stamp)), offset)
	}
}

func TestOneWrongClockDoesNotMoveClusterTime(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	a, b, c := r.nodes[0], r.nodes[1], r.nodes[2]
	for _, wrong := range []time.Duration{time.Hour, -time.Hour} {
		a.clockOffset.Store(int64(wrong))
		r.wantStamp(0)
		if skew := b.Status(r.ctx).Nodes[0].ClockSkewMs; !near(time.Now().UnixMilli()+skew, wrong) {
			t.Fatalf("a clock that is off by %s shows a skew of %d ms", wrong, skew)
		}
	}
	a.clockOffset.Store(0)

	b.clockOffset.Store(int64(time.Hour))
	r.eventually("the follower tells cluster time", func() bool { return near(b.Now(), 0) })
	r.transfer(b)
	r.wantStamp(0)

	// Two clocks of three are the majority, whatever the truth.
	c.clockOffset.Store(int64(time.Hour))
	r.eventually("the leader has heard of it", func() bool { return near(b.Now(), time.Hour) })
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

// A paused node reads old heartbeats when it wakes. If its memory of cluster time went
// back with them, it would side with the next clock that stepped back.
func TestALateHeartbeatDoesNotTurnBackTheMemoryOfClusterTime(t *testing.T) {
	s := newScript(t, cluster.Tuning{})
	var mark int64
	beat := func(clusterMs int64) *peerpb.HeartbeatResponse {
		answer, err := s.follower.Service().Heartbeat(s.ctx, &peerpb.HeartbeatRequest{Leader: s.leader, Term: 1, ClusterMs: clusterMs, Mark: mark})
		must(t, err)
		return answer
	}
	recall := func() int64 {
		ballot, err := s.follower.Service().Vote(s.ctx, &peerpb.VoteRequest{Candidate: s.leader, Term: 2, PreVote: true})
		must(t, err)
		return ballot.ClusterMs
	}
	const late = 300 * time.Millisecond
	sent := time.Now().UnixMilli()
	answer := beat(sent)
	for _, mark = range []int64{0, answer.Mark} {
		time.Sleep(late)
		before := recall()
		beat(sent)
		if after := recall(); after < before {
			t.Fatalf("with mark %d, the memory went back by %d ms", mark, before-after)
		}
	}

	beat(sent - time.Hour.Milliseconds())
	if got := recall(); !near(got, -time.Hour) {
		t.Fatalf("cluster time stepped back by an hour, and the memory is off by %s", time.Until(time.UnixMilli(got)))
	}
}
