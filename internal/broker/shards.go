package broker

import (
	"context"
	"crypto/rand"

	"github.com/ferrymq/ferry/internal/broker/shardadmin"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/placement"
)

// shardCalls is the operator's calls about shards.
type shardCalls struct {
	router *router
}

func shardAdmin(r *router) shardadmin.Admin { return shardadmin.Admin{Cluster: placementCalls{r}} }

// Placement is what this node's reconciler works through.
func (c *shardCalls) Placement() placement.Cluster { return placementCalls{c.router} }

// ListShards needs no leader.
func (c *shardCalls) ListShards(ctx context.Context, _ *apipb.Empty) (*apipb.ShardList, error) {
	if !c.router.inCluster() {
		return nil, errNoCluster
	}
	plan := shardAdmin(c.router).Newest(ctx)
	if plan.Split {
		return plan.List(c.Placement().Survey(ctx, &forwardpb.ReportQuery{Sizes: true})), nil
	}
	// Nodes of an earlier release answer no survey.
	root := c.router.root()
	shard := placement.OnlyShard(root.Status(ctx))
	shard.Messages, shard.Bytes = root.FSM().Query().Stored()
	return &apipb.ShardList{Shards: []*apipb.Shard{shard}, Replicas: uint32(plan.Replicas()), MoveRate: plan.MoveRate()}, nil
}

// AddShard returns once the shard serves.
func (c *shardCalls) AddShard(ctx context.Context, request *apipb.AddShardRequest) (*apipb.Shard, error) {
	if err := c.checkLevel(ctx); err != nil {
		return nil, err
	} else if request.Token == "" {
		request = &apipb.AddShardRequest{Token: rand.Text()}
	}
	return shardAdmin(c.router).Add(ctx, request.Token)
}

// MoveShard stores the goal of a move.
func (c *shardCalls) MoveShard(ctx context.Context, request *apipb.MoveShardRequest) (*apipb.Shard, error) {
	if err := c.checkLevel(ctx); err != nil {
		return nil, err
	}
	return shardAdmin(c.router).Move(ctx, request)
}

// RebalanceShards takes the next step towards an even spread.
func (c *shardCalls) RebalanceShards(ctx context.Context, request *apipb.RebalanceRequest) (*apipb.RebalanceResponse, error) {
	if err := c.checkLevel(ctx); err != nil {
		return nil, err
	}
	return shardAdmin(c.router).Rebalance(ctx, request)
}

// TransferShard hands a shard's leadership on, and returns the new leader's name.
func (c *shardCalls) TransferShard(ctx context.Context, request *apipb.TransferShardRequest) (*apipb.Name, error) {
	name, err := shardAdmin(c.router).Transfer(ctx, request, c.router.root().Now())
	return &apipb.Name{Name: name}, err
}

// checkLevel comes before a survey, which would take a node of an earlier release for one that is down.
func (c *shardCalls) checkLevel(ctx context.Context) error {
	return c.router.meta().checkBelowLevel3(ctx, func(uint32) error {
		if !c.router.inCluster() {
			return nil
		}
		return c.router.catalog().CheckLevel(c.Placement().Local().Command())
	})
}
