package cluster

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Status asks each member directly, so it works on any node and with no leader. A
// node that has no cluster yet lists no nodes.
func (n *Node) Status(ctx context.Context) *apipb.ClusterStatusResponse {
	status := &apipb.ClusterStatusResponse{ClusterId: n.clusterID(), Term: n.store.Votes.Term()}
	listed := n.roster()
	answers := n.askAll(ctx, listed, &peerpb.ProbeRequest{ForStatus: true})
	var voterOffsets []int64
	for i, answer := range answers {
		if answer.err == nil && listed[i].Suffrage == raft.Voter {
			status.Term = max(status.Term, answer.Term)
			voterOffsets = append(voterOffsets, answer.clockOffset)
		}
	}
	var agreedOffset int64
	if len(voterOffsets) > 0 {
		agreedOffset = n.clock.agreedOffset(voterOffsets, len(listed.voters()))
	}
	for i, answer := range answers {
		node := &apipb.NodeStatus{Role: apipb.Role_ROLE_DOWN, Member: n.describe(listed[i]), Voter: listed[i].Suffrage == raft.Voter}
		status.Nodes = append(status.Nodes, node)
		if answer.err != nil {
			continue
		}
		node.Member, node.Trouble, node.SetAside = cmp.Or(answer.Member, node.Member), answer.Trouble, answer.SetAside
		node.AppliedIndex, node.DiskFree, node.ClockSkewMs = answer.AppliedIndex, answer.DiskFree, answer.clockOffset-agreedOffset
		switch {
		case answer.Leading && answer.Term == status.Term:
			node.Role, status.Leader = apipb.Role_ROLE_LEADER, node.Member.Name
		case node.Voter:
			node.Role = apipb.Role_ROLE_FOLLOWER
		default:
			node.Role = apipb.Role_ROLE_LEARNER
		}
	}
	slices.SortFunc(status.Nodes, func(a, b *apipb.NodeStatus) int { return cmp.Compare(a.Member.Name, b.Member.Name) })
	return status
}

// LongestPeerUptime is how long the oldest other node that answers has been open.
func (n *Node) LongestPeerUptime(ctx context.Context) (longest time.Duration, answered bool) {
	ctx, cancel := context.WithTimeout(ctx, n.tuning.ElectionTimeout)
	defer cancel()
	for _, answer := range n.probeAll(ctx, n.roster().without(n.self.Id)) {
		if answer.err == nil {
			longest, answered = max(longest, time.Duration(answer.UptimeMs)*time.Millisecond), true
		}
	}
	return longest, answered
}

// ShortestUptime is how long the youngest member has been open, if all of them answer.
func (n *Node) ShortestUptime(ctx context.Context) (shortest time.Duration, allUp bool) {
	ctx, cancel := context.WithTimeout(ctx, n.tuning.ElectionTimeout)
	defer cancel()
	shortest = time.Since(n.opened)
	for _, answer := range n.probeAll(ctx, n.roster().without(n.self.Id)) {
		if answer.err != nil || answer.Trouble != apipb.Trouble_TROUBLE_NONE {
			return 0, false
		}
		shortest = min(shortest, time.Duration(answer.UptimeMs)*time.Millisecond)
	}
	return shortest, true
}

// roster returns the newest configuration that this node knows. On the leader it
// adds those whose join or removal was cut short, which have only a record. Anywhere
// else such a record may merely be out of date.
func (n *Node) roster() servers {
	listed, _ := n.committed()
	if running := n.instance.Load(); running != nil {
		listed = running.configuration()
	}
	if !n.Leadership().Local {
		return listed
	}
	for _, member := range n.fsm.Members() {
		if _, ok := listed.find(member.Id); !ok {
			listed = append(slices.Clip(listed), serverFor(member, raft.Nonvoter))
		}
	}
	return listed
}

func (n *Node) describe(server raft.Server) *apipb.Member {
	if member := n.record(string(server.ID)); member != nil {
		return member.CloneVT()
	}
	return &apipb.Member{Id: string(server.ID), Name: string(server.ID), PeerAddress: n.recordedAddress(server)}
}

// probed is a server's answer to a probe, or why there was none.
type probed struct {
	*peerpb.ProbeResponse
	// clockOffset is its clock minus this machine's, in milliseconds.
	clockOffset int64
	err         error
}

func (n *Node) probe(ctx context.Context, server raft.Server) probed {
	return n.probePeer(ctx, n.peer(server))
}

func (n *Node) probePeer(ctx context.Context, peer Peer) probed {
	return n.askPeer(ctx, peer, &peerpb.ProbeRequest{})
}

func (n *Node) askPeer(ctx context.Context, peer Peer, request *peerpb.ProbeRequest) probed {
	ctx, cancel := context.WithTimeout(ctx, n.tuning.answerTimeout())
	defer cancel()
	answer, err := peer.Probe(ctx, request)
	if _, epoch := n.dir.Cluster(); err == nil && answer.Epoch != epoch {
		n.noticeEpoch(answer.Epoch)
		answer, err = nil, fault.New(apipb.Code_UNAVAILABLE, "the peer is in history epoch %d, and this node in %d", answer.Epoch, epoch)
	}
	// The clock is read last, so the way back is all the delay there is. The way out
	// may have included making a connection.
	return probed{ProbeResponse: answer, clockOffset: answer.GetClockMs() - time.Now().UnixMilli(), err: err}
}

func (n *Node) probeAll(ctx context.Context, listed servers) []probed {
	return n.askAll(ctx, listed, &peerpb.ProbeRequest{})
}

func (n *Node) askAll(ctx context.Context, listed servers, request *peerpb.ProbeRequest) []probed {
	answers := make([]probed, len(listed))
	var calls sync.WaitGroup
	for i, server := range listed {
		calls.Go(func() { answers[i] = n.askPeer(ctx, n.peer(server), request.CloneVT()) })
	}
	calls.Wait()
	return answers
}

func (s service) Probe(_ context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	if err := s.failed(); err != nil {
		return probeStopped(s.dir, s.tuning, request, err)
	}
	if s.ctx.Err() != nil {
		return nil, s.errClosed()
	}
	free, err := s.dir.DiskFree()
	if err != nil {
		s.complaints.Error("cannot measure the free disk space", "error", err)
	}
	leadership, running, end := s.Leadership(), s.instance.Load(), s.store.End()
	answer := &peerpb.ProbeResponse{
		UptimeMs: time.Since(s.opened).Milliseconds(), Epoch: s.route().Epoch, LastIndex: end.Index, LastTerm: end.Term,
		Leaderless: running != nil && s.isLeaderless(), Unfit: running == nil || !s.isFit(running), Standing: s.isStanding(),
		Member: s.self.CloneVT(), Term: leadership.Term, Leading: leadership.LeaderID == s.self.Id,
		AppliedIndex: s.machine.applied(), DiskFree: free, Ready: s.caughtUp() == nil, ClockMs: s.clock.local(),
		Trouble: s.trouble(), WentBack: s.witness.wentBack(), NamesLeader: leadership.LeaderID != "" && !s.isLeaderless(),
	}
	if request.WithHistory {
		answer.History = s.history()
	}
	if request.ForStatus {
		answer.SetAside = uint32(s.dir.CountSetAside())
	}
	return answer, nil
}

// probeStopped keeps a node that has diverged from passing for one that is merely down.
func probeStopped(dir *datadir.Dir, tuning Tuning, request *peerpb.ProbeRequest, refusal error) (*peerpb.ProbeResponse, error) {
	if _, diverged := dir.Diverged(); !diverged || !request.ForStatus {
		return nil, refusal
	}
	_, epoch := dir.Cluster()
	free, _ := dir.DiskFree() // The trouble matters more.
	return &peerpb.ProbeResponse{
		Epoch: epoch, Trouble: apipb.Trouble_TROUBLE_DIVERGED, DiskFree: free, ClockMs: tuning.Clock().UnixMilli(), SetAside: uint32(dir.CountSetAside()),
	}, nil
}
