package replica

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var errRolledBack = errors.New("this node has gone back in time")

// rollbackGuard knows how far each member has come. The leader observes that, and its
// heartbeats tell the others. A replica whose log ends before an entry that it once had has
// lost what it acknowledged. Its vote could then elect a leader that lacks the entry too, so
// it gives no vote until a leader has brought it up to date.
type rollbackGuard struct {
	*core
	// asked is closed once the peers have had their chance to answer, after a start.
	asked chan struct{}
	// current says that the replica has caught up since it started.
	current atomic.Bool
}

func newRollbackGuard(c *core) *rollbackGuard {
	return &rollbackGuard{core: c, asked: make(chan struct{})}
}

func (g *rollbackGuard) rolledBack() bool { return g.store.Progress.RolledBack() }

// record also has a leader forget positions past its own log. Those are of a lost history,
// as after a recovery, and no replica could ever reach them.
func (g *rollbackGuard) record(seen map[string]raftstore.Position) {
	if running := g.instance.Load(); running != nil {
		members, leading := running.configuration(), g.elected() != nil
		g.store.Progress.NoteReached(seen, func(id string, at raftstore.Position) bool {
			return members.Has(id) && (!leading || !logEnd(g.store).Before(at))
		})
	}
}

// observe is a leader's note of itself, and of a follower whose log matches up to an index.
func (g *rollbackGuard) observe(follower string, match uint64) {
	committed, seen := g.committedIndex(), map[string]raftstore.Position{}
	for id, index := range map[string]uint64{g.self.Id: committed, follower: min(match, committed)} {
		if span := g.store.Log.SpanThrough(index); span.Last > 0 {
			seen[id] = raftstore.Position{Term: span.Term, Index: span.Last}
		}
	}
	g.record(seen)
}

// learn takes the positions known to a peer whose history is consistent with this replica's.
func (g *rollbackGuard) learn(positions []*peerpb.Reached, fromLeader bool) {
	seen := map[string]raftstore.Position{}
	for _, reached := range positions {
		seen[reached.NodeId] = raftstore.Position{Term: reached.Term, Index: reached.Index}
	}
	g.record(seen)
	had, has := seen[g.self.Id], logEnd(g.store)
	if has.Before(had) && (fromLeader || !g.current.Load()) && g.store.Progress.SetRolledBack(true) {
		g.logger.Error("this node has gone back in time, as if its folder were an older copy; it gives no vote until it has caught up",
			"had_entry", had.Index, "has_entry", has.Index)
	}
}

// caughtUp says that the replica has all that a leader has committed.
func (g *rollbackGuard) caughtUp() {
	g.current.Store(true)
	if g.rolledBack() && g.store.Progress.SetRolledBack(false) {
		g.logger.Warn("this node has caught up, and votes again")
	}
}

// askPeers comes before the replica's first vote, as the candidate may not know of a rollback
// that another peer does. It passes each peer's history to check.
func (g *rollbackGuard) askPeers(check func(peerID string, history *peerpb.History)) {
	defer close(g.asked)
	running := g.instance.Load()
	if running == nil {
		return
	}
	ctx, cancel := context.WithTimeout(g.life.Context(), g.timeouts.Election)
	defer cancel()
	others := running.configuration().Without(g.self.Id)
	for i, answer := range g.peers.AskAll(ctx, others, &peerpb.ProbeRequest{WithHistory: true}) {
		if history := answer.GetHistory(); history != nil {
			check(others[i].ID, history)
		}
	}
}

// allows reports whether this replica may vote for a candidate, which may be itself, whose
// log ends at a position.
func (g *rollbackGuard) allows(ctx context.Context, running *instance, candidate string, end raftstore.Position) bool {
	if !g.current.Load() {
		select {
		case <-g.asked:
		case <-ctx.Done():
			return false
		}
	}
	if !g.rolledBack() && (candidate == g.self.Id || !end.Before(g.store.Progress.Reached()[candidate])) {
		return true
	}
	return g.isLastResort(ctx, running, end)
}

// isLastResort breaks a deadlock: too few voters are left to elect the leader that the rest
// wait for. If all answer, and none has more than the candidate, the candidate has everything
// that still exists.
func (g *rollbackGuard) isLastResort(ctx context.Context, running *instance, candidate raftstore.Position) bool {
	voters, intact := running.configuration().Voters(), 0
	ctx, cancel := context.WithTimeout(ctx, g.timeouts.Election)
	defer cancel()
	for i, answer := range g.peers.ProbeAll(ctx, voters) {
		end := raftstore.Position{Term: answer.GetLastTerm(), Index: answer.GetLastIndex()}
		if answer.Err != nil || candidate.Before(end) {
			return false
		}
		if !answer.WentBack && !end.Before(g.store.Progress.Reached()[voters[i].ID]) {
			intact++
		}
	}
	return intact <= len(voters)/2
}
