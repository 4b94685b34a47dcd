package cluster

import (
	"context"
	"strings"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func (m *membership) remove(ctx context.Context, name string) error {
	var successor Leadership
	err := m.change(ctx, func(bounded context.Context, leader *replica.Leader) error {
		if m.shard.isSplitZero() { // Its members are no longer the cluster's.
			return errSplitMeanwhile
		}
		record, err := m.directory.Named(name)
		if err != nil {
			return err
		}
		if err := m.checkRemoval(bounded, record); err != nil {
			return err
		}
		if record.Id == m.self.Id {
			successor, err = leader.TransferToAny(ctx)
			return err
		}
		return drop(bounded, leader, record.Id, nil)
	})
	if err == nil && successor.LeaderID != "" {
		ctx, cancel := lifecycle.Within(ctx, m.life.Context(), 4*m.timeouts.Stall())
		defer cancel()
		_, err = m.peers.Transport.Peer(successor.LeaderID, successor.LeaderAddress).Leave(ctx, &peerpb.LeaveRequest{Name: name})
	}
	return err
}

// drop takes a member out of Raft, and then removes its record, which a successor's may replace.
func drop(ctx context.Context, leader *replica.Leader, id string, successor *apipb.Member) error {
	if err := leader.Remove(ctx, id); err != nil {
		return err
	}
	_, err := propose(ctx, leader, &statepb.Command{Kind: &statepb.Command_RemoveMember{RemoveMember: &statepb.RemoveMember{Id: id, Successor: successor}}})
	return err
}

// checkRemoval refuses to leave the cluster without a quorum that is up.
func (m *membership) checkRemoval(ctx context.Context, record *apipb.Member) error {
	voters := m.shard.replica.CommittedServers().Voters()
	if !voters.Has(record.Id) {
		return nil
	}
	remaining := voters.Without(record.Id)
	if len(remaining) == 0 {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "node %q is the only voter; join another node before removing it", record.Name)
	}
	var down []string
	for i, answer := range m.peers.ProbeAll(ctx, remaining) {
		if answer.Err != nil {
			down = append(down, m.directory.NameOf(remaining[i].ID))
		}
	}
	if ctx.Err() != nil {
		return fault.New(apipb.Code_UNAVAILABLE, "the removal of node %q was interrupted before it began; repeat the command", record.Name)
	}
	if up, needed := len(remaining)-len(down), len(remaining)/2+1; up < needed {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "removing node %q would leave %d of %d voters up, and a majority is %d; first start or remove %s",
			record.Name, up, len(remaining), needed, strings.Join(down, ", "))
	}
	return nil
}

// Leave is the call of a former leader that is removing itself.
func (s *service) Leave(ctx context.Context, request *peerpb.LeaveRequest) (*peerpb.Done, error) {
	// The caller has seen this node win, but the barrier may still be under way.
	s.shard.replica.AwaitLeadership(ctx, func(l Leadership) bool { return l.Local || l.LeaderID != s.host.self.Id })
	return &peerpb.Done{}, s.membership.remove(ctx, request.Name)
}
