package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Status asks each member directly, so it works on any node and with no leader. A
// node that has no cluster yet lists no nodes.
func (n *Node) Status(ctx context.Context) *apipb.ClusterStatusResponse {
	h := n.host
	status := &apipb.ClusterStatusResponse{ClusterId: h.clusterID(), Term: n.replica.Store().Votes.Term(), WaitingFor: n.former.waitsFor()}
	listed := n.members()
	answers := h.peers.AskAll(ctx, listed, &peerpb.ProbeRequest{ForStatus: true})
	var voterOffsets []int64
	for i, answer := range answers {
		if answer.Err == nil && listed[i].Voter {
			status.Term = max(status.Term, answer.Term)
			voterOffsets = append(voterOffsets, answer.ClockOffset)
		}
	}
	var agreedOffset int64
	if len(voterOffsets) > 0 {
		agreedOffset = h.clock.AgreedOffset(voterOffsets, len(listed.Voters()))
	}
	for i, answer := range answers {
		server := listed[i]
		node := &apipb.NodeStatus{Role: apipb.Role_ROLE_DOWN, Member: n.recordOf(server).CloneVT(), Voter: server.Voter}
		status.Nodes = append(status.Nodes, node)
		if answer.Err != nil {
			continue
		}
		node.Member, node.Trouble, node.SetAside, node.Console = cmp.Or(answer.Member, node.Member), answer.Trouble, answer.SetAside, answer.Console
		node.AppliedIndex, node.DiskFree, node.ClockSkewMs = answer.AppliedIndex, answer.DiskFree, answer.ClockOffset-agreedOffset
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
	for _, answer := range n.probeOthers(ctx) {
		if answer.Err == nil {
			longest, answered = max(longest, time.Duration(answer.UptimeMs)*time.Millisecond), true
		}
	}
	return longest, answered
}

// ShortestUptime is how long the youngest member has been open, if all of them answer.
func (n *Node) ShortestUptime(ctx context.Context) (shortest time.Duration, allUp bool) {
	shortest = time.Since(n.health.opened)
	for _, answer := range n.probeOthers(ctx) {
		if answer.Err != nil || answer.Trouble != apipb.Trouble_TROUBLE_NONE {
			return 0, false
		}
		shortest = min(shortest, time.Duration(answer.UptimeMs)*time.Millisecond)
	}
	return shortest, true
}

func (n *Node) probeOthers(ctx context.Context) []rpc.Probed {
	ctx, cancel := context.WithTimeout(ctx, n.host.timeouts.Election)
	defer cancel()
	return n.host.peers.ProbeAll(ctx, n.members().Without(n.host.self.Id))
}

// Lag is how well one member keeps up with its leader.
type Lag struct {
	Name string
	// Up says that the member has answered lately.
	Up bool
	// Entries counts what the leader has applied, and the member had not in its last report.
	Entries uint64
}

// Lags lists every member while this node leads, and none otherwise. It makes no call.
func (s *Shard) Lags() (lags []Lag) {
	leader, err := s.replica.Leader()
	if err != nil {
		return nil
	}
	applied := s.fsm.Applied()
	for _, server := range s.members() {
		lag := Lag{Name: s.host.directory.NameOf(server.ID), Up: true}
		if server.ID != s.host.self.Id {
			lag.Up = leader.Hears(server.ID)
			lag.Entries = applied - min(applied, s.host.disk.Peer(server.ID).GetAppliedIndex())
		}
		lags = append(lags, lag)
	}
	return lags
}
