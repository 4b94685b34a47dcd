package cluster

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

var errWentBack = errors.New("this node has gone back in time")

// witness knows how far each member has come. The leader sees that, and its
// heartbeats tell the others. A node whose log ends before an entry that it once had has
// lost what it acknowledged. Its vote could then elect a leader that lacks the entry too,
// so it gives none until a leader has brought it up to date.
type witness struct {
	node *Node
	// asked is closed once the peers have had their chance to tell, after a start.
	asked chan struct{}
	// current says that the node has caught up since it started.
	current atomic.Bool
}

func (w *witness) wentBack() bool { return w.node.store.Progress.WentBack() }

func (w *witness) tell() (told []*peerpb.Reached) {
	for id, at := range w.node.store.Progress.Reached() {
		told = append(told, &peerpb.Reached{NodeId: id, Term: at.Term, Index: at.Index})
	}
	return told
}

// record also has a leader forget what lies past its own log. That is of a lost history,
// as after a recovery, and no node could ever catch up with it.
func (w *witness) record(seen map[string]raftstore.Position) {
	n := w.node
	if running := n.instance.Load(); running != nil {
		members, leading := running.configuration(), n.view.Load().tenure != nil
		n.store.Progress.Witness(seen, func(id string, at raftstore.Position) bool {
			_, member := members.find(id)
			return member && (!leading || !logEnd(n.store).Before(at))
		})
	}
}

// observe is a leader's note of itself, and of a follower whose log matches up to an index.
func (w *witness) observe(follower string, match uint64) {
	committed, seen := w.node.committedIndex(), map[string]raftstore.Position{}
	for id, index := range map[string]uint64{w.node.self.Id: committed, follower: min(match, committed)} {
		if span := w.node.store.Log.SpanThrough(index); span.Last > 0 {
			seen[id] = raftstore.Position{Term: span.Term, Index: span.Last}
		}
	}
	w.record(seen)
}

// learn takes the word of a peer whose history goes with this node's.
func (w *witness) learn(told []*peerpb.Reached, fromLeader bool) {
	n, seen := w.node, map[string]raftstore.Position{}
	for _, reached := range told {
		seen[reached.NodeId] = raftstore.Position{Term: reached.Term, Index: reached.Index}
	}
	w.record(seen)
	had, has := seen[n.self.Id], logEnd(n.store)
	if has.Before(had) && (fromLeader || !w.current.Load()) && n.store.Progress.SetWentBack(true) {
		n.logger.Error("this node has gone back in time, as if its folder were an older copy; it gives no vote until it has caught up",
			"had_entry", had.Index, "has_entry", has.Index)
	}
}

// caughtUp says that the node has all that a leader has committed.
func (w *witness) caughtUp() {
	w.current.Store(true)
	if w.node.store.Progress.WentBack() && w.node.store.Progress.SetWentBack(false) {
		w.node.logger.Warn("this node has caught up, and votes again")
	}
}

// askPeers comes before the node's first vote, as the candidate may not be the one that knows.
func (w *witness) askPeers() {
	defer close(w.asked)
	n := w.node
	running := n.instance.Load()
	if running == nil {
		return
	}
	ctx, cancel := context.WithTimeout(n.ctx, n.tuning.ElectionTimeout)
	defer cancel()
	others := running.configuration().without(n.self.Id)
	for i, answer := range n.askAll(ctx, others, &peerpb.ProbeRequest{WithHistory: true}) {
		if told := answer.GetHistory(); told != nil {
			n.disputes.vetPeer(string(others[i].ID), lineageOf(told), told)
		}
	}
}

// allows reports whether this node may vote for a candidate, which may be itself, whose
// log ends at a position.
func (w *witness) allows(ctx context.Context, running *instance, candidate string, end raftstore.Position) bool {
	if !w.current.Load() {
		select {
		case <-w.asked:
		case <-ctx.Done():
			return false
		}
	}
	if !w.wentBack() && (candidate == w.node.self.Id || !end.Before(w.node.store.Progress.Reached()[candidate])) {
		return true
	}
	return w.isLastResort(ctx, running, end)
}

// isLastResort ends a wait that nothing else would: too few voters are left to elect the
// leader that the rest wait for. If all answer, and none has more than the candidate, the
// candidate has everything that still exists.
func (w *witness) isLastResort(ctx context.Context, running *instance, candidate raftstore.Position) bool {
	n, voters, sound := w.node, running.configuration().voters(), 0
	ctx, cancel := context.WithTimeout(ctx, n.tuning.ElectionTimeout)
	defer cancel()
	for i, answer := range n.probeAll(ctx, voters) {
		end := raftstore.Position{Term: answer.GetLastTerm(), Index: answer.GetLastIndex()}
		if answer.err != nil || candidate.Before(end) {
			return false
		}
		if !answer.WentBack && !end.Before(n.store.Progress.Reached()[string(voters[i].ID)]) {
			sound++
		}
	}
	return sound <= len(voters)/2
}
