package cluster

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// ask is the gate for a peer's calls to Raft.
func ask[Response any](ctx context.Context, n *Node, running *instance, request any) (*Response, error) {
	response, err := deliver[Response](ctx, running, request)
	// Raft may have answered from a store that only feigned success.
	if failure := n.failed(); failure != nil {
		return nil, failure
	}
	return response, err
}

func (n *Node) admit(from *peerpb.Sender) (*instance, error) {
	if err := checkSender(from, n.self.Id); err != nil {
		return nil, err
	}
	return n.running()
}

// Heartbeat answers by itself when the term is the current one, since that changes
// nothing. So a follower that is slow to write, or is installing a snapshot, does
// not cost the leader its lease. Raft gets a copy, on its main goroutine.
func (s service) Heartbeat(ctx context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	if err := checkSender(request.Leader, s.self.Id); err != nil {
		return nil, err
	}
	leader := reign{request.Leader.Id, request.Term}
	if err := s.disputes.turnAway(leader); err != nil {
		return nil, err
	}
	term := s.store.Votes.Term()
	if request.Term > term {
		var err error
		if term, err = s.follow(ctx, request.Leader, request.Term); err != nil {
			return nil, err
		}
	} else if running := s.instance.Load(); running != nil && request.Term == term {
		select {
		case running.heartbeat <- &raft.AppendEntriesRequest{RPCHeader: header(request.Leader), Term: term}:
		default:
		}
	}
	if err := s.failed(); err != nil {
		return nil, err
	}
	if s.ctx.Err() != nil {
		return nil, s.errClosed()
	}
	if request.Term == term {
		s.hear()
		s.clock.tell(request.ClockOffsetMs)
		s.clock.remember(request.ClusterMs, request.Mark)
		s.disk.sendsRefused.Store(request.SendsRefused)
		s.progress.compare(s.machine.applied(), request.AppliedIndex, s.tuning.patience())
		if s.disputes.agreesWith(leader) {
			s.witness.learn(request.Reached, true)
		}
	}
	return &peerpb.HeartbeatResponse{Term: term, ClockMs: s.clock.local(), Mark: s.clock.mark(), Disk: s.disk.report()}, nil
}

// follow has Raft accept a leader, unless its term is over. It returns the current term.
func (n *Node) follow(ctx context.Context, leader *peerpb.Sender, term uint64) (uint64, error) {
	running, err := n.admit(leader)
	if err != nil {
		return 0, err
	}
	answer, err := ask[raft.AppendEntriesResponse](ctx, n, running, &raft.AppendEntriesRequest{RPCHeader: header(leader), Term: term})
	if err != nil {
		return 0, err
	}
	return answer.Term, nil
}

func (s service) Append(ctx context.Context, request *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	running, err := s.admit(request.Leader)
	if err != nil {
		return nil, err
	}
	entries, err := decodeEntries(request)
	if err != nil {
		return nil, err
	}
	if err := s.disputes.vetAppend(request, entries); err != nil {
		return nil, err
	}
	if s.disputes.wantsResend(request) {
		return &peerpb.AppendResponse{Term: request.Term, LastIndex: request.PreviousIndex - 1, Mismatch: true, Disk: s.disk.report()}, nil
	}
	if len(entries) > 0 && !poll(ctx, 5*time.Millisecond, func() bool { return s.hasRoom(running) }) {
		return nil, fault.New(apipb.Code_OVERLOADED, "node %q has over %d bytes of entries still to apply", s.self.Name, s.tuning.backlogBytes())
	}
	call := &raft.AppendEntriesRequest{
		RPCHeader: header(request.Leader), Term: request.Term,
		PrevLogEntry: request.PreviousIndex, PrevLogTerm: request.PreviousTerm, Entries: entries,
		// Raft would commit up to the end of its own log, though a stale tail may lie
		// past the entries that this call has shown to match.
		LeaderCommitIndex: min(request.CommitIndex, request.PreviousIndex+uint64(len(entries))),
	}
	skipCovered(call, s.store.Snapshots.Newest().Index)
	if err := s.disk.admitEntries(call.Entries, running.raft.CommitIndex()); err != nil {
		return nil, err
	}
	answer, err := ask[raft.AppendEntriesResponse](ctx, s.Node, running, call)
	if err != nil {
		return nil, err
	}
	if answer.Term == request.Term {
		s.hear()
		// A node that moved and then won an election has had no need to announce itself.
		s.contacts.notePeer(request.Leader.Id, request.Leader.PeerAddress)
	}
	if answer.Success {
		s.noteMatch(request)
	}
	return &peerpb.AppendResponse{
		Term: answer.Term, LastIndex: answer.LastLog, Success: answer.Success, Mismatch: answer.NoRetryBackoff, Disk: s.disk.report(),
	}, nil
}

// noteMatch follows an append that Raft took.
func (n *Node) noteMatch(request *peerpb.AppendRequest) {
	index, term := request.PreviousIndex, request.PreviousTerm
	if count := len(request.Entries); count > 0 {
		index, term = request.Entries[count-1].Index, request.Entries[count-1].Term
	}
	if index >= n.committedIndex() {
		n.disputes.agree(reign{request.Leader.Id, request.Term})
	}
	// Only in its own term does a leader know all that is committed.
	if index >= request.CommitIndex && term == request.Term {
		n.witness.caughtUp()
	}
}

// hasRoom keeps a follower that applies slowly from queueing entries in memory.
func (n *Node) hasRoom(running *instance) bool {
	return running.ctx.Err() != nil || n.store.Log.Bytes(n.machine.applied(), running.raft.CommitIndex()) <= n.tuning.backlogBytes()
}

// skipCovered drops the part of an append that the snapshot covers. It is committed,
// so it matches. Raft would look for it in the log, refuse the call, and be sent
// snapshots that it does not need, without end.
func skipCovered(call *raft.AppendEntriesRequest, covered uint64) {
	if call.PrevLogEntry > covered {
		return
	}
	call.Entries = call.Entries[min(covered-call.PrevLogEntry, uint64(len(call.Entries))):]
	call.PrevLogEntry, call.PrevLogTerm = 0, 0
	if call.LeaderCommitIndex <= covered {
		call.LeaderCommitIndex = 0
	}
}

func (s service) Vote(ctx context.Context, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	running, err := s.admit(request.Candidate)
	if err != nil {
		return nil, err
	}
	if err := s.checkCandidate(ctx, running, request.Candidate); err != nil {
		return nil, err
	}
	end := raftstore.Position{Term: request.LastTerm, Index: request.LastIndex}
	if !s.disputes.vetCandidate(request) || !s.witness.allows(ctx, running, request.Candidate.Id, end) {
		return s.ballot(s.store.Votes.Term(), false), nil
	}
	if request.PreVote {
		answer, err := ask[raft.RequestPreVoteResponse](ctx, s.Node, running, &raft.RequestPreVoteRequest{
			RPCHeader: header(request.Candidate), Term: request.Term, LastLogIndex: request.LastIndex, LastLogTerm: request.LastTerm,
		})
		if err != nil {
			return nil, err
		}
		return s.ballot(answer.Term, answer.Granted), nil
	}
	answer, err := ask[raft.RequestVoteResponse](ctx, s.Node, running, &raft.RequestVoteRequest{
		RPCHeader: header(request.Candidate), Term: request.Term, LastLogIndex: request.LastIndex, LastLogTerm: request.LastTerm,
		LeadershipTransfer: request.Transfer,
	})
	if err != nil {
		return nil, err
	}
	if answer.Granted {
		s.hear()
	}
	return s.ballot(answer.Term, answer.Granted), nil
}

// ballot also tells a candidate what it must know before it serves.
func (n *Node) ballot(term uint64, granted bool) *peerpb.VoteResponse {
	ballot := &peerpb.VoteResponse{Term: term, Granted: granted, Disk: n.disk.report(), ClusterMs: n.clock.recall(), ClockMs: n.clock.local()}
	if !granted {
		ballot.History = n.history()
	}
	return ballot
}
