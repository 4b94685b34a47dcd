package replica

import (
	"context"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/raftstore"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Handler is the gate for the calls of the group's other replicas. Its methods are those
// of rpc.Peer that concern one Raft group.
type Handler struct {
	*core
	rollback   *rollbackGuard
	divergence *divergenceGuard
	elections  *elections
	readiness  *readiness
	installer  *installer
	onAppend   func(leader *peerpb.Sender)
}

func (h *Handler) admit(from *peerpb.Sender) (*instance, error) {
	if err := rpc.CheckSender(from, h.self.Id); err != nil {
		return nil, err
	}
	return h.running()
}

// Heartbeat answers without Raft when the term is the current one, since that changes
// nothing. So a follower that is slow to write, or is installing a snapshot, does
// not cost the leader its lease. Raft gets a copy, on its main goroutine.
func (h *Handler) Heartbeat(ctx context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	if err := rpc.CheckSender(request.Leader, h.self.Id); err != nil {
		return nil, err
	}
	leader := leaderTerm{request.Leader.Id, request.Term}
	if err := h.divergence.checkCaller(leader); err != nil {
		return nil, err
	}
	term := h.store.Votes.Term()
	if request.Term > term {
		var err error
		if term, err = h.follow(ctx, request.Leader, request.Term); err != nil {
			return nil, err
		}
	} else if running := h.instance.Load(); running != nil && request.Term == term {
		select {
		case running.heartbeat <- &raft.AppendEntriesRequest{RPCHeader: header(request.Leader), Term: term}:
		default:
		}
	}
	if err := h.life.Err(); err != nil {
		return nil, err
	}
	if request.Term == term {
		h.elections.resetTimer()
		h.clock.SetOffset(request.ClockOffsetMs)
		h.clock.SetMedian(request.ClusterMs, request.Mark)
		h.disk.SetSendsRefused(request.SendsRefused)
		h.readiness.lag.compare(h.machine.Applied(), request.AppliedIndex, h.timeouts.Stall())
		if h.divergence.isVerified(leader) {
			h.rollback.learn(request.Reached, true)
		}
	}
	return &peerpb.HeartbeatResponse{Term: term, ClockMs: h.clock.Local(), Mark: h.clock.Monotonic(), Disk: h.disk.Report()}, nil
}

// follow has Raft accept a leader, unless that leader's term is over. It returns the current term.
func (h *Handler) follow(ctx context.Context, leader *peerpb.Sender, term uint64) (uint64, error) {
	running, err := h.admit(leader)
	if err != nil {
		return 0, err
	}
	answer, err := callRaft[raft.AppendEntriesResponse](ctx, h.core, running, &raft.AppendEntriesRequest{RPCHeader: header(leader), Term: term})
	if err != nil {
		return 0, err
	}
	return answer.Term, nil
}

// Append is Raft's AppendEntries, behind the checks of history, memory and disk.
func (h *Handler) Append(ctx context.Context, request *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	running, err := h.admit(request.Leader)
	if err != nil {
		return nil, err
	}
	entries, err := decodeEntries(request)
	if err != nil {
		return nil, err
	}
	if err := h.divergence.checkAppend(request, entries); err != nil {
		return nil, err
	}
	if h.divergence.wantsResend(request) {
		return &peerpb.AppendResponse{Term: request.Term, LastIndex: request.PreviousIndex - 1, Mismatch: true, Disk: h.disk.Report()}, nil
	}
	if len(entries) > 0 && !lifecycle.Poll(ctx, 5*time.Millisecond, func() bool { return h.backlogFits(running) }) {
		return nil, fault.New(apipb.Code_OVERLOADED, "node %q has over %d bytes of entries still to apply", h.self.Name, h.sizes.applyBacklog())
	}
	call := &raft.AppendEntriesRequest{
		RPCHeader: header(request.Leader), Term: request.Term,
		PrevLogEntry: request.PreviousIndex, PrevLogTerm: request.PreviousTerm, Entries: entries,
		// Raft would commit up to the end of its own log, though a stale tail may lie
		// past the entries that this call has shown to match.
		LeaderCommitIndex: min(request.CommitIndex, request.PreviousIndex+uint64(len(entries))),
	}
	skipCovered(call, h.store.Snapshots.Newest().Index)
	if err := h.admitToDisk(call.Entries, running.raft.CommitIndex()); err != nil {
		return nil, err
	}
	answer, err := callRaft[raft.AppendEntriesResponse](ctx, h.core, running, call)
	if err != nil {
		return nil, err
	}
	if answer.Term == request.Term {
		h.elections.resetTimer()
		h.onAppend(request.Leader)
	}
	if answer.Success {
		h.noteMatch(request)
	}
	return &peerpb.AppendResponse{
		Term: answer.Term, LastIndex: answer.LastLog, Success: answer.Success, Mismatch: answer.NoRetryBackoff, Disk: h.disk.Report(),
	}, nil
}

// backlogFits keeps a follower that applies slowly from queueing entries in memory.
func (h *Handler) backlogFits(running *instance) bool {
	return running.ctx.Err() != nil || h.store.Log.Bytes(h.machine.Applied(), running.raft.CommitIndex()) <= h.sizes.applyBacklog()
}

func (h *Handler) admitToDisk(entries []*raft.Log, committed uint64) error {
	if len(entries) == 0 {
		return nil
	}
	var bytes int64
	for _, entry := range entries {
		bytes += raftstore.Weight(entry)
	}
	space := h.disk.Recent(h.machine)
	return h.disk.AdmitEntries(space, h.store.Log.Bytes(space.Applied, committed), bytes)
}

// noteMatch follows an append that Raft took.
func (h *Handler) noteMatch(request *peerpb.AppendRequest) {
	index, term := request.PreviousIndex, request.PreviousTerm
	if count := len(request.Entries); count > 0 {
		index, term = request.Entries[count-1].Index, request.Entries[count-1].Term
	}
	if index >= h.committedIndex() {
		h.divergence.setVerified(leaderTerm{request.Leader.Id, request.Term})
	}
	// Only with an entry of its own term does a leader know all that is committed.
	if index >= request.CommitIndex && term == request.Term {
		h.rollback.caughtUp()
	}
}

// skipCovered drops the part of an append that the snapshot covers. That part is committed,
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

// Vote is Raft's RequestVote or its pre-vote, behind the checks of history.
func (h *Handler) Vote(ctx context.Context, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	running, err := h.admit(request.Candidate)
	if err != nil {
		return nil, err
	}
	end := raftstore.Position{Term: request.LastTerm, Index: request.LastIndex}
	if !h.divergence.allowsCandidate(request) || !h.rollback.allows(ctx, running, request.Candidate.Id, end) {
		return h.voteResponse(h.store.Votes.Term(), false), nil
	}
	if request.PreVote {
		answer, err := callRaft[raft.RequestPreVoteResponse](ctx, h.core, running, &raft.RequestPreVoteRequest{
			RPCHeader: header(request.Candidate), Term: request.Term, LastLogIndex: request.LastIndex, LastLogTerm: request.LastTerm,
		})
		if err != nil {
			return nil, err
		}
		return h.voteResponse(answer.Term, answer.Granted), nil
	}
	answer, err := callRaft[raft.RequestVoteResponse](ctx, h.core, running, &raft.RequestVoteRequest{
		RPCHeader: header(request.Candidate), Term: request.Term, LastLogIndex: request.LastIndex, LastLogTerm: request.LastTerm,
		LeadershipTransfer: request.Transfer,
	})
	if err != nil {
		return nil, err
	}
	if answer.Granted {
		h.elections.resetTimer()
	}
	return h.voteResponse(answer.Term, answer.Granted), nil
}

// voteResponse also tells a candidate what it must know before it serves.
func (h *Handler) voteResponse(term uint64, granted bool) *peerpb.VoteResponse {
	response := &peerpb.VoteResponse{Term: term, Granted: granted, Disk: h.disk.Report(), ClusterMs: h.clock.LastMedian(), ClockMs: h.clock.Local()}
	if !granted {
		response.History = h.history()
	}
	return response
}

// Probe answers with the replica's role and progress. The host adds what it knows of the node.
func (h *Handler) Probe(_ context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	if err := h.life.Err(); err != nil {
		return nil, err
	}
	leadership, running, end := h.leadership(), h.instance.Load(), h.store.End()
	answer := &peerpb.ProbeResponse{
		Term: leadership.Term, LastIndex: end.Index, LastTerm: end.Term, AppliedIndex: h.machine.Applied(),
		Leading: leadership.LeaderID == h.self.Id, NamesLeader: leadership.LeaderID != "" && !h.elections.isLeaderless(),
		Leaderless: running != nil && h.elections.isLeaderless(), Standing: h.elections.isCampaigning(),
		Unfit: running == nil || !h.elections.isEligible(running), WentBack: h.rollback.rolledBack(),
		Ready: h.readiness.check() == nil, ClockMs: h.clock.Local(),
	}
	if request.WithHistory {
		answer.History = h.history()
	}
	return answer, nil
}
