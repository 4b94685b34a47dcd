package cluster_test

import (
	"testing"

	"github.com/ferrymq/ferry/cluster"
)

func TestVotersReplaceADeadLeaderWithoutRaftsTimers(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	r.send(1, 10)
	old := r.nodes[0]
	term := old.Leadership().Term
	for _, follower := range r.nodes[1:] {
		must(t, follower.StopRaftsTimers())
	}
	old.kill()
	r.eventually("a follower has won", func() bool {
		now := r.nodes[1].Leadership()
		return now.Term == term+1 && now.LeaderID != ""
	})
}

func TestOneVoterThatHearsNothingDeposesNobody(t *testing.T) {
	r := newRig(t, 3, cluster.Tuning{})
	leader, deaf := r.nodes[0], r.nodes[2]
	term := leader.Leadership().Term
	r.network.cut(leader, deaf)
	r.eventually("it has given up on the leader", deaf.IsLeaderless)
	r.network.awaitAppends(r, 5)
	if now := leader.Leadership(); !now.Local || now.Term != term || deaf.Leadership().Term != term {
		t.Fatalf("the leader of term %d now sees %+v", term, now)
	}
}
