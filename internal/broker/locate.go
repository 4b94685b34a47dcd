package broker

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var locateCall = onLeader(forwardpb.LeaderServer.Locate)

var errSplitting = fault.New(apipb.Code_UNAVAILABLE, "the cluster has been split into shards, and this node has yet to open its catalog; try again, or try another node. "+
	"If most of the catalog's first nodes are lost for good, run `ferry cluster recover --shard catalog` on a survivor")

// use is the names that a call uses. With no topic, the call goes to every shard.
type use struct {
	topic, group string
	// creates says that the call makes what is missing, as far as auto-create allows.
	creates bool
	// lite, with creates, makes the group a lite group of the topic.
	lite bool
}

// rerouted runs a call again while leaders find that it was routed from before the split.
func rerouted[T any](ctx context.Context, r *router, run func() (T, error)) (T, error) {
	var end time.Time
	for {
		result, err := run()
		if fault.CodeOf(err) != apipb.Code_STALE_ROUTE {
			return result, err
		} else if end.IsZero() {
			end = deadline.Before(ctx, deadline.ReplyMargin)
		}
		if pause(ctx, retryPause); time.Now().After(end) || ctx.Err() != nil || r.ctx.Err() != nil {
			return result, errSplitting
		}
	}
}

// onMeta is call, on the group that has what belongs to the whole cluster.
func (c leaderCall[Request, Response]) onMeta(ctx context.Context, r *router, request Request) (Response, error) {
	return rerouted(ctx, r, func() (Response, error) { return c.call(ctx, r.meta(), request) })
}

// onShards gives run the shards that serve a call, which are never none, in the topic's order. It must
// pass its own context to them. Until the split that is shard 0, which looks the names up itself.
//
// run is repeated if it fails because a shard lacks a name, and the catalog's leader knows better
// than this node did. So it must be idempotent.
func onShards[T any](ctx context.Context, r *router, names use, run func(context.Context, []*dispatcher) (T, error)) (T, error) {
	return rerouted(ctx, r, func() (result T, err error) {
		if !r.split() {
			return run(ctx, []*dispatcher{r.shard(0)})
		}
		question := &forwardpb.Use{Topic: names.topic, Group: names.group, Creates: names.creates, Lite: names.lite}
		tried, err := r.locate(ctx, question)
		for err == nil {
			result, err = run(leader.WithRevision(ctx, tried.Revision), r.dispatchersOf(tried))
			if code := fault.CodeOf(err); code != apipb.Code_TOPIC_NOT_FOUND && code != apipb.Code_GROUP_NOT_FOUND {
				break
			}
			newer, newerErr := locateCall.call(ctx, r.meta(), question)
			if newerErr != nil {
				return result, unsent(newerErr)
			} else if newer.Revision <= tried.Revision && slices.Equal(newer.Shards, tried.Shards) {
				break
			}
			tried, err = newer, nil
		}
		return result, err
	})
}

// locate needs no leader for a topic that this node knows, so sends go on while the catalog has none.
func (r *router) locate(ctx context.Context, question *forwardpb.Use) (*forwardpb.Location, error) {
	local, err := r.catalog().Query().Locate(question)
	if err != nil || len(local.Shards) == 0 {
		location, err := locateCall.call(ctx, r.meta(), question)
		return location, unsent(err)
	}
	// A call to every shard would miss one that was added a moment ago.
	if question.Topic == "" && r.meta().route.Load().known {
		ctx, cancel := context.WithTimeout(ctx, shortTimeout)
		defer cancel()
		if location, err := locateCall.call(ctx, r.meta(), question); !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
			return location, err
		}
	}
	return local, nil
}

// unsent is for the error of a question that comes before a client's call: only the question is in doubt.
func unsent(err error) error {
	if fault.CodeOf(err) == apipb.Code_OUTCOME_UNKNOWN {
		return fault.New(apipb.Code_UNAVAILABLE, "%v", err)
	}
	return err
}

func (r *router) dispatchersOf(location *forwardpb.Location) []*dispatcher {
	shards := make([]*dispatcher, len(location.Shards))
	for i, id := range location.Shards {
		shards[i] = r.shard(id)
	}
	return shards
}

// onEach calls some shards at once, and returns their results and errors in the shards' order.
func onEach[T any](shards []*dispatcher, run func(at int, shard *dispatcher) (T, error)) ([]T, []error) {
	results, errs := make([]T, len(shards)), make([]error, len(shards))
	var calls sync.WaitGroup
	for i := 1; i < len(shards); i++ {
		calls.Go(func() { results[i], errs[i] = run(i, shards[i]) })
	}
	if len(shards) > 0 {
		results[0], errs[0] = run(0, shards[0])
	}
	calls.Wait()
	return results, errs
}
