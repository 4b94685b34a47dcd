package rocketmq

import (
	"context"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

var liteActions = map[rmqpb.LiteSubscriptionAction]apipb.LiteAction{
	rmqpb.LiteSubscriptionAction_PARTIAL_ADD:     apipb.LiteAction_LITE_ACTION_ADD,
	rmqpb.LiteSubscriptionAction_PARTIAL_REMOVE:  apipb.LiteAction_LITE_ACTION_REMOVE,
	rmqpb.LiteSubscriptionAction_COMPLETE_ADD:    apipb.LiteAction_LITE_ACTION_REPLACE,
	rmqpb.LiteSubscriptionAction_COMPLETE_REMOVE: apipb.LiteAction_LITE_ACTION_REMOVE_ALL,
}

func isLite(clientType rmqpb.ClientType) bool {
	return clientType == rmqpb.ClientType_LITE_PUSH_CONSUMER || clientType == rmqpb.ClientType_LITE_SIMPLE_CONSUMER
}

// SyncLiteSubscription ignores the request's version, which no client sets.
func (h *handler) SyncLiteSubscription(ctx context.Context, request *rmqpb.SyncLiteSubscriptionRequest) (*rmqpb.SyncLiteSubscriptionResponse, error) {
	defer h.noteSync(ctx)
	return &rmqpb.SyncLiteSubscriptionResponse{Status: h.status(h.syncLite(ctx, request))}, nil
}

func (h *handler) syncLite(ctx context.Context, request *rmqpb.SyncLiteSubscriptionRequest) error {
	from, err := h.auth.toConsume(ctx, request, request.Topic, request.Group)
	if err != nil {
		return err
	}
	id, err := requireClientID(ctx)
	if err != nil {
		return err
	}
	action, known := liteActions[request.Action]
	if !known {
		return refuse(rmqpb.Code_BAD_REQUEST, "action %d is unknown; use PARTIAL_ADD, PARTIAL_REMOVE, COMPLETE_ADD or COMPLETE_REMOVE", request.Action)
	}
	change := &apipb.SyncLiteRequest{
		Topic:      from.topic,
		Group:      from.group,
		ClientId:   id,
		Action:     action,
		LiteTopics: request.LiteTopicSet,
	}
	if action != apipb.LiteAction_LITE_ACTION_ADD {
		// Drop invalid names, which no lite topic can have, so that one bad name does not
		// fail the client's whole list.
		change.LiteTopics = slices.DeleteFunc(change.LiteTopics, func(name string) bool { return limits.CheckLiteTopic(name) != nil })
		_, err = h.broker.SyncLite(ctx, change)
		return err
	}
	// Only an add has a start position. A full sync comes every 30 s, and must not reset
	// the group's offset each time.
	if change.Start, err = liteStart(request.OffsetOption); err != nil {
		return err
	}
	change.LiteTopics = addedNames(ctx, request.LiteTopicSet)
	return h.addLite(ctx, change)
}

// addLite splits an add with a start position into commands of at most limits.Batch lite topics.
func (h *handler) addLite(ctx context.Context, add *apipb.SyncLiteRequest) error {
	if add.Start == nil || len(add.LiteTopics) <= limits.Batch {
		_, err := h.broker.SyncLite(ctx, add)
		return err
	}
	names := add.LiteTopics
	add.LiteTopics = nil
	for part := range slices.Chunk(names, limits.Batch) {
		change := add.CloneVT()
		change.LiteTopics = part
		if _, err := h.broker.SyncLite(ctx, change); err != nil {
			return err
		}
	}
	return nil
}

// addedNames works around the Python client 5.1.2, which subscribes to one name at a time
// but sends each character as a separate name. Those single characters may be other
// clients' lite topics.
func addedNames(ctx context.Context, names []string) []string {
	isWhole := func(name string) bool { return utf8.RuneCountInString(name) != 1 }
	if len(names) < 2 || !libraryOf(ctx).SplitsLiteTopic || slices.ContainsFunc(names, isWhole) {
		return names
	}
	return []string{strings.Join(names, "")}
}

// liteStart returns nil for a subscription that resumes.
func liteStart(option *rmqpb.OffsetOption) (*apipb.LiteStart, error) {
	// At most one of the three is set. A negative value is no position, so resume, which
	// skips nothing.
	if min(option.GetOffset(), option.GetTailN(), option.GetTimestamp()) < 0 {
		return nil, nil
	}
	switch place := option.GetOffsetType().(type) {
	case *rmqpb.OffsetOption_Offset:
		return &apipb.LiteStart{Place: &apipb.LiteStart_Offset{Offset: uint64(place.Offset)}}, nil
	case *rmqpb.OffsetOption_TailN:
		return &apipb.LiteStart{Place: &apipb.LiteStart_Tail{Tail: uint64(place.TailN)}}, nil
	case *rmqpb.OffsetOption_Timestamp:
		return &apipb.LiteStart{Place: &apipb.LiteStart_TimeMs{TimeMs: place.Timestamp}}, nil
	}
	switch option.GetPolicy() {
	case rmqpb.OffsetOption_LAST:
		return nil, nil
	case rmqpb.OffsetOption_MIN:
		return &apipb.LiteStart{Place: &apipb.LiteStart_Offset{}}, nil
	case rmqpb.OffsetOption_MAX:
		return &apipb.LiteStart{Place: &apipb.LiteStart_Tail{}}, nil
	default:
		return nil, refuse(rmqpb.Code_ILLEGAL_OFFSET, "offset policy %d is unknown; use LAST, MIN or MAX", option.GetPolicy())
	}
}

// bindLite binds a lite consumer's group to its parent topic before the first poll. An
// unbound group would receive every lite topic's messages.
func (h *handler) bindLite(ctx context.Context, subscription *rmqpb.Subscription) error {
	entries := subscription.Subscriptions
	if len(entries) == 0 {
		return nil // The consumer has nothing to poll.
	}
	if len(entries) > 1 {
		return refuse(rmqpb.Code_BAD_REQUEST, "the lite consumer subscribes to %d topics, limit 1; use a consumer and a group for each", len(entries))
	}
	from, err := h.auth.toConsume(ctx, subscription, entries[0].GetTopic(), subscription.Group)
	if err != nil {
		return err
	}
	id, err := requireClientID(ctx)
	if err != nil {
		return err
	}
	_, err = retryTransient(ctx, h.broker.SyncLite, &apipb.SyncLiteRequest{
		Topic:    from.topic,
		Group:    from.group,
		ClientId: id,
		Action:   apipb.LiteAction_LITE_ACTION_ADD,
	})
	return err
}
