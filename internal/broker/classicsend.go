package broker

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

var claimUnansweredCall = onLeader(forwardpb.LeaderServer.ClaimUnanswered)

var errNotTogether = fault.New(apipb.Code_BAD_REQUEST, "the sends belong on different shards; make them one by one")

// SendClassic is Send for messages that have each passed limits.CheckSend, with send ids. Gathered says that
// they are several sends, which are refused unless each belongs on the same shard. It also returns the shard
// that was tried, for Unanswered.
func (b *Broker) SendClassic(ctx context.Context, request *apipb.SendRequest, gathered bool) (_ *apipb.SendResponse, tried uint32, _ error) {
	response, err := onShards(ctx, b.router, use{topic: request.Topic, creates: true}, func(ctx context.Context, shards []*dispatcher) (*apipb.SendResponse, error) {
		parts, place := partsOf(b.router, request.Topic, shards), 0
		err := shards[0].checkBelowLevel3(ctx, func(level uint32) error { return limits.CheckSendLevel(request, level) })
		if err == nil && len(shards) > 1 {
			place, err = b.placeClassic(ctx, parts, request, gathered)
		}
		if err != nil {
			return nil, err
		}
		shard := shards[place]
		tried = shard.id
		response, err := b.strays.around(ctx, shards, place, request, func() (*apipb.SendResponse, error) {
			// The send may be the retry of one that this node has yet to report.
			return sendCall.callWith(ctx, shard, request, shard.unanswered.report)
		})
		for _, receipt := range response.GetReceipts() {
			if at := receipt.Placement; at != nil {
				at.Queue = parts.ID(place, at.Queue)
			}
		}
		return response, err
	})
	return response, tried, err
}

// placeClassic sends a retry after its unanswered try, whatever queue it names.
func (b *Broker) placeClassic(ctx context.Context, parts queueParts, request *apipb.SendRequest, gathered bool) (place int, err error) {
	together := true
	if gathered {
		place, together = parts.PlaceEach(request.Messages)
	} else if place, err = parts.PlaceSend(request); err != nil {
		return 0, err
	}
	earlier, isRetry := b.node.elsewhere(request, parts.shards[place].id)
	if !together || gathered && isRetry {
		return 0, errNotTogether
	}
	for at, shard := range parts.shards {
		if isRetry && shard.id == earlier && claimUnanswered(ctx, shard, request) {
			return at, nil
		}
	}
	return place, nil
}

// claimUnanswered does not wait long for a leader, since a new one knows of no earlier try.
func claimUnanswered(ctx context.Context, shard *dispatcher, request *apipb.SendRequest) bool {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	claim, _ := claimUnansweredCall.callWith(ctx, shard, &forwardpb.UnansweredSends{Sends: unansweredOf(request.Topic, request.Messages)}, shard.unanswered.report)
	return claim.GetGranted()
}

// Divert moves a classic send from its queue to the matching one on another shard that has a leader. It reports
// false, and changes nothing, if there is none, or if a key or a fifo topic ties the send to its shard.
func (b *Broker) Divert(topic string, messages []*apipb.Message) bool {
	r, queue := b.router, messages[0].Queue
	location, _ := r.catalog().Query().Locate(&forwardpb.Use{Topic: topic})
	config, _ := r.catalog().Query().TopicConfig(topic)
	if len(location.GetShards()) < 2 || queue == nil || config.GetType() == apipb.TopicType_TOPIC_TYPE_FIFO ||
		slices.ContainsFunc(messages, func(message *apipb.Message) bool { return shardkey.Key(message) != "" }) {
		return false
	}
	parts := partsOf(r, topic, r.dispatchersOf(location))
	place, local := parts.Find(*queue)
	for step, count := 0, len(parts.shards); step < count; step++ {
		// Each queue starts elsewhere, to share the load out.
		if at := (int(local) + step) % count; at != place%count && parts.shards[at].route.Load().known {
			for _, message := range messages {
				message.Queue = new(parts.ID(at, local))
			}
			return true
		}
	}
	return false
}

// PlaceOfClassic says which of its topic's shards a classic send is likely to go to, without waiting. Sends
// with different places need no order. It reports false unless this node knows the topic to have several.
func (b *Broker) PlaceOfClassic(topic string, messages []*apipb.Message) (place int, spread bool) {
	if !b.router.split() {
		return 0, false
	}
	location, _ := b.router.catalog().Query().Locate(&forwardpb.Use{Topic: topic})
	if len(location.GetShards()) < 2 {
		return 0, false
	}
	place, _ = layoutOf(b.router, topic, len(location.Shards)).PlaceSend(&apipb.SendRequest{Messages: messages}) // SendClassic refuses it.
	return place, true
}
