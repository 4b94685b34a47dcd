package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// noticeBatches bounds the syncs whose eviction notices are on their way. A notice
// that is dropped is sent again at its client's next full sync.
const noticeBatches = 1024

var (
	syncLiteMethod   = define("sync-lite", (*tenure).syncLite)
	deleteLiteMethod = define("delete-lite-topic", func(t *tenure, ctx context.Context, id []byte, name *apipb.LiteTopicName) (*apipb.Empty, error) {
		_, err := t.finish(ctx, &statepb.Command{RequestId: id, Kind: &statepb.Command_DeleteLiteTopic{DeleteLiteTopic: name}})
		return &apipb.Empty{}, err
	})
	liteTopicsMethod = defineRead("lite-topics", func(t *tenure, request *apipb.LiteTopicsRequest) (*apipb.LiteTopicList, error) {
		return t.fsm.LiteTopics(request)
	})
)

// finish repeats a command that does a bounded part of its work each time.
func (t *tenure) finish(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	for {
		if result, err := t.cluster.Propose(ctx, command); err != nil || !result.Unfinished {
			return result, err
		}
	}
}

// SyncLite changes a client's subscriptions.
func (b *Broker) SyncLite(ctx context.Context, request *apipb.SyncLiteRequest) (*apipb.Empty, error) {
	if err := checkSync(request); err != nil {
		return nil, err
	}
	request = known(request)
	slices.Sort(request.LiteTopics)
	request.LiteTopics = slices.Compact(request.LiteTopics)
	return syncLiteMethod.call(ctx, b, request)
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

func (t *tenure) syncLite(ctx context.Context, id []byte, request *apipb.SyncLiteRequest) (*apipb.Empty, error) {
	_, done := t.clients.attend(request.Group, request.ClientId)
	defer done()
	t.clients.note(request.Group, request.ClientId, func(h *habits) { h.lite = true })
	evictions, unchanged, err := t.fsm.UnchangedSync(request, t.cluster.Now())
	if err == nil && !unchanged {
		var result *statepb.Result
		result, err = t.finish(ctx, &statepb.Command{RequestId: id, Kind: &statepb.Command_SyncLite{SyncLite: request}})
		evictions = result.GetEvictions()
	}
	if err == nil && len(evictions) > 0 {
		t.announce(strings.Clone(request.Group), evictions)
	}
	return &apipb.Empty{}, err
}

// announce tells evicted clients, through whichever node has their stream. It
// does not wait, since nothing depends on it: they are handed nothing anyway.
func (t *tenure) announce(group string, evictions []*apipb.Eviction) {
	if t.announcing.Add(1) > noticeBatches {
		t.announcing.Add(-1)
		return
	}
	go func() {
		defer t.announcing.Add(-1)
		t.onEveryNode(func(node *apipb.Member) {
			absent := make(map[string]bool)
			for _, eviction := range evictions {
				if absent[eviction.ClientId] {
					continue
				}
				outcome := notifyMethod(t.active, t.Broker, node, &apipb.Notice{ClientId: eviction.ClientId, Group: group, LiteTopic: eviction.LiteTopic})
				if outcome == nil {
					return
				}
				absent[eviction.ClientId] = !outcome.Sent
			}
		})
	}()
}

// ListLiteTopics returns a page of a parent's lite topics.
func (b *Broker) ListLiteTopics(ctx context.Context, request *apipb.LiteTopicsRequest) (*apipb.LiteTopicList, error) {
	if request.Page != "" && limits.CheckLiteTopic(request.Page) != nil {
		return nil, fault.BadPage(request.Page, "a list of lite topics")
	}
	if err := limits.CheckTopic(request.Topic); err != nil {
		return nil, err
	}
	return liteTopicsMethod.call(ctx, b, request)
}

// DeleteLiteTopic drops a lite topic's messages and offsets.
func (b *Broker) DeleteLiteTopic(ctx context.Context, name *apipb.LiteTopicName) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckTopic(name.Topic), limits.CheckLiteTopic(name.Name)); err != nil {
		return nil, err
	}
	return deleteLiteMethod.call(ctx, b, known(name))
}
