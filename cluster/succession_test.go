package cluster_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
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

func TestNoSecondVoterStandsWhileVotesAreSlow(t *testing.T) {
	const timeout = 3 * time.Second
	r := newRig(t, 5, cluster.Tuning{ElectionTimeout: timeout})
	r.send(1, 10)
	for _, follower := range r.nodes[1:] {
		r.awaitApplied(follower)
		must(t, follower.StopRaftsTimers())
	}
	var candidates sync.Map
	r.network.onCall.Store(new(func(_ context.Context, request any) {
		candidates.Store(request.(*peerpb.VoteRequest).Candidate.Id, true)
		time.Sleep(timeout / 3)
	}))
	r.nodes[0].kill()
	r.eventually("somebody has won or failed", func() bool {
		return slices.ContainsFunc(r.up(), func(n *node) bool { return n.Leadership().Local }) || count(&candidates) > 1
	})
	if stood := count(&candidates); stood != 1 {
		t.Fatalf("%d nodes stood", stood)
	}
}

func count(set *sync.Map) (keys int) {
	for range set.Range {
		keys++
	}
	return keys
}
