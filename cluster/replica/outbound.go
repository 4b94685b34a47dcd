package replica

import (
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// outbound is the transport as one instance of Raft sees it. It must have no Close
// method: Raft would call that at shutdown, and the connections outlive an instance.
type outbound struct {
	*core
	elections *elections
	running   *instance
}

var _ raft.WithPreVote = outbound{}

func (o outbound) Consumer() <-chan raft.RPC     { return o.running.calls }
func (o outbound) LocalAddr() raft.ServerAddress { return raft.ServerAddress(o.self.PeerAddress) }

func (outbound) EncodePeer(id raft.ServerID, address raft.ServerAddress) []byte {
	return encodePeer(string(id), string(address))
}

func (outbound) DecodePeer(encoded []byte) raft.ServerAddress {
	return raft.ServerAddress(decodePeer(string(encoded)))
}

// SetHeartbeatHandler ignores the handler, which changes the term and the state
// off Raft's main goroutine. See Handler.Heartbeat.
func (outbound) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines, and parallel.go pipelines instead. Raft's pipeline starts after
// the leader's sync, and stops reading answers at the first refusal. A sender that waits for room
// then waits for ever, while its heartbeats go on.
func (outbound) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// TimeoutNow belongs to Raft's own leadership transfer, which is never started.
func (outbound) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errors.New("leadership is handed over outside Raft")
}

func (o outbound) AppendEntries(id raft.ServerID, address raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	l, err := openLink(o.core, request.Term, serverAt(id, address))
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
	l, err := openLink(o.core, request.Term, serverAt(id, address))
	if err != nil {
		return err
	}
	pin := data.(*Pin)
	answer, err := l.sendSnapshot(pin.Snapshot)
	if err != nil {
		// The next try takes the newest snapshot, so pin neither files nor log for this one.
		_ = pin.Close()
		l.follower.catchingUp.Store(0)
		l.awaitReturn()
		return err
	}
	l.follower.snapshots.Add(1)
	*response = raft.InstallSnapshotResponse{Term: answer.Term, Success: answer.Success}
	return nil
}

func (o outbound) RequestVote(id raft.ServerID, address raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	answer, err := o.elections.requestVote(o.running, serverAt(id, address), &peerpb.VoteRequest{
		Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, Transfer: request.LeadershipTransfer,
	})
	*response = raft.RequestVoteResponse{Term: answer.GetTerm(), Granted: answer.GetGranted()}
	return err
}

func (o outbound) RequestPreVote(id raft.ServerID, address raft.ServerAddress, request *raft.RequestPreVoteRequest, response *raft.RequestPreVoteResponse) error {
	answer, err := o.elections.requestVote(o.running, serverAt(id, address), &peerpb.VoteRequest{
		Term: request.Term, LastIndex: request.LastLogIndex, LastTerm: request.LastLogTerm, PreVote: true,
	})
	*response = raft.RequestPreVoteResponse{Term: answer.GetTerm(), Granted: answer.GetGranted()}
	return err
}
