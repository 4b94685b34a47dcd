package broker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// keepPause spaces the keeper's rounds. It also lets a deletion's own call confirm it first.
	keepPause = 250 * time.Millisecond
	// sweepPause is the least time between two searches for claims that have no schedule.
	sweepPause = 10 * time.Second
	// roomsAge is how long the shards' rooms are remembered.
	roomsAge = time.Second
)

var (
	followCall      = onLeader(forwardpb.LeaderServer.Follow)
	listOrphansCall = onLeader(forwardpb.LeaderServer.ListOrphans)
)

// follow brings shards to the context's revision, and describes those that answer.
func (r *router) follow(ctx context.Context, shards []*dispatcher) []*forwardpb.Followed {
	followed, _ := onAnswering(ctx, shards, func(ctx context.Context, shard *dispatcher) (*forwardpb.Followed, error) {
		return followCall.call(ctx, shard, &apipb.Empty{})
	})
	return slices.DeleteFunc(followed, func(shard *forwardpb.Followed) bool { return shard == nil })
}

// confirm tells the catalog how far shards have followed it. What fails is left to the keeper.
func (r *router) confirm(ctx context.Context, followed []*forwardpb.Followed) {
	ctx, cancel := context.WithTimeout(ctx, min(answerTimeout, time.Until(deadline.Before(ctx, 0))/2))
	defer cancel()
	onEach(slices.Repeat([]*dispatcher{r.meta()}, len(followed)), func(at int, catalog *dispatcher) (*statepb.Result, error) {
		confirmed := &statepb.ConfirmShard{Shard: followed[at].Room.GetShard(), Revision: followed[at].Revision}
		return catalog.change(ctx, &statepb.Command{Kind: &statepb.Command_ConfirmShard{ConfirmShard: confirmed}})
	})
}

// catalogKeeper implements leader.Keeper.
type catalogKeeper struct {
	*router
	// mu covers survey, and the rooms in it.
	mu     sync.Mutex
	survey *roomSurvey
}

// roomSurvey is one round of questions to the shards.
type roomSurvey struct {
	shards int
	// rooms has the answers so far.
	rooms []*statepb.ShardRoom
	// expires is zero until done is closed.
	expires time.Time
	done    chan struct{}
}

func (k *catalogKeeper) Revision(ctx context.Context) (uint64, error) {
	all, err := locateCall.onMeta(ctx, k.router, &forwardpb.Use{})
	return all.GetRevision(), err
}

// Rooms has all who wait share one survey. A caller that is short of time gets the answers so far.
func (k *catalogKeeper) Rooms(ctx context.Context) []*statepb.ShardRoom {
	shards := k.everyShard()
	k.mu.Lock()
	survey := k.survey
	if survey == nil || survey.shards != len(shards) || !survey.expires.IsZero() && time.Now().After(survey.expires) {
		survey = &roomSurvey{shards: len(shards), done: make(chan struct{})}
		k.survey = survey
		go k.take(survey, shards)
	}
	k.mu.Unlock()
	select {
	case <-survey.done:
	case <-time.After(time.Until(deadline.Before(ctx, 0)) / 4):
	case <-ctx.Done():
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Clone(survey.rooms)
}

func (k *catalogKeeper) take(survey *roomSurvey, shards []*dispatcher) {
	onEach(shards, func(_ int, shard *dispatcher) (any, error) {
		followed := k.follow(k.ctx, []*dispatcher{shard})
		k.mu.Lock()
		defer k.mu.Unlock()
		survey.rooms = append(survey.rooms, collect(followed, (*forwardpb.Followed).GetRoom)...)
		return nil, nil
	})
	k.mu.Lock()
	defer k.mu.Unlock()
	survey.expires = time.Now().Add(roomsAge)
	close(survey.done)
}

// Keep finishes the deletions that shards have missed, takes back the names that a recovery has
// lost, and drops the claims of schedules that are gone.
func (k *catalogKeeper) Keep(ctx context.Context, adopted func()) {
	for !k.split() && ctx.Err() == nil {
		pause(ctx, retryPause)
	}
	var (
		searched      = map[uint32]bool{}
		sweptRevision uint64
		sweptAt       time.Time
	)
	for ctx.Err() == nil {
		changed := k.catalog().ShardingChanged()
		sharding := k.catalog().Sharding()
		done := len(sharding.GetLost()) == 0 || k.adopt(leader.WithRevision(ctx, sharding.Revision), searched)
		adopted()
		done = k.finishDeletions(ctx) && done
		if sharding.GetClaims() > 0 && sharding.Revision != sweptRevision {
			if done = false; time.Since(sweptAt) >= sweepPause {
				if sweptAt = time.Now(); k.sweepClaims(leader.WithRevision(ctx, sharding.Revision), sharding.Claims) {
					sweptRevision = sharding.Revision
				}
			}
		}
		if done {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
		pause(ctx, keepPause)
	}
}

// finishDeletions reports whether there were none.
func (k *catalogKeeper) finishDeletions(ctx context.Context) (none bool) {
	awaited, err := k.catalog().Plan().AwaitedShards()
	if len(awaited) > 0 {
		shards := k.dispatchersOf(&forwardpb.Location{Shards: slices.Collect(maps.Keys(awaited))})
		k.confirm(ctx, k.follow(leader.WithRevision(ctx, slices.Max(slices.Collect(maps.Values(awaited)))), shards))
	}
	return len(awaited) == 0 && err == nil
}

// adopt notes in searched the shards that have nothing more to give back, and reports whether that is all of them.
func (k *catalogKeeper) adopt(ctx context.Context, searched map[uint32]bool) (done bool) {
	shards := slices.DeleteFunc(k.everyShard(), func(shard *dispatcher) bool { return searched[shard.id] })
	_, errs := onAnswering(ctx, shards, func(ctx context.Context, shard *dispatcher) (*statepb.Result, error) {
		for {
			orphans, err := listOrphansCall.call(ctx, shard, &apipb.Empty{})
			if err != nil || len(orphans.Entries) == 0 {
				return nil, err
			}
			result, err := k.meta().change(ctx, &statepb.Command{Kind: &statepb.Command_Adopt{Adopt: orphans}})
			if err != nil {
				return nil, err
			}
			k.leaders.Logger.Info("took back topics and groups that the catalog had lost", "shard", shard.id, "count", result.Count)
			ctx = leader.WithRevision(ctx, result.Revision)
		}
	})
	done = true
	for i, shard := range shards {
		searched[shard.id], done = errs[i] == nil, done && errs[i] == nil
	}
	return done
}

// sweepClaims drops the claims that a deleted topic or a failed call has left, and reports whether it got through them all.
func (k *catalogKeeper) sweepClaims(ctx context.Context, claims uint64) (done bool) {
	shards, schedules := k.everyShard(), uint64(0)
	followed := k.follow(ctx, shards)
	for _, shard := range followed {
		schedules += shard.Schedules
	}
	if len(followed) < len(shards) || schedules == claims {
		return len(followed) == len(shards)
	}
	for after := ""; ; pause(ctx, retryPause) {
		page, err := k.catalog().Query().Claims(after, limits.Batch)
		if err != nil || len(page) == 0 {
			return err == nil
		}
		after = page[len(page)-1].Name
		for _, shard := range shards {
			own := slices.DeleteFunc(slices.Clone(page), func(claim *statepb.ScheduleClaim) bool { return claim.Shard != shard.id })
			if _, err := (scheduleClaims{k.router}).release(ctx, own...); err != nil {
				return false
			}
		}
	}
}
