package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/internal/shardkey"
)

var (
	findClaimCall     = onLeader(forwardpb.LeaderServer.FindClaim)
	createClaimedCall = onLeader(forwardpb.LeaderServer.CreateClaimedSchedule)
)

// scheduleClaims finds and places the schedules of a split cluster, by the catalog's claims on their names.
type scheduleClaims struct{ *router }

// onSchedule runs a call on the shard that has a schedule. It needs no leader of the catalog if this node knows that shard.
func onSchedule[T any](ctx context.Context, r *router, name string, run func(*dispatcher) (T, error)) (T, error) {
	return rerouted(ctx, r, func() (result T, err error) {
		if !r.split() {
			return run(r.shard(0))
		}
		var tried *dispatcher
		if claim, _ := r.catalog().Query().Claim(name); claim.GetGeneration() != 0 {
			tried = r.shard(claim.Shard)
			if result, err = run(tried); fault.CodeOf(err) != apipb.Code_NOT_FOUND {
				return result, err
			}
		}
		shard, err := scheduleClaims{r}.holder(ctx, name)
		if err != nil || shard == nil || shard == tried {
			return result, cmp.Or(err, refusal.ScheduleNotFound(name))
		}
		return run(shard)
	})
}

// holder returns the only shard that may have a schedule, or nil.
func (c scheduleClaims) holder(ctx context.Context, name string) (*dispatcher, error) {
	if shard := c.unclaimedHolder(ctx, name); shard != nil {
		return shard, nil
	}
	claim, err := findClaimCall.call(ctx, c.meta(), &apipb.Name{Name: name})
	if err != nil || claim.Generation == 0 {
		return nil, unsent(err)
	}
	return c.shard(claim.Shard), nil
}

// unclaimedHolder asks every shard for a schedule, once a restore or a recovery may have lost its claim.
func (c scheduleClaims) unclaimedHolder(ctx context.Context, name string) *dispatcher {
	if len(c.catalog().Sharding().GetLost()) == 0 {
		return nil
	}
	shards := c.everyShard()
	_, errs := onAnswering(ctx, shards, func(ctx context.Context, shard *dispatcher) (*apipb.Schedule, error) {
		return describeScheduleCall.call(ctx, shard, &apipb.ScheduleName{Name: name})
	})
	if at := slices.Index(errs, nil); at >= 0 {
		return shards[at]
	}
	return nil
}

// create puts a schedule where a send of its message would go, so that the two keep their order.
func (c scheduleClaims) create(ctx context.Context, request *apipb.ScheduleRequest) (*apipb.Schedule, error) {
	// A schedule that is refused must make no topic.
	reply, err := dryRunCall.call(ctx, c.meta(), &forwardpb.DryRunCommands{Others: map[uint32]*apipb.Change{0: {Kind: &apipb.Change_CreateSchedule{CreateSchedule: request}}}})
	if err := cmp.Or(unsent(err), fault.Decode(reply.GetRefusals()[0])); err != nil {
		return nil, err
	} else if c.unclaimedHolder(ctx, request.Name) != nil {
		return nil, refusal.ScheduleExists(request.Name)
	}
	config := request.Config
	return onShards(ctx, c.router, use{topic: config.GetTopic(), creates: true}, func(ctx context.Context, shards []*dispatcher) (*apipb.Schedule, error) {
		shard := shards[shardkey.Of(cmp.Or(config.GetMessageGroup(), config.GetLiteTopic(), request.Name)).Among(len(shards))]
		generation, err := c.claim(ctx, request.Name, shard.id)
		if err != nil {
			return nil, unsent(err)
		}
		return createClaimedCall.call(ctx, shard, &forwardpb.ClaimedSchedule{Request: request, Generation: generation})
	})
}

// claim takes a name for a shard, from another one if that has no such schedule.
func (c scheduleClaims) claim(ctx context.Context, name string, shard uint32) (generation uint64, _ error) {
	for {
		result, err := c.meta().change(ctx, &statepb.Command{Kind: &statepb.Command_ClaimSchedule{ClaimSchedule: &statepb.ScheduleClaim{Name: name, Shard: shard}}})
		if err != nil {
			return 0, err
		} else if len(result.Claims) == 0 { // The answer to a retry, after the claim was dropped.
			continue
		}
		held := result.Claims[0]
		if held.Shard == shard {
			return held.Generation, nil
		}
		if released, err := c.release(ctx, held); err != nil || released == 0 {
			return 0, cmp.Or(err, refusal.ScheduleExists(name))
		}
	}
}

// release drops those of one shard's claims that have no schedule, and counts them.
func (c scheduleClaims) release(ctx context.Context, claims ...*statepb.ScheduleClaim) (released int, _ error) {
	if len(claims) == 0 {
		return 0, nil
	}
	void, err := c.shard(claims[0].Shard).change(ctx, &statepb.Command{Kind: &statepb.Command_VoidClaims{VoidClaims: &statepb.ScheduleClaims{Claims: claims}}})
	if err != nil || len(void.Claims) == 0 {
		return 0, err
	}
	_, err = c.meta().change(ctx, &statepb.Command{Kind: &statepb.Command_DropClaims{DropClaims: &statepb.ScheduleClaims{Claims: void.Claims}}})
	return len(void.Claims), err
}

// tidy drops a deleted schedule's claim. If it cannot, the name's next use or the keeper does.
func (c scheduleClaims) tidy(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, 2*shortTimeout)
	defer cancel()
	if claim, err := findClaimCall.call(ctx, c.meta(), &apipb.Name{Name: name}); err == nil && claim.Generation != 0 {
		_, _ = c.release(ctx, claim)
	}
}
