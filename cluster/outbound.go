package cluster

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const (
	// appendBytes ends one call's entries, unless the first is larger by itself.
	appendBytes = 4 << 20
	// slowestLink, in bytes a second, gives a large append the time it needs.
	slowestLink = 128 << 10
)

var (
	errDeposed = errors.New("this node no longer leads in that term")
	errStalled = errors.New("this node's disk is not responding")
	errDamaged = errors.New("this node has damaged files")
)

// outbound is the transport as one instance of Raft sees it. It must have no Close
// method: Raft would call it at shutdown, and the connections outlive an instance.
type outbound struct {
	node    *Node
	running *instance
}

var _ raft.WithPreVote = outbound{}

func (o outbound) Consumer() <-chan raft.RPC     { return o.running.calls }
func (o outbound) LocalAddr() raft.ServerAddress { return raft.ServerAddress(o.node.self.PeerAddress) }

func (outbound) EncodePeer(id raft.ServerID, address raft.ServerAddress) []byte {
	return encodePeer(string(id), string(address))
}

func (outbound) DecodePeer(encoded []byte) raft.ServerAddress { return decodePeer(encoded) }

// SetHeartbeatHandler ignores the handler, which changes the term and the state
// behind the back of Raft's main goroutine. See service.Heartbeat.
func (outbound) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines, since Raft's pipeline can deadlock a follower's
// replication while its heartbeats go on.
func (outbound) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// TimeoutNow belongs to Raft's own transfer, which is never started.
func (outbound) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.New("leadership is handed over outside Raft")
}

// link is a leader's way to one follower.
type link struct {
	*tenure
	server   raft.Server
	peer     Peer
	follower *follower
}

// link is the gate for a leader's calls. Raft's replication goroutines outlive its
// leadership, and could send what they read from a log that is being overwritten.
func (o outbound) link(term uint64, id raft.ServerID, address raft.ServerAddress) (link, error) {
	leading := o.node.view.Load().tenure
	if leading == nil || leading.term != term || o.node.failed() != nil {
		return link{}, errDeposed
	}
	server := raft.Server{ID: id, Address: address}
	return link{leading, server, o.node.peer(server), leading.followers.get(string(id))}, nil
}

func (o outbound) AppendEntries(id raft.ServerID, address raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	l, err := o.link(request.Term, id, address)
	if err != nil {
		return err
	}
	if request.PrevLogEntry == 0 && len(request.Entries) == 0 {
		return l.heartbeat(response)
	}
	if err = l.appendUnlessSent(request, response); err != nil {
		// Raft builds the request anew, and a down follower should pin no memory.
		request.Entries = nil
		l.awaitReturn()
	}
	return err
}

func (o outbound) InstallSnapshot(id raft.ServerID, address raft.ServerAddress, request *raft.InstallSnapshotRequest, response *raft.InstallSnapshotResponse, data io.Reader) error {
	l, err := o.link(request.Term, id, address)
	if err != nil {
		return err
	}
	lent := data.(*loan)
	answer, err := l.sendSnapshot(lent.snapshot)
	if err != nil {
		// The next try takes the newest snapshot, so pin neither files nor log for this one.
		_ = lent.Close()
		l.follower.catchingUp.Store(0)
		l.awaitReturn()
		return err
	}
	*response = raft.InstallSnapshotResponse{Term: answer.Term, Success: answer.Success}
	return nil
}

func (l link) heartbeat(response *raft.AppendEntriesResponse) error {
	defer l.follower.polled.raise()
	ctx, cancel := context.WithTimeout(l.ctx, l.tuning.answerTimeout())
	defer cancel()
	request := &peerpb.HeartbeatRequest{Leader: l.sender(), Term: l.term, ClockOffsetMs: l.clock.offsetFor(string(l.server.ID))}
	// Read before the time is, so that the time is the later of the two.
	request.Mark = l.follower.mark.Load()
	request.SendsRefused = l.disk.sendsRefused.Load()
	l.witness.observe(string(l.server.ID), l.follower.match.Load())
	request.Reached = l.witness.tell()
	if l.serving.Load() {
		request.ClusterMs = l.clock.recall()
		request.AppliedIndex = l.machine.applied()
	}
	asked := time.Now()
	answer, err := l.peer.Heartbeat(ctx, request)
	if err != nil {
		return err
	}
	l.clock.sample(string(l.server.ID), answer.ClockMs, asked)
	l.follower.mark.Store(answer.Mark)
	l.disk.peers.note(l.server.ID, answer.Disk)
	l.follower.answered()
	*response = raft.AppendEntriesResponse{Term: answer.Term, Success: answer.Term == l.term}
	return nil
}

// append sends Raft's request, which is bounded only by count, as calls that are
// bounded by bytes.
func (l link) append(request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	previousIndex, previousTerm, rest := request.PrevLogEntry, request.PrevLogTerm, request.Entries
	for {
		count, bytes := 0, int64(0)
		for count < len(rest) && (count == 0 || bytes+raftstore.Weight(rest[count]) <= appendBytes) {
			bytes += raftstore.Weight(rest[count])
			count++
		}
		call := &peerpb.AppendRequest{
			Leader: l.sender(), Term: l.term, PreviousIndex: previousIndex, PreviousTerm: previousTerm,
			PreviousFingerprint: fingerprintAt(l.store.Log, previousIndex, previousTerm),
			Entries:             encodeEntries(rest[:count]), CommitIndex: request.LeaderCommitIndex,
		}
		if !l.follower.inStep {
			call.History = l.history()
		}
		ctx, cancel := context.WithTimeout(l.ctx, l.tuning.patience()+time.Duration(bytes)*time.Second/slowestLink)
		answer, err := l.peer.Append(ctx, call)
		cancel()
		if l.follower.inStep = err == nil && answer.Success; err != nil {
			return err
		}
		l.disk.peers.note(l.server.ID, answer.Disk)
		l.follower.answered()
		*response = raft.AppendEntriesResponse{Term: answer.Term, LastLog: answer.LastIndex, Success: answer.Success, NoRetryBackoff: answer.Mismatch}
		if !answer.Success {
			return nil
		}
		l.follower.matched(previousIndex+uint64(count), request.LeaderCommitIndex)
		if count == len(rest) {
			return nil
		}
		previousIndex, previousTerm, rest = rest[count-1].Index, rest[count-1].Term, rest[count:]
	}
}

// awaitReturn holds back the news of a failed call until the follower answers a
// heartbeat. Raft doubles its pause with each failure, up to ten seconds, and would
// sleep through the follower's return. This way an outage counts as one failure.
// A follower that is out of room is asked again now and then, as a newer snapshot
// may fit.
func (l link) awaitReturn() {
	failedAt := time.Now()
	for !l.follower.heardSince(failedAt) || l.disk.peers.outOfRoom(l.server.ID) && time.Since(failedAt) < l.tuning.patience() {
		if _, member := l.running.configuration().find(string(l.server.ID)); !member {
			return
		}
		select {
		case <-l.follower.polled:
		case <-l.ctx.Done():
			return
		}
	}
}

func (o outbound) RequestVote(id raft.ServerID, address raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	answer, err := o.canvass(raft.Server{ID: id, Address: address}, &peerpb.VoteRequest{
		Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, Transfer: request.LeadershipTransfer,
	})
	*response = raft.RequestVoteResponse{Term: answer.GetTerm(), Granted: answer.GetGranted()}
	return err
}

func (o outbound) RequestPreVote(id raft.ServerID, address raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	answer, err := o.canvass(raft.Server{ID: id, Address: address}, &peerpb.VoteRequest{
		Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, PreVote: true,
	})
	*response = raft.RequestPreVoteResponse{Term: answer.GetTerm(), Granted: answer.GetGranted()}
	return err
}

func (o outbound) canvass(voter raft.Server, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	if err := o.node.failed(); err != nil {
		return nil, err
	}
	if err := o.node.objection(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(o.running.ctx, o.node.tuning.answerTimeout())
	defer cancel()
	if !o.node.witness.allows(ctx, o.running, o.node.self.Id, raftstore.Position{Term: request.LastTerm, Index: request.LastIndex}) {
		return nil, errWentBack
	}
	request.Candidate, request.History = o.node.sender(), o.node.history()
	asked := time.Now()
	answer, err := o.node.peer(voter).Vote(ctx, request)
	if err == nil {
		// So the winner knows a majority's clocks before it stamps anything.
		o.node.clock.sample(string(voter.ID), answer.ClockMs, asked)
		o.node.clock.inherit(answer.ClusterMs, asked)
		o.node.disk.peers.note(voter.ID, answer.Disk)
		if answer.History != nil {
			o.node.disputes.vetPeer(string(voter.ID), lineageOf(answer.History), answer.History)
		}
	}
	return answer, err
}
