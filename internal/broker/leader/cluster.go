package leader

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// JoinCluster adds a waiting node, and returns once it votes.
func (l *Leader) JoinCluster(ctx context.Context, member *apipb.Member) (*apipb.Empty, error) {
	return &apipb.Empty{}, l.host.Join(ctx, member.CloneVT())
}

// RemoveNode takes a node out of the cluster.
func (l *Leader) RemoveNode(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	return &apipb.Empty{}, l.host.Remove(ctx, name.Name)
}

// TransferLeader steps down in favour of the named node, or of any.
func (l *Leader) TransferLeader(ctx context.Context, request *apipb.Member) (*apipb.Name, error) {
	if self := l.host.Identity().Member; request.Name == "" && request.Id != self.Id {
		// This is a retry of the transfer that made this node the leader.
		return &apipb.Name{Name: self.Name}, nil
	}
	name, err := l.host.Transfer(ctx, request.Name)
	return &apipb.Name{Name: name}, err
}

// VerifyCluster compares the replicas' state hashes.
func (l *Leader) VerifyCluster(ctx context.Context, _ *apipb.Empty) (*apipb.VerifyResponse, error) {
	return l.shard.Verify(ctx)
}

// SplitCluster has shard 0 split the cluster.
func (l *Leader) SplitCluster(ctx context.Context, _ *apipb.Empty) (*apipb.Empty, error) {
	return &apipb.Empty{}, l.host.Split(ctx)
}

// ConfirmDeparture says whether a replica is out of this group.
func (l *Leader) ConfirmDeparture(ctx context.Context, replica *forwardpb.Departure) (*forwardpb.DepartureVerdict, error) {
	out, err := l.host.IsOut(ctx, replica)
	return &forwardpb.DepartureVerdict{Out: out}, err
}
