package broker

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

var (
	joinMethod = define("join", func(t *tenure, ctx context.Context, _ []byte, member *apipb.Member) (*apipb.Empty, error) {
		return &apipb.Empty{}, t.cluster.Join(ctx, member.CloneVT())
	})
	removeMethod = define("remove", func(t *tenure, ctx context.Context, _ []byte, name *apipb.Name) (*apipb.Empty, error) {
		return &apipb.Empty{}, t.cluster.Remove(ctx, name.Name)
	})
	transferMethod = define("transfer", (*tenure).transfer)
	verifyMethod   = define("verify", func(t *tenure, ctx context.Context, _ []byte, _ *apipb.Empty) (*apipb.VerifyResponse, error) {
		return t.cluster.Verify(ctx)
	})
)

// Members is this replica's view of the nodes.
func (b *Broker) Members() []*apipb.Member { return b.fsm.Members() }

// ShortestUptime is how long the youngest member has been up, if all of them are.
func (b *Broker) ShortestUptime(ctx context.Context) (time.Duration, bool) {
	return b.cluster.ShortestUptime(ctx)
}

// Identify describes this node.
func (b *Broker) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	return b.cluster.Identity(), nil
}

// InitCluster makes this node a one-node cluster, unless it has a cluster.
func (b *Broker) InitCluster(ctx context.Context, _ *apipb.Empty) (*apipb.Identity, error) {
	ctx, cancel := context.WithDeadline(ctx, lastMoment(ctx, answerMargin))
	defer cancel()
	if err := b.cluster.Init(ctx); err != nil {
		return nil, err
	}
	return b.cluster.Identity(), nil
}

// ClusterStatus is this node's view of the cluster.
func (b *Broker) ClusterStatus(ctx context.Context, _ *apipb.Empty) (*apipb.ClusterStatusResponse, error) {
	return b.cluster.Status(ctx), nil
}

// JoinCluster adds a waiting node, and returns once it votes.
func (b *Broker) JoinCluster(ctx context.Context, member *apipb.Member) (*apipb.Empty, error) {
	return joinMethod.call(ctx, b, known(member))
}

// RemoveNode takes a node out of the cluster.
func (b *Broker) RemoveNode(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	wasMember := slices.ContainsFunc(b.Members(), func(member *apipb.Member) bool { return member.Name == name.Name })
	tries := 0
	response, err := removeMethod.callAdjusting(ctx, b, name, func(*route) { tries++ })
	if fault.CodeOf(err) == apipb.Code_NOT_FOUND && wasMember && tries > 1 {
		return &apipb.Empty{}, nil // An earlier try did it, and its answer was lost.
	}
	return response, err
}

// TransferLeader hands leadership on, and returns the new leader's name.
func (b *Broker) TransferLeader(ctx context.Context, to *apipb.Name) (*apipb.Name, error) {
	// The id is the leader that should give way, and the name its successor.
	request := &apipb.Member{Name: to.Name}
	return transferMethod.callAdjusting(ctx, b, request, func(route *route) {
		if request.Id == "" {
			request.Id = route.leaderID
		}
	})
}

func (t *tenure) transfer(ctx context.Context, _ []byte, request *apipb.Member) (*apipb.Name, error) {
	if request.Name == "" && request.Id != t.selfID {
		// This is a repeat that has followed the leadership which it moved.
		return &apipb.Name{Name: t.cluster.Identity().Member.Name}, nil
	}
	name, err := t.cluster.Transfer(ctx, request.Name)
	return &apipb.Name{Name: name}, err
}

// VerifyCluster compares the replicas' state hashes.
func (b *Broker) VerifyCluster(ctx context.Context, empty *apipb.Empty) (*apipb.VerifyResponse, error) {
	return verifyMethod.call(ctx, b, empty)
}
