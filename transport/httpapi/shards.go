package httpapi

import (
	"net/http"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

type shardList struct {
	Shards   []views.Shard `json:"shards"`
	Replicas uint32        `json:"replicas" doc:"How many each shard should have."`
	Rate     uint64        `json:"rate" doc:"The bytes a second at which a node sends replicas that are moving."`
	Draining []string      `json:"draining" doc:"The nodes that leave once their replicas have moved."`
}

func newShardList(list *apipb.ShardList) shardList {
	return shardList{views.Each(list.Shards, views.NewShard), list.Replicas, list.MoveRate, append([]string{}, list.Draining...)}
}

type addShardRequest struct {
	IdempotencyKey string `header:"Idempotency-Key" doc:"Makes the call safe to repeat: a shard that was added with this key is returned. At most 64 bytes."`
}

type moveShardRequest struct {
	Shard uint32 `path:"shard" example:"1"`
	Body  struct {
		From string `json:"from" doc:"The node that gives its replica up."`
		To   string `json:"to" doc:"The node that gets one."`
		Rate size   `json:"rate,omitzero" doc:"From now on, the most that a node sends of moving replicas in a second."`
	}
}

type rebalanceRequest struct {
	Body struct {
		Replicas *uint32 `json:"replicas,omitzero" doc:"From now on, how many each shard has."`
		Rate     size    `json:"rate,omitzero" doc:"From now on, the most that a node sends of moving replicas in a second."`
	}
}

type rebalanced struct {
	Done   bool          `json:"done" doc:"Replicas and leaders are spread. Otherwise repeat the call."`
	Shards []views.Shard `json:"shards"`
}

type transferShardRequest struct {
	Shard uint32 `path:"shard" example:"1"`
	Body  struct {
		To narrowing `json:"to,omitzero" doc:"A node's name. The default is any other replica."`
	}
}

func shardRoutes(r *router) {
	add(r, route{id: "list-shards", pattern: "GET /v1/shards", summary: "Show each shard's leader, replicas and size. This works with no leader"},
		func(c *call, _ *struct{}) (shardList, error) {
			return viewed(newShardList)(c.admin.ListShards(c, &apipb.Empty{}))
		})
	add(r, route{
		id: "add-shard", pattern: "POST /v1/shards", summary: "Add a shard, and return once it serves", status: http.StatusCreated,
		description: "The first one splits the cluster for good.",
	}, func(c *call, in *addShardRequest) (views.Shard, error) {
		return viewed(views.NewShard)(c.admin.AddShard(c, &apipb.AddShardRequest{Token: in.IdempotencyKey}))
	})
	add(r, route{
		id: "move-shard", pattern: "POST /v1/shards/{shard}/move", summary: "Start to move one of a shard's replicas", status: http.StatusAccepted,
		description: "The move has ended once the shard is settled. The call is safe to repeat.",
	}, func(c *call, in *moveShardRequest) (views.Shard, error) {
		return viewed(views.NewShard)(c.admin.MoveShard(c, &apipb.MoveShardRequest{Shard: in.Shard, From: in.Body.From, To: in.Body.To, MoveRate: moveRate(in.Body.Rate)}))
	})
	add(r, route{id: "rebalance-shards", pattern: "POST /v1/shards/rebalance", summary: "Take the next step towards an even spread of replicas and leaders"},
		func(c *call, in *rebalanceRequest) (rebalanced, error) {
			reply, err := c.admin.RebalanceShards(c, &apipb.RebalanceRequest{Replicas: in.Body.Replicas, MoveRate: moveRate(in.Body.Rate)})
			return rebalanced{reply.GetDone(), views.Each(reply.GetList().GetShards(), views.NewShard)}, err
		})
	add(r, route{id: "transfer-shard", pattern: "POST /v1/shards/{shard}/transfer", summary: "Hand a shard's leadership to another of its nodes"},
		func(c *call, in *transferShardRequest) (leader, error) {
			reply, err := c.admin.TransferShard(c, &apipb.TransferShardRequest{Shard: in.Shard, To: in.Body.To.or("")})
			return leader{reply.GetName()}, err
		})
}

func moveRate(rate size) *uint64 {
	if rate.value == nil {
		return nil
	}
	return new(uint64(*rate.value))
}
