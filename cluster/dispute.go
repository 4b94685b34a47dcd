package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// disputes keeps from Raft each leader and candidate whose history contradicts what this
// node knows to be committed. That alone does not say who has diverged: the leader may
// be an old one that was frozen. So the node gives way only to a leader that then commits
// an entry without it. Repair sets its history aside.
type disputes struct {
	node *Node
	// rival is the last leader that was refused. Open is that one too, until the node
	// follows another or leads.
	rival, open atomic.Pointer[dispute]
	// split says that a candidate or a voter has other committed entries.
	split atomic.Bool
	// vetted is the last leader that was found to agree.
	vetted atomic.Pointer[reign]
	// resentIn is the last term in which a leader was made to repeat an entry.
	resentIn atomic.Uint64
	raised   signal
}

// reign is one leader in one term.
type reign struct {
	id   string
	term uint64
}

type dispute struct {
	reign
	address, reason string
}

// divergedError says that a majority follows a history which contradicts this node's.
type divergedError struct{ reason string }

func (e *divergedError) Error() string { return "its history differs from the cluster's: " + e.reason }

// HasDiverged reports whether an error that needs repair is of a diverged history, and not of damage.
func HasDiverged(err error) bool {
	_, diverged := errors.AsType[*divergedError](err)
	return diverged
}

func (n *Node) errDiffers() error {
	return fault.New(apipb.Code_UNAVAILABLE, "node %q has another history than a peer; whichever a majority lacks is set aside, once enough voters are up to tell", n.self.Name)
}

// refuses lets a leader whose term is over through, to be told so.
func (d *disputes) refuses(leader reign) bool {
	rival := d.rival.Load()
	return rival != nil && rival.reign == leader && leader.term >= d.node.store.Votes.Term()
}

// turnAway is refuses, for a call. While that leader goes on calling, the dispute is open,
// though the node may have taken the last call of another meanwhile.
func (d *disputes) turnAway(leader reign) error {
	rival := d.rival.Load()
	if !d.refuses(leader) {
		return nil
	}
	if d.open.CompareAndSwap(nil, rival) {
		d.raised.raise()
	}
	return d.node.errDiffers()
}

func (d *disputes) agreesWith(leader reign) bool {
	vetted := d.vetted.Load()
	return vetted != nil && *vetted == leader
}

// unsettled reports whether it is this node that may have diverged.
func (d *disputes) unsettled() bool {
	leadership := d.node.Leadership()
	return d.open.Load() != nil && !leadership.Local || d.split.Load() && leadership.LeaderID == ""
}

// agree notes a leader whose history has this node's in it, or this node as it begins to serve.
func (d *disputes) agree(leader reign) {
	if !d.agreesWith(leader) || d.open.Load() != nil || d.split.Load() {
		d.vetted.Store(new(leader))
		d.open.Store(nil)
		d.split.Store(false)
	}
}

// raise returns the refusal for a leader whose history differs.
func (d *disputes) raise(leader *peerpb.Sender, term uint64, reason string) error {
	if term < d.node.store.Votes.Term() {
		// It may lack what was committed since, and Raft refuses it.
		return nil
	}
	raised := &dispute{reign{leader.Id, term}, leader.PeerAddress, reason}
	d.vetted.Store(nil)
	d.rival.Store(raised)
	d.open.Store(raised)
	d.node.publish()
	d.node.complaints.Error("refusing a leader whose history differs", "leader", leader.PeerAddress, "term", term, "reason", reason)
	d.raised.raise()
	return d.node.errDiffers()
}

// vetLineage takes what a leader says, or shows, of its history.
func (d *disputes) vetLineage(leader *peerpb.Sender, term uint64, theirs raftstore.Lineage) error {
	if err := d.turnAway(reign{leader.Id, term}); err != nil || len(theirs) == 0 {
		return err
	}
	if own := d.node.committedLineage(); own.Contradicts(theirs) {
		return d.raise(leader, term, fmt.Sprintf("the leader lacks entries that were committed here, the last of which is %d of term %d", own.End().Last, own.End().Term))
	}
	// Committed or not, Raft would take the one leader's entries for the other's.
	if d.node.store.Log.Lineage().HasTwinIn(theirs) {
		return d.raise(leader, term, "the leader has the entries of one term from another node than this one has")
	}
	return nil
}

// vetAppend runs before Raft sees an append.
func (d *disputes) vetAppend(request *peerpb.AppendRequest, entries []*raft.Log) error {
	if err := d.vetLineage(request.Leader, request.Term, lineageOf(request.History)); err != nil {
		return err
	}
	log := d.node.store.Log
	committed := log.SpanThrough(d.node.committedIndex())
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
		return d.raise(request.Leader, request.Term, fmt.Sprintf("the leader has another entry %d, and entries up to %d were committed here", index, committed.Last))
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
		d.accept(request.Leader, request.Term, request.History)
	}
	return nil
}

// accept follows the vetting of a leader's whole history.
func (d *disputes) accept(leader *peerpb.Sender, term uint64, told *peerpb.History) {
	if term >= d.node.store.Votes.Term() {
		d.node.witness.learn(told.GetReached(), true)
		d.agree(reign{leader.Id, term})
	}
}

// wantsResend has a leader that tells nothing of its history send one entry again, which
// is then compared. It is true once in a term.
func (d *disputes) wantsResend(request *peerpb.AppendRequest) bool {
	return request.History == nil && request.PreviousFingerprint == 0 && request.Term >= d.node.store.Votes.Term() &&
		!d.agreesWith(reign{request.Leader.Id, request.Term}) && d.node.store.Log.Holds(request.PreviousIndex, request.PreviousTerm) &&
		d.resentIn.Swap(request.Term) != request.Term
}

// vetPeer takes a candidate's or a voter's history, and reports whether it goes with what
// is committed here. Only then does its word on the nodes' progress count.
func (d *disputes) vetPeer(peer string, theirs raftstore.Lineage, told *peerpb.History) bool {
	own := d.node.committedLineage()
	if !own.Contradicts(theirs) {
		d.node.witness.learn(told.GetReached(), false)
		return true
	}
	// A tail that was never committed may differ, in any cluster.
	if own.Contradicts(theirs.Through(told.GetCommittedIndex())) {
		d.split.Store(true)
		d.node.complaints.Error("this node and a peer have committed different entries, so neither votes for the other", "peer", d.node.nameOf(raft.ServerID(peer)))
	}
	return false
}

// vetCandidate reports whether a candidate has all that is committed here. Raft goes by
// its last term alone, and would let a diverged node overrule the majority.
func (d *disputes) vetCandidate(request *peerpb.VoteRequest) bool {
	theirs := lineageOf(request.History).Then(raftstore.At(request.LastIndex, request.LastTerm))
	if open := d.open.Load(); open != nil && open.id == request.Candidate.Id {
		return false
	}
	return d.vetPeer(request.Candidate.Id, theirs, request.History) && request.LastIndex >= d.node.committedIndex()
}

// settle stops the node once a leader that it has refused prevails.
func (d *disputes) settle() {
	n := d.node
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-d.raised:
		}
		for open := d.open.Load(); open != nil && n.failed() == nil && n.ctx.Err() == nil; open = d.open.Load() {
			if !d.prevails(open) {
				n.rest(n.tuning.ElectionTimeout / 2)
				continue
			}
			n.contacts.notePeer(open.id, open.address)
			if err := n.dir.MarkDiverged(open.reason); err != nil {
				n.fail(fmt.Errorf("note that the history has diverged: %w", err))
				return
			}
			n.fail(&divergedError{open.reason})
		}
	}
}

// prevails has the leader commit an entry, in which this node takes no part. Every release
// does so before it tells a caller that it is no member.
func (d *disputes) prevails(open *dispute) bool {
	n, leader := d.node, d.node.transport.Peer(open.id, open.address)
	ctx, cancel := context.WithTimeout(n.ctx, n.tuning.patience())
	defer cancel()
	stranger := n.self.CloneVT()
	stranger.Id = datadir.NewID()
	_, err := leader.Rejoin(ctx, &peerpb.RejoinRequest{Member: stranger, Epoch: n.route().Epoch, Relayed: true})
	if fault.CodeOf(err) != apipb.Code_NOT_FOUND {
		return false
	}
	// Any node at that address takes the call, in any term.
	answer := n.probePeer(ctx, leader)
	return answer.GetLeading() && answer.Term == open.term
}
