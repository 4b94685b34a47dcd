package replica

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

func TestVotersReplaceADeadLeaderWithoutRaftsTimers(t *testing.T) {
	r := newRig(t, 3, options{})
	r.send(1, 10)
	old := r.nodes[0]
	term := old.Leadership().Term
	for _, follower := range r.nodes[1:] {
		must(t, follower.stopRaftsTimers())
	}
	old.kill()
	r.eventually("a follower has won", func() bool {
		now := r.nodes[1].Leadership()
		return now.Term == term+1 && now.LeaderID != ""
	})
}

func TestOneVoterThatHearsNothingDeposesNobody(t *testing.T) {
	r := newRig(t, 3, options{})
	leader, deaf := r.nodes[0], r.nodes[2]
	term := leader.Leadership().Term
	r.network.cut(leader, deaf)
	r.eventually("it has given up on the leader", deaf.elections.isLeaderless)
	r.network.awaitAppends(r, 5)
	if now := leader.Leadership(); !now.Local || now.Term != term || deaf.Leadership().Term != term {
		t.Fatalf("the leader of term %d now sees %+v", term, now)
	}
}

func TestLongNoSecondVoterCampaignsWhileVotesAreSlow(t *testing.T) {
	const timeout = 3 * time.Second
	r := newRig(t, 5, options{electionTimeout: timeout})
	r.send(1, 10)
	for _, follower := range r.nodes[1:] {
		r.awaitApplied(follower)
		must(t, follower.stopRaftsTimers())
	}
	var candidates sync.Map
	r.network.onVote.Store(new(func(request *peerpb.VoteRequest) {
		candidates.Store(request.Candidate.Id, true)
		time.Sleep(timeout / 3)
	}))
	r.nodes[0].kill()
	r.eventually("somebody has won or failed", func() bool {
		return slices.ContainsFunc(r.up(), func(n *node) bool { return n.Leadership().Local }) || count(&candidates) > 1
	})
	if campaigned := count(&candidates); campaigned != 1 {
		t.Fatalf("%d nodes campaigned", campaigned)
	}
}

func count(set *sync.Map) (keys int) {
	for range set.Range {
		keys++
	}
	return keys
}
