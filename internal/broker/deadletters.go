package broker

import (
	"cmp"
	"context"
	"strings"

	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	listDeadLettersCall    = onLeader(forwardpb.LeaderServer.ListDeadLetters)
	redriveDeadLettersCall = onLeader(forwardpb.LeaderServer.RedriveDeadLetters)
	purgeDeadLettersCall   = onLeader(forwardpb.LeaderServer.PurgeDeadLetters)
	sweepDeadLettersCall   = onLeader(forwardpb.LeaderServer.SweepDeadLetters)
	searchDeadLettersCall  = onLeader(forwardpb.LeaderServer.SearchDeadLetters)
)

// ListDeadLetters returns a page of a group's dead letters.
func (b *Broker) ListDeadLetters(ctx context.Context, request *apipb.DeadLettersRequest) (*apipb.DeadLetterList, error) {
	if err := limits.CheckGroup(request.Group); err != nil {
		return nil, err
	}
	return listDeadLettersCall.onMeta(ctx, b.router, request)
}

// RedriveDeadLetters moves a page of dead letters back to their topics.
func (b *Broker) RedriveDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	if err := checkSelection(request); err != nil {
		return nil, err
	}
	return redriveDeadLettersCall.onMeta(ctx, b.router, request)
}

// PurgeDeadLetters deletes a page of dead letters.
func (b *Broker) PurgeDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	if err := checkSelection(request); err != nil {
		return nil, err
	}
	return purgeDeadLettersCall.onMeta(ctx, b.router, request)
}

// SweepDeadLetters redrives or deletes a page of the dead letters that match a filter.
func (b *Broker) SweepDeadLetters(ctx context.Context, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
	if err := cmp.Or(limits.CheckGroup(request.Group), letters.CheckSweep(request.Filter)); err != nil {
		return nil, err
	}
	return sweepDeadLettersCall.onMeta(ctx, b.router, request)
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
	return searchDeadLettersCall.onMeta(ctx, b.router, request)
}

func checkSelection(request *apipb.DeadLetterSelection) error {
	return cmp.Or(limits.CheckGroup(request.Group), letters.Check(&apipb.DeadLetterFilter{MessageIds: request.MessageIds}))
}
