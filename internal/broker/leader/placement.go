package leader

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// placementCalls changes and checks where a group's replicas are.
type placementCalls struct {
	*term
	host Host
}

// JoinCluster adds a waiting node, and returns once it votes.
func (p placementCalls) JoinCluster(ctx context.Context, member *apipb.Member) (*apipb.Empty, error) {
	return &apipb.Empty{}, p.host.Join(ctx, member.CloneVT())
}

// RemoveNode takes a node out of the cluster.
func (p placementCalls) RemoveNode(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	return &apipb.Empty{}, p.host.Remove(ctx, name.Name)
}

// TransferLeader steps down in favour of the named node, or of any.
func (p placementCalls) TransferLeader(ctx context.Context, request *apipb.Member) (*apipb.Name, error) {
	if self := p.host.Identity().Member; request.Name == "" && request.Id != self.Id {
		// This is a retry of the transfer that made this node the leader.
		return &apipb.Name{Name: self.Name}, nil
	}
	name, err := p.host.Transfer(ctx, request.Name)
	return &apipb.Name{Name: name}, err
}

// VerifyCluster compares the replicas' state hashes.
func (p placementCalls) VerifyCluster(ctx context.Context, _ *apipb.Empty) (*apipb.VerifyResponse, error) {
	return p.shard.Verify(ctx)
}

// SplitCluster has shard 0 split the cluster.
func (p placementCalls) SplitCluster(ctx context.Context, _ *apipb.Empty) (*apipb.Empty, error) {
	return &apipb.Empty{}, p.host.Split(ctx)
}

// ConfirmDeparture says whether a replica is out of this group.
func (p placementCalls) ConfirmDeparture(ctx context.Context, replica *forwardpb.Departure) (*forwardpb.DepartureVerdict, error) {
	out, err := p.host.IsOut(ctx, replica)
	return &forwardpb.DepartureVerdict{Out: out}, err
}
