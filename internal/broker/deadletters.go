package broker

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/paging"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	listDeadLettersCall    = onLeader(forwardpb.LeaderServer.ListDeadLetters)
	redriveDeadLettersCall = onLeader(forwardpb.LeaderServer.RedriveDeadLetters)
	purgeDeadLettersCall   = onLeader(forwardpb.LeaderServer.PurgeDeadLetters)
	sweepDeadLettersCall   = onLeader(forwardpb.LeaderServer.SweepDeadLetters)
	planSweepCall          = onLeader(forwardpb.LeaderServer.PlanSweep)
	listRedrivenCall       = onLeader(forwardpb.LeaderServer.ListRedriven)
	searchDeadLettersCall  = onLeader(forwardpb.LeaderServer.SearchDeadLetters)
)

// ListDeadLetters returns a page of a group's dead letters.
func (b *Broker) ListDeadLetters(ctx context.Context, request *apipb.DeadLettersRequest) (*apipb.DeadLetterList, error) {
	if err := limits.CheckGroup(request.Group); err != nil {
		return nil, err
	}
	ctx, release, err := b.router.reserveMemory(ctx, forwardpb.Memory_MEMORY_MESSAGES, request.SizeVT())
	if err != nil {
		return nil, err
	}
	defer release()
	return onShards(ctx, b.router, use{group: request.Group}, func(ctx context.Context, shards []*dispatcher) (*apipb.DeadLetterList, error) {
		if len(shards) == 1 && request.Page == "" {
			return listDeadLettersCall.call(ctx, shards[0], request)
		}
		return paging.ListLetters(request, idsOf(shards), searchDeadLettersCall.inTurn(ctx, b.router))
	})
}

// RedriveDeadLetters moves a page of dead letters back to their topics.
func (b *Broker) RedriveDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	return sweepSelection(ctx, b.router, redriveDeadLettersCall, request, false)
}

// PurgeDeadLetters deletes a page of dead letters.
func (b *Broker) PurgeDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	return sweepSelection(ctx, b.router, purgeDeadLettersCall, request, true)
}

// SweepDeadLetters redrives or deletes a page of the dead letters that match a filter.
func (b *Broker) SweepDeadLetters(ctx context.Context, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
	if err := cmp.Or(limits.CheckGroup(request.Group), letters.CheckSweep(request.Filter)); err != nil {
		return nil, err
	}
	return onShards(ctx, b.router, use{group: request.Group}, func(ctx context.Context, shards []*dispatcher) (*apipb.DeadLetterOutcome, error) {
		return sweepShards(ctx, b.router, shards, request)
	})
}

// SearchDeadLetters lists or counts a page of the dead letters that match a filter.
func (b *Broker) SearchDeadLetters(ctx context.Context, request *apipb.DeadLetterSearch) (*apipb.DeadLetterMatches, error) {
	if err := cmp.Or(limits.CheckGroup(request.Group), letters.Check(request.Filter)); err != nil {
		return nil, err
	}
	// A pasted id may have space around it. A sweep takes ids exactly, and reports such a one as missing.
	for _, id := range request.Filter.GetMessageIds() {
		if trimmed := strings.TrimSpace(id); trimmed != id {
			request.Filter.MessageIds = append(request.Filter.MessageIds, trimmed)
		}
	}
	return readAcross(ctx, b.router, use{group: request.Group}, searchDeadLettersCall, request, paging.SearchLetters)
}

// sweepSelection keeps to the selection's own call on a single shard, whose leader may know no other.
func sweepSelection(
	ctx context.Context, r *router, own leaderCall[*apipb.DeadLetterSelection, *apipb.DeadLetterOutcome], request *apipb.DeadLetterSelection, purge bool,
) (*apipb.DeadLetterOutcome, error) {
	sweep := letters.SweepOf(request, purge)
	if err := cmp.Or(limits.CheckGroup(request.Group), letters.Check(sweep.Filter)); err != nil {
		return nil, err
	}
	return onShards(ctx, r, use{group: request.Group}, func(ctx context.Context, shards []*dispatcher) (*apipb.DeadLetterOutcome, error) {
		if len(shards) == 1 {
			return own.call(ctx, shards[0], request)
		}
		return sweepShards(ctx, r, shards, sweep)
	})
}

func sweepShards(ctx context.Context, r *router, shards []*dispatcher, sweep *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
	sweeper := paging.Sweeper{Plan: planSweepCall.atOnce(ctx, r), Take: sweepDeadLettersCall.atOnce(ctx, r), Redriven: listRedrivenCall.atOnce(ctx, r)}
	if len(shards) == 1 { // Its reservation then counts against the caller's connection.
		sweeper.Take = sweepDeadLettersCall.inTurn(ctx, r)
	}
	return sweeper.Sweep(sweep, idsOf(shards))
}
