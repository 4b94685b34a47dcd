package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var errNoPlacement = fault.New(apipb.Code_UNSUPPORTED, "this node cannot place shards")

func (c *clusterAdmin) ListShards(context.Context, *apipb.Empty) (*apipb.ShardList, error) {
	return nil, errNoPlacement
}

func (c *clusterAdmin) AddShard(context.Context, *apipb.AddShardRequest) (*apipb.Shard, error) {
	return nil, errNoPlacement
}

func (c *clusterAdmin) MoveShard(context.Context, *apipb.MoveShardRequest) (*apipb.Shard, error) {
	return nil, errNoPlacement
}

func (c *clusterAdmin) RebalanceShards(context.Context, *apipb.RebalanceRequest) (*apipb.RebalanceResponse, error) {
	return nil, errNoPlacement
}

func (c *clusterAdmin) TransferShard(context.Context, *apipb.TransferShardRequest) (*apipb.Name, error) {
	return nil, errNoPlacement
}

func (s *nodeService) ReportReplicas(context.Context, *forwardpb.ReportQuery) (*forwardpb.NodeReport, error) {
	return nil, errNoPlacement
}
