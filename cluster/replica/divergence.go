package replica

import (
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// divergenceGuard keeps from Raft each leader and candidate whose history contradicts what this
// replica knows to be committed. That alone does not say which side has diverged: the leader may
// be an old one that was frozen. Package repair finds out, from Replica.AwaitDispute.
type divergenceGuard struct {
	*core
	rollback *rollbackGuard
	// onRefusal runs when a leader has been refused, so that nobody is sent to that leader.
	onRefusal func()

	// refused is the last leader that was refused. Open is the same leader, until the replica
	// follows another or leads.
	refused, open atomic.Pointer[Dispute]
	opened        lifecycle.Signal
	// split says that a candidate or a voter has other committed entries.
	split atomic.Bool
	// verified is the last leader whose history was found to be consistent.
	verified atomic.Pointer[leaderTerm]
	// resentIn is the last term in which a leader was made to repeat an entry.
	resentIn atomic.Uint64
}

// leaderTerm is one leader in one term.
type leaderTerm struct {
	id   string
	term uint64
}

// Dispute is a leader that a replica refuses, because their histories differ.
type Dispute struct {
	LeaderID, LeaderAddress string
	Term                    uint64
	Reason                  string
}

func newDivergenceGuard(c *core, rollback *rollbackGuard, onRefusal func()) *divergenceGuard {
	return &divergenceGuard{core: c, rollback: rollback, onRefusal: onRefusal, opened: lifecycle.NewSignal()}
}

func (g *divergenceGuard) errDiffers() error {
	return g.unavailable("has another history than a peer; whichever a majority lacks is set aside, once enough voters are up to tell")
}

// refuses lets a leader whose term is over through, so that Raft tells it the current term.
func (g *divergenceGuard) refuses(leader leaderTerm) bool {
	refused := g.refused.Load()
	return refused != nil && leader == leaderTerm{refused.LeaderID, refused.Term} && leader.term >= g.store.Votes.Term()
}

// checkCaller is refuses, for a call. While that leader goes on calling, the dispute is open,
// even if the replica has taken the last call of another leader meanwhile.
func (g *divergenceGuard) checkCaller(leader leaderTerm) error {
	refused := g.refused.Load()
	if !g.refuses(leader) {
		return nil
	}
	if g.open.CompareAndSwap(nil, refused) {
		g.opened.Raise()
	}
	return g.errDiffers()
}

func (g *divergenceGuard) isVerified(leader leaderTerm) bool {
	verified := g.verified.Load()
	return verified != nil && *verified == leader
}

// unsettled reports whether it is this replica that may have diverged.
func (g *divergenceGuard) unsettled() bool {
	leadership := g.leadership()
	return g.open.Load() != nil && !leadership.Local || g.split.Load() && leadership.LeaderID == ""
}

// setVerified notes a leader whose history contains this replica's, or this replica as it begins to serve.
func (g *divergenceGuard) setVerified(leader leaderTerm) {
	if !g.isVerified(leader) || g.open.Load() != nil || g.split.Load() {
		g.verified.Store(new(leader))
		g.open.Store(nil)
		g.split.Store(false)
	}
}

// refuse opens a dispute with a leader whose history differs, and returns the error for it.
func (g *divergenceGuard) refuse(leader *peerpb.Sender, term uint64, reason string) error {
	if term < g.store.Votes.Term() {
		// An old leader may lack what was committed since, and Raft refuses it.
		return nil
	}
	dispute := &Dispute{leader.Id, leader.PeerAddress, term, reason}
	g.verified.Store(nil)
	g.refused.Store(dispute)
	g.open.Store(dispute)
	g.onRefusal()
	g.throttled.Error("refusing a leader whose history differs", "leader", leader.PeerAddress, "term", term, "reason", reason)
	g.opened.Raise()
	return g.errDiffers()
}

func (g *divergenceGuard) awaitDispute() (Dispute, bool) {
	for g.life.Err() == nil {
		if open := g.open.Load(); open != nil {
			return *open, true
		}
		select {
		case <-g.life.Context().Done():
		case <-g.opened:
		}
	}
	return Dispute{}, false
}

// checkLineage takes what a leader says, or shows, of its history.
func (g *divergenceGuard) checkLineage(leader *peerpb.Sender, term uint64, theirs raftstore.Lineage) error {
	if err := g.checkCaller(leaderTerm{leader.Id, term}); err != nil || len(theirs) == 0 {
		return err
	}
	if own := g.committedLineage(); own.Contradicts(theirs) {
		return g.refuse(leader, term, fmt.Sprintf("the leader lacks entries that were committed here, the last of which is %d of term %d", own.End().Last, own.End().Term))
	}
	// Committed or not, Raft would mistake one leader's entries for the other's.
	if g.store.Log.Lineage().HasOtherLeaderIn(theirs) {
		return g.refuse(leader, term, "the leader has the entries of one term from another node than this one has")
	}
	return nil
}

// checkAppend runs before Raft sees an append.
func (g *divergenceGuard) checkAppend(request *peerpb.AppendRequest, entries []*raft.Log) error {
	if err := g.checkLineage(request.Leader, request.Term, LineageOf(request.History)); err != nil {
		return err
	}
	log := g.store.Log
	committed := log.SpanThrough(g.committedIndex())
	differs := func(theirs raftstore.Span, fingerprint uint64) bool {
		if committed.Last > 0 && committed.Contradicts(theirs) {
			return true
		}
		if own := log.SpanThrough(min(theirs.Last, committed.Last)); own.Last > 0 && own.Contradicts(theirs) {
			return true
		}
		own := fingerprintAt(log, theirs.Last, theirs.Term)
		return own != 0 && fingerprint != 0 && own != fingerprint
	}
	refuse := func(index uint64) error {
		return g.refuse(request.Leader, request.Term, fmt.Sprintf("the leader has another entry %d, and entries up to %d were committed here", index, committed.Last))
	}
	if index := request.PreviousIndex; index > 0 && differs(raftstore.Span{First: index, Last: index, Term: request.PreviousTerm}, request.PreviousFingerprint) {
		return refuse(index)
	}
	for _, entry := range entries {
		if differs(raftstore.SpanOf(entry), raftstore.Fingerprint(entry)) {
			return refuse(entry.Index)
		}
	}
	if request.History != nil {
		g.accept(request.Leader, request.Term, request.History)
	}
	return nil
}

// accept follows the check of a leader's whole history.
func (g *divergenceGuard) accept(leader *peerpb.Sender, term uint64, history *peerpb.History) {
	if term >= g.store.Votes.Term() {
		g.rollback.learn(history.GetReached(), true)
		g.setVerified(leaderTerm{leader.Id, term})
	}
}

// wantsResend has a leader that sends no history repeat one entry, which is then compared.
// It is true once in a term.
func (g *divergenceGuard) wantsResend(request *peerpb.AppendRequest) bool {
	return request.History == nil && request.PreviousFingerprint == 0 && request.Term >= g.store.Votes.Term() &&
		!g.isVerified(leaderTerm{request.Leader.Id, request.Term}) && g.store.Log.Holds(request.PreviousIndex, request.PreviousTerm) &&
		g.resentIn.Swap(request.Term) != request.Term
}

// checkPeer takes the history in a peer's answer.
func (g *divergenceGuard) checkPeer(peerID string, history *peerpb.History) {
	g.isConsistent(peerID, LineageOf(history), history)
}

// isConsistent reports whether a candidate's or a voter's history can contain what is committed
// here. Only then does the replica believe that peer on how far the members have come.
func (g *divergenceGuard) isConsistent(peerID string, theirs raftstore.Lineage, history *peerpb.History) bool {
	own := g.committedLineage()
	if !own.Contradicts(theirs) {
		g.rollback.learn(history.GetReached(), false)
		return true
	}
	// A tail that was never committed may differ, in any cluster.
	if own.Contradicts(theirs.Through(history.GetCommittedIndex())) {
		g.split.Store(true)
		g.throttled.Error("this node and a peer have committed different entries, so neither votes for the other", "peer", g.peers.NameOf(peerID))
	}
	return false
}

// allowsCandidate reports whether a candidate has all that is committed here. Raft compares
// only the last entries, and would let a diverged node overrule the majority.
func (g *divergenceGuard) allowsCandidate(request *peerpb.VoteRequest) bool {
	theirs := LineageOf(request.History).Then(raftstore.At(request.LastIndex, request.LastTerm))
	if open := g.open.Load(); open != nil && open.LeaderID == request.Candidate.Id {
		return false
	}
	return g.isConsistent(request.Candidate.Id, theirs, request.History) && request.LastIndex >= g.committedIndex()
}
