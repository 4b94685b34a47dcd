package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	syncLiteCall        = onLeader(forwardpb.LeaderServer.SyncLite)
	deleteLiteTopicCall = onLeader(forwardpb.LeaderServer.DeleteLiteTopic)
)

// SyncLite changes a client's subscriptions.
func (b *Broker) SyncLite(ctx context.Context, request *apipb.SyncLiteRequest) (*apipb.Empty, error) {
	if err := checkSync(request); err != nil {
		return nil, err
	}
	request = known(request)
	slices.Sort(request.LiteTopics)
	request.LiteTopics = slices.Compact(request.LiteTopics)
	return syncLiteCall.call(ctx, b.router.shardOf(request.Topic), request)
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
func (b *Broker) DeleteLiteTopic(ctx context.Context, name *apipb.LiteTopicName) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckTopic(name.Topic), limits.CheckLiteTopic(name.Name)); err != nil {
		return nil, err
	}
	return deleteLiteTopicCall.call(ctx, b.router.shardOf(name.Topic), known(name))
}
