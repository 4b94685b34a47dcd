package repair

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// settleDisputes decides which side has diverged, when the replica refuses a leader. That leader
// may be an old one that was frozen. So this node yields only to a leader that can commit an
// entry without it. The node then stops, and Run sets its history aside.
func (m *Monitor) settleDisputes() {
	life := m.node.Life
	for {
		dispute, open := m.node.Replica.AwaitDispute()
		if !open {
			return
		}
		if !m.hasQuorum(dispute) {
			life.Sleep(m.config.Timeouts.Election / 2)
			continue
		}
		m.node.Directory.SavePeer(dispute.LeaderID, dispute.LeaderAddress)
		if err := m.config.Dir.MarkDiverged(dispute.Reason); err != nil {
			life.Fail(fmt.Errorf("note that the history has diverged: %w", err))
			return
		}
		life.Fail(&DivergedError{dispute.Reason})
	}
}

// hasQuorum makes a refused leader commit an entry. It asks to rejoin under an unknown id,
// because every release commits a barrier before it tells a caller that it is no member.
func (m *Monitor) hasQuorum(dispute replica.Dispute) bool {
	ctx, cancel := context.WithTimeout(m.node.Life.Context(), m.config.Timeouts.Stall())
	defer cancel()
	unknown := m.config.Self.CloneVT()
	unknown.Id = datadir.NewID()
	leader := m.config.Transport.Peer(dispute.LeaderID, dispute.LeaderAddress)
	_, err := leader.Rejoin(ctx, &peerpb.RejoinRequest{Member: unknown, Epoch: m.node.Peers.Epoch(), Relayed: true})
	if fault.CodeOf(err) != apipb.Code_NOT_FOUND {
		return false
	}
	// Any node at that address takes the call, in any term.
	answer := m.node.Peers.ProbeAt(ctx, dispute.LeaderID, dispute.LeaderAddress)
	return answer.GetLeading() && answer.Term == dispute.Term
}
