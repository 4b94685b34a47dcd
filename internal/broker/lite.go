package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/broker/spread"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

var (
	syncLiteCall        = onLeader(forwardpb.LeaderServer.SyncLite)
	checkLiteSyncCall   = onLeader(forwardpb.LeaderServer.CheckLiteSync)
	deleteLiteTopicCall = onLeader(forwardpb.LeaderServer.DeleteLiteTopic)
)

// liteCalls changes lite topics and their subscriptions.
type liteCalls struct{ router *router }

// SyncLite changes a client's subscriptions.
func (c liteCalls) SyncLite(ctx context.Context, request *apipb.SyncLiteRequest) (*apipb.Empty, error) {
	if err := checkSync(request); err != nil {
		return nil, err
	}
	request = known(request)
	slices.Sort(request.LiteTopics)
	request.LiteTopics = slices.Compact(request.LiteTopics)
	if err := checkLiteBinding(ctx, c.router, request.Topic, request.Group); err != nil {
		return nil, err
	}
	names := use{topic: request.Topic, group: request.Group, creates: true, lite: true}
	return onShards(ctx, c.router, names, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
		if len(shards) == 1 {
			return syncLiteCall.call(ctx, shards[0], request)
		}
		return &apipb.Empty{}, syncAmong(ctx, shards, request)
	})
}

// checkLiteBinding comes before a call that may have the catalog bind a group. Only the shards know
// whether the group reads plain messages, or has classic consumers.
func checkLiteBinding(ctx context.Context, r *router, topic, group string) error {
	if !r.split() {
		return nil
	} else if config, _ := r.catalog().Query().GroupConfig(group); config.GetLiteParent() != "" {
		return nil
	}
	_, err := onShards(ctx, r, use{topic: topic, group: group, creates: true}, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
		_, errs := onEach(shards, func(_ int, shard *dispatcher) (*forwardpb.LiteRoom, error) {
			return checkLiteSyncCall.call(ctx, shard, &apipb.SyncLiteRequest{Topic: topic, Group: group})
		})
		return nil, unsent(cmp.Or(errs...))
	})
	return err
}

// syncAmong gives each shard the subscriptions to its own lite topics. If one fails, the others may
// have changed. An add of nothing only binds, and any shard will do for that.
func syncAmong(ctx context.Context, shards []*dispatcher, request *apipb.SyncLiteRequest) error {
	syncs := spread.LiteSync(request, len(shards))
	sync := func(ctx context.Context, place int, shard *dispatcher) (*apipb.Empty, error) {
		if syncs[place] == nil {
			return nil, nil
		}
		return syncLiteCall.call(ctx, shard, syncs[place])
	}
	switch adds := request.Action == apipb.LiteAction_LITE_ACTION_ADD; {
	case adds && len(request.LiteTopics) == 0:
		_, errs := onResponsive(ctx, shards, electionTimeout, sync)
		return spread.Any(errs)
	case adds || request.Action == apipb.LiteAction_LITE_ACTION_REPLACE:
		if err := checkLiteQuota(ctx, shards, request, syncs); err != nil {
			return err
		}
	}
	done, errs := onEach(shards, func(place int, shard *dispatcher) (*apipb.Empty, error) { return sync(ctx, place, shard) })
	return spread.All(done, errs)
}

// checkLiteQuota applies a client's quota to all of its subscriptions, where a shard counts only its
// own. Those on a shard that is down do not count.
func checkLiteQuota(ctx context.Context, shards []*dispatcher, request *apipb.SyncLiteRequest, syncs []*apipb.SyncLiteRequest) error {
	rooms, errs := onResponsive(ctx, shards, electionTimeout, func(ctx context.Context, place int, shard *dispatcher) (*forwardpb.LiteRoom, error) {
		return checkLiteSyncCall.call(ctx, shard, &apipb.SyncLiteRequest{
			Topic: request.Topic, Group: request.Group, ClientId: request.ClientId, LiteTopics: syncs[place].GetLiteTopics(),
		})
	})
	if err := spread.Any(errs); err != nil {
		return unsent(err)
	}
	return spread.LiteQuota(request, rooms)
}

func checkSync(request *apipb.SyncLiteRequest) error {
	err := cmp.Or(limits.CheckOwnTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId))
	switch _, isAction := apipb.LiteAction_name[int32(request.Action)]; {
	case !isAction:
		return fault.New(apipb.Code_BAD_REQUEST, "lite action %d is unknown; add, remove or replace", request.Action)
	case request.ClientId == "":
		return fault.New(apipb.Code_BAD_REQUEST, "a lite subscription belongs to a client; give a client id")
	case len(request.LiteTopics) > limits.LiteQuota:
		return fault.New(apipb.Code_LITE_QUOTA_EXCEEDED, "the sync names %d lite topics, and no group allows over %d; name fewer", len(request.LiteTopics), limits.LiteQuota)
	case request.Start.GetPlace() != nil && len(request.LiteTopics) > limits.Batch:
		return fault.New(apipb.Code_REQUEST_TOO_LARGE, "the sync sets the offset of %d lite topics, and the limit is %d; split it", len(request.LiteTopics), limits.Batch)
	}
	for _, name := range request.LiteTopics {
		err = cmp.Or(err, limits.CheckLiteTopic(name))
	}
	return err
}

// DeleteLiteTopic drops a lite topic's messages and offsets.
func (c liteCalls) DeleteLiteTopic(ctx context.Context, name *apipb.LiteTopicName) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckTopic(name.Topic), limits.CheckLiteTopic(name.Name)); err != nil {
		return nil, err
	}
	return onShards(ctx, c.router, use{topic: name.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
		return deleteLiteTopicCall.call(ctx, shards[shardkey.Of(name.Name).Among(len(shards))], known(name))
	})
}
