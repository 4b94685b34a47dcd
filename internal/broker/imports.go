package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/broker/letterimport"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

var (
	importCall         = onLeader(forwardpb.LeaderServer.Import)
	describeImportCall = onLeader(forwardpb.LeaderServer.DescribeImport)
)

// Import stores a stretch of another broker's queue, unless it is stored already.
func (b *Broker) Import(ctx context.Context, request *apipb.ImportRequest) (*apipb.ImportResponse, error) {
	if err := limits.CheckImport(request); err != nil {
		return nil, err
	}
	r := b.router
	return onShards(ctx, r, use{topic: request.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.ImportResponse, error) {
		if err := checkImportable(request.Topic, shards); err != nil {
			return nil, err
		}
		if r.split() {
			// The groups that the request names, and the topics of its letters, may have just been made.
			newest, err := r.locate(ctx, &forwardpb.Use{})
			if err != nil {
				return nil, err
			}
			if ctx = leader.WithRevision(ctx, max(leader.RevisionOf(ctx), newest.Revision)); strings.HasPrefix(request.Topic, limits.DeadLetterPrefix) {
				return importLetters(ctx, r, r.dispatchersOf(newest), request)
			}
		}
		return importCall.call(ctx, shards[0], request)
	})
}

// checkImportable refuses a topic that cannot keep its source's queues, whose number decides where a producer's keys go.
func checkImportable(topic string, shards []*dispatcher) error {
	if len(shards) > 1 && !strings.HasPrefix(topic, limits.DeadLetterPrefix) {
		return fault.New(apipb.Code_FAILED_PRECONDITION,
			"topic %q has %d shards, and an import keeps the source's queues and their order only in a topic of one; delete it and let the import create it, or name the other topics with --topic",
			topic, len(shards))
	}
	return nil
}

// importLetters puts each dead letter on a shard of its origin topic, and on the first if there is none.
func importLetters(ctx context.Context, r *router, shards []*dispatcher, request *apipb.ImportRequest) (*apipb.ImportResponse, error) {
	places, origins := make([]int, len(request.Items)), map[string][]uint32{"": nil}
	for i, item := range request.Items {
		homes, asked := origins[item.OriginTopic]
		if !asked {
			location, err := r.locate(ctx, &forwardpb.Use{Topic: item.OriginTopic})
			if err != nil && fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND {
				return nil, err
			}
			homes = location.GetShards()
			origins[item.OriginTopic] = homes
		}
		if len(homes) > 0 && item.Message != nil {
			home := homes[shardkey.OfMessage(item.Message).Among(len(homes))]
			if places[i] = slices.IndexFunc(shards, func(shard *dispatcher) bool { return shard.id == home }); places[i] < 0 {
				return nil, fault.New(apipb.Code_UNAVAILABLE, "topic %q is on a shard that was added a moment ago; try again", item.OriginTopic)
			}
		}
	}
	parts := make([]letterimport.Part, len(shards))
	for i, shard := range shards {
		parts[i] = func(own *apipb.ImportRequest) (*apipb.ImportResponse, error) { return importCall.call(ctx, shard, own) }
	}
	return letterimport.Import(parts, request, places)
}

// DescribeImport returns how far imports into a topic have come.
func (b *Broker) DescribeImport(ctx context.Context, request *apipb.ImportStatusRequest) (*apipb.ImportStatus, error) {
	if err := limits.CheckTopic(request.Topic); err != nil {
		return nil, err
	}
	return onShards(ctx, b.router, use{topic: request.Topic}, func(ctx context.Context, shards []*dispatcher) (*apipb.ImportStatus, error) {
		if err := checkImportable(request.Topic, shards); err != nil {
			return nil, err
		}
		pages, errs := onEach(shards, func(_ int, shard *dispatcher) (*apipb.ImportStatus, error) {
			return describeImportCall.call(ctx, shard, request)
		})
		if len(shards) == 1 {
			return pages[0], errs[0]
		}
		if slices.Contains(errs, nil) { // A shard has no part of the queue until its first letter.
			errs = slices.DeleteFunc(errs, func(err error) bool { return fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND })
		}
		if err := cmp.Or(errs...); err != nil {
			return nil, err
		}
		return letterimport.Status(pages), nil
	})
}
