package leader

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// maxEvictionBatches bounds the syncs whose eviction notices are in flight. A dropped
// notice is sent again at its client's next full sync.
const maxEvictionBatches = 1024

// SyncLite changes a client's subscriptions. A sync that changes nothing proposes nothing.
func (l *Leader) SyncLite(ctx context.Context, request *apipb.SyncLiteRequest) (*apipb.Empty, error) {
	_, done := l.sessions.beginCall(request.Group, request.ClientId)
	defer done()
	l.sessions.withProfile(request.Group, request.ClientId, func(p *profile) { p.lite = true })
	evictions, unchanged, err := l.fsm.Plan().UnchangedSync(request, l.shard.Now())
	if err == nil && !unchanged {
		var result *statepb.Result
		result, err = l.proposeUntilFinished(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_SyncLite{SyncLite: request}})
		evictions = result.GetEvictions()
	}
	if err == nil && len(evictions) > 0 {
		l.evictions.notify(strings.Clone(request.Group), evictions)
	}
	return &apipb.Empty{}, err
}

// CheckLiteSync changes nothing. It is for what a sync must know of all of its topic's shards.
func (l *Leader) CheckLiteSync(_ context.Context, request *apipb.SyncLiteRequest) (*forwardpb.LiteRoom, error) {
	return l.fsm.Plan().CheckLiteSync(request)
}

// DeleteLiteTopic drops a lite topic's messages and offsets.
func (l *Leader) DeleteLiteTopic(ctx context.Context, name *apipb.LiteTopicName) (*apipb.Empty, error) {
	_, err := l.proposeUntilFinished(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_DeleteLiteTopic{DeleteLiteTopic: name}})
	return &apipb.Empty{}, err
}

// ListLiteTopics returns a page of a parent's lite topics.
func (l *Leader) ListLiteTopics(_ context.Context, request *apipb.LiteTopicsRequest) (*apipb.LiteTopicList, error) {
	caller, err := callerOf(l.term, request.User)
	if err != nil {
		return nil, err
	}
	return l.fsm.Query().LiteTopics(request, caller.SeesGroup)
}

// SearchLiteTopics is ListLiteTopics.
func (l *Leader) SearchLiteTopics(ctx context.Context, request *apipb.LiteTopicsRequest) (*apipb.LiteTopicList, error) {
	return l.ListLiteTopics(ctx, request)
}

// evictionNotifier tells clients that they have lost an exclusive lite topic.
type evictionNotifier struct {
	*term
	batches atomic.Int32
}

// notify reaches each evicted client through whichever node has its stream. It does not
// wait, since an evicted client is leased nothing whether or not it has been told.
func (e *evictionNotifier) notify(group string, evictions []*apipb.Eviction) {
	if e.batches.Add(1) > maxEvictionBatches {
		e.batches.Add(-1)
		return
	}
	go func() {
		defer e.batches.Add(-1)
		e.onEveryNode(func(node *apipb.Member) {
			absent := make(map[string]bool)
			for _, eviction := range evictions {
				if absent[eviction.ClientId] {
					continue
				}
				outcome := e.nodes.Notify(e.active, node, &apipb.Notice{ClientId: eviction.ClientId, Group: group, LiteTopic: eviction.LiteTopic})
				if outcome == nil {
					return
				}
				absent[eviction.ClientId] = !outcome.Sent
			}
		})
	}()
}
