package broker

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/broker/spread"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// onHandle runs a call on the shard that made a handle. It needs no name, since a handle has the ids.
func onHandle[T any](ctx context.Context, r *router, text string, run func(*dispatcher) (T, error)) (T, error) {
	return onHandles(ctx, r, []string{text}, func(parts []spread.Part) (T, error) { return run(r.shard(parts[0].Shard)) })
}

// onHandles gives run the handles of each shard. Until the split there is one part, with no At.
func onHandles[T any](ctx context.Context, r *router, handles []string, run func([]spread.Part) (T, error)) (T, error) {
	return rerouted(ctx, r, func() (none T, _ error) {
		if !r.split() {
			return run([]spread.Part{{Handles: handles}})
		}
		makers, err := r.makersOf(ctx, handles)
		if err != nil {
			return none, err
		}
		return run(spread.Handles(handles, makers))
	})
}

// makersOf lists the shards that can have made some handles.
func (r *router) makersOf(ctx context.Context, handles []string) ([]uint32, error) {
	shards := idsOf(r.everyShard())
	if !slices.ContainsFunc(handles, func(text string) bool { return !slices.Contains(shards, handle.Shard(text)) }) {
		return shards, nil
	}
	// The handle is forged, or from a shard that was added a moment ago.
	location, err := r.locate(ctx, &forwardpb.Use{})
	return location.GetShards(), err
}

// onParts is onEach for the shards that have a part.
func onParts[T any](r *router, parts []spread.Part, run func(shard *dispatcher, handles []string) (T, error)) ([]T, []error) {
	shards := make([]*dispatcher, len(parts))
	for i, part := range parts {
		shards[i] = r.shard(part.Shard)
	}
	return onEach(shards, func(at int, shard *dispatcher) (T, error) { return run(shard, parts[at].Handles) })
}

func idsOf(shards []*dispatcher) []uint32 {
	ids := make([]uint32, len(shards))
	for i, shard := range shards {
		ids[i] = shard.id
	}
	return ids
}

// shownIDs is idsOf for a client, which is told of no shard until the split.
func shownIDs(shards []*dispatcher) []uint32 {
	if !shards[0].split() {
		return nil
	}
	return idsOf(shards)
}
