package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/paging"
)

// readAcross makes a read on the shards that have its names, and merges their answers by a function of package paging.
func readAcross[Request, Response message](
	ctx context.Context, r *router, names use, c leaderCall[Request, Response], request Request,
	merge func(Request, []uint32, paging.Call[Request, Response]) (Response, error),
) (none Response, _ error) {
	ctx, release, err := r.reserveMemory(ctx, c.options.Memory, request.SizeVT())
	if err != nil {
		return none, err
	}
	defer release()
	return onShards(ctx, r, names, func(ctx context.Context, shards []*dispatcher) (Response, error) {
		return merge(request, idsOf(shards), c.inTurn(ctx, r))
	})
}

// inTurn calls one shard after another. Each reply takes the place of the last in the call's
// reservation, so the page that is merged from the earlier ones is counted beside it.
func (c leaderCall[Request, Response]) inTurn(ctx context.Context, r *router) paging.Call[Request, Response] {
	var (
		last   func() int
		merged int
	)
	return func(shard uint32, request Request) (Response, error) {
		if call := memory.CallOf(ctx); last != nil && call != nil {
			merged = min(merged+last(), limits.ReplyBytes)
			call.Holding(merged)
		}
		response, err := c.call(ctx, r.shard(shard), request)
		last = response.SizeVT
		return response, err
	}
}

// atOnce is inTurn for calls that overlap. Each has a reservation of its own.
func (c leaderCall[Request, Response]) atOnce(ctx context.Context, r *router) paging.Call[Request, Response] {
	return func(shard uint32, request Request) (none Response, _ error) {
		call, err := r.memory.Begin(ctx, nil, request.SizeVT())
		defer call.End()
		if err != nil {
			return none, err
		}
		return c.call(call, r.shard(shard), request)
	}
}
