package broker

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardid"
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
	if !c.router.split() {
		return c.router.root().Status(ctx), nil
	}
	// Both wait for a node that is frozen.
	shards := make(chan *apipb.ShardList, 1)
	go func() {
		calls := placementCalls{c.router}
		shards <- calls.Local().List(calls.Survey(ctx, &forwardpb.ReportQuery{}))
	}()
	status, list := c.router.root().Status(ctx), <-shards
	status.Shards, status.Draining = list.Shards, list.Draining
	return status, nil
}

// JoinCluster adds a waiting node, and returns once it votes.
func (c *clusterAdmin) JoinCluster(ctx context.Context, member *apipb.Member) (*apipb.Empty, error) {
	joined, err := joinClusterCall.onMeta(ctx, c.router, known(member))
	if err == nil && c.router.split() {
		err = shardAdmin(c.router).Keep(ctx, member.Name)
	}
	return joined, err
}

// RemoveNode takes a node out of the cluster, after any replicas of shards have left it.
func (c *clusterAdmin) RemoveNode(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	return rerouted(ctx, c.router, func() (*apipb.Empty, error) {
		if root := c.router.meta(); root.id != shardid.Catalog {
			isMember := slices.ContainsFunc(c.Members(), func(member *apipb.Member) bool { return member.Name == name.Name })
			return callRemoval(ctx, root, removeNodeCall, name, isMember)
		}
		err := shardAdmin(c.router).Drain(ctx, name.Name)
		if err == nil {
			// The catalog's leader may have been quicker.
			if _, err = removeNodeCall.onMeta(ctx, c.router, name); fault.CodeOf(err) == apipb.Code_NOT_FOUND {
				err = nil
			}
		}
		return &apipb.Empty{}, err
	})
}

// TransferLeader hands the root group's leadership on, and returns the new leader's name.
func (c *clusterAdmin) TransferLeader(ctx context.Context, to *apipb.Name) (*apipb.Name, error) {
	name, err := rerouted(ctx, c.router, func() (string, error) { return transferLeader(ctx, c.router.meta(), to.Name) })
	return &apipb.Name{Name: name}, err
}

func transferLeader(ctx context.Context, group *dispatcher, to string) (string, error) {
	request := &apipb.Member{Name: to}
	leader, err := transferLeaderCall.callWith(ctx, group, request, func(route *route) {
		if request.Id == "" { // Only the leader of the first try should step down.
			request.Id = route.leaderID
		}
	})
	return leader.GetName(), err
}

// VerifyCluster compares the state hashes of each group's replicas.
func (c *clusterAdmin) VerifyCluster(ctx context.Context, empty *apipb.Empty) (*apipb.VerifyResponse, error) {
	verdict, err := verifyClusterCall.onMeta(ctx, c.router, empty)
	if err != nil || !c.router.split() {
		return verdict, err
	}
	plan, err := placementCalls{c.router}.Current(ctx)
	if err != nil {
		return nil, err
	}
	var shards []*dispatcher
	for _, shard := range plan.Shards {
		if shard.Serving {
			shards = append(shards, c.router.shard(shard.Shard))
		}
	}
	verdict.Shards, _ = onEach(shards, func(_ int, shard *dispatcher) (*apipb.ShardVerdict, error) { return verifyShard(ctx, shard), nil })
	verdict.Ok = verdict.Ok && !slices.ContainsFunc(verdict.Shards, func(shard *apipb.ShardVerdict) bool { return !shard.Ok })
	return verdict, nil
}

// electionWait is how long a verify waits for a shard's leader. Its own deadline allows for hashing.
const electionWait = 10 * time.Second

func verifyShard(ctx context.Context, shard *dispatcher) *apipb.ShardVerdict {
	brief, cancel := context.WithTimeout(ctx, min(electionWait, time.Until(deadline.Before(ctx, deadline.PollMargin))))
	defer cancel()
	var verdict *apipb.VerifyResponse
	_, err := readIndexCall.call(brief, shard, &apipb.Empty{})
	if err == nil {
		verdict, err = verifyClusterCall.call(ctx, shard, &apipb.Empty{})
	}
	if err != nil {
		return &apipb.ShardVerdict{Shard: shard.id, Error: err.Error()}
	}
	return &apipb.ShardVerdict{Shard: shard.id, Ok: verdict.Ok, Index: verdict.Index, Replicas: verdict.Replicas}
}
