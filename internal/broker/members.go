package broker

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	joinClusterCall    = onLeader(forwardpb.LeaderServer.JoinCluster)
	removeNodeCall     = onLeader(forwardpb.LeaderServer.RemoveNode)
	transferLeaderCall = onLeader(forwardpb.LeaderServer.TransferLeader)
	verifyClusterCall  = onLeader(forwardpb.LeaderServer.VerifyCluster)
	readIndexCall      = onLeader(forwardpb.LeaderServer.ReadIndex)
)

// clusterAdmin is the calls about nodes: their membership, status and backups.
type clusterAdmin struct {
	router *router
}

// Members is this replica's view of the nodes.
func (c *clusterAdmin) Members() []*apipb.Member { return c.router.catalog().Members() }

// ShortestUptime is how long the youngest member has been up, if all of them are.
func (c *clusterAdmin) ShortestUptime(ctx context.Context) (time.Duration, bool) {
	return c.router.root().ShortestUptime(ctx)
}

// Identify describes this node, and says where the others are.
func (c *clusterAdmin) Identify(context.Context, *apipb.Empty) (*apipb.Identity, error) {
	identity := c.router.root().Identity().CloneVT()
	identity.Members, identity.LeaderId = c.Members(), c.router.root().Leadership().LeaderID
	identity.ShardLeaders = c.router.leadingNodes()
	return identity, nil
}

// InitCluster makes this node a one-node cluster, unless it has a cluster.
func (c *clusterAdmin) InitCluster(ctx context.Context, _ *apipb.Empty) (*apipb.Identity, error) {
	ctx, cancel := context.WithDeadline(ctx, deadline.Before(ctx, deadline.ReplyMargin))
	defer cancel()
	if err := c.router.root().Init(ctx); err != nil {
		return nil, err
	}
	return c.router.root().Identity(), nil
}

// ClusterStatus is this node's view of the cluster.
func (c *clusterAdmin) ClusterStatus(ctx context.Context, _ *apipb.Empty) (*apipb.ClusterStatusResponse, error) {
	return c.router.root().Status(ctx), nil
}

// JoinCluster adds a waiting node, and returns once it votes.
func (c *clusterAdmin) JoinCluster(ctx context.Context, member *apipb.Member) (*apipb.Empty, error) {
	return joinClusterCall.onMeta(ctx, c.router, known(member))
}

// RemoveNode takes a node out of the cluster.
func (c *clusterAdmin) RemoveNode(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	isMember := slices.ContainsFunc(c.Members(), func(member *apipb.Member) bool { return member.Name == name.Name })
	return callRemoval(ctx, c.router.meta(), removeNodeCall, name, isMember)
}

// TransferLeader hands leadership on, and returns the new leader's name.
func (c *clusterAdmin) TransferLeader(ctx context.Context, to *apipb.Name) (*apipb.Name, error) {
	request := &apipb.Member{Name: to.Name}
	return transferLeaderCall.callWith(ctx, c.router.meta(), request, func(route *route) {
		if request.Id == "" { // Only the leader of the first try should step down.
			request.Id = route.leaderID
		}
	})
}

// VerifyCluster compares the replicas' state hashes.
func (c *clusterAdmin) VerifyCluster(ctx context.Context, empty *apipb.Empty) (*apipb.VerifyResponse, error) {
	return verifyClusterCall.onMeta(ctx, c.router, empty)
}

// Backup returns an archive of this node that holds all that the cluster acknowledged
// before the call. See cluster.Node.Backup.
func (c *clusterAdmin) Backup(ctx context.Context, request *apipb.BackupRequest) (io.ReadCloser, error) {
	timeout := deadline.DefaultTimeout
	if request.PatienceMs > 0 {
		timeout = time.Duration(min(request.PatienceMs, time.Hour.Milliseconds())) * time.Millisecond
	}
	return c.router.root().Backup(ctx, timeout, func(ctx context.Context) (uint64, error) {
		applied, err := readIndexCall.onMeta(ctx, c.router, &apipb.Empty{})
		return applied.GetIndex(), err
	})
}
