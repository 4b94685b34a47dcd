package client

import (
	"context"
	"iter"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// DeadLetters lists a group's dead letters, oldest first, and changes nothing. Each has the Topic
// that it came from, and the last Attempt that failed.
func (a Admin) DeadLetters(ctx context.Context, group string) iter.Seq2[*Delivery, error] {
	return paged(func(page string) ([]*apipb.Delivery, string, error) {
		return letters.List(ctx, a.api, group, page, 0)
	}, func(wire *apipb.Delivery) *Delivery {
		letter := deliveryOf(wire)
		if origin := wire.Origin; origin != nil {
			letter.Topic, letter.Attempt = origin.Topic, int(origin.Attempts)
		}
		return letter
	})
}

// RedriveAll moves a group's dead letters back to their topics, for this group alone, and returns how
// many it moved. One whose topic is gone stays.
func (a Admin) RedriveAll(ctx context.Context, group string) (int, error) {
	return sweep(ctx, a.api.RedriveDeadLetters, group, nil)
}

// Redrive is RedriveAll for the dead letters with up to 1,000 ids.
func (a Admin) Redrive(ctx context.Context, group string, ids ...string) (int, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	return sweep(ctx, a.api.RedriveDeadLetters, group, ids)
}

// PurgeAll deletes all of a group's dead letters, and returns their number.
func (a Admin) PurgeAll(ctx context.Context, group string) (int, error) {
	return sweep(ctx, a.api.PurgeDeadLetters, group, nil)
}

// Purge is PurgeAll for the dead letters with up to 1,000 ids.
func (a Admin) Purge(ctx context.Context, group string, ids ...string) (int, error) {
	if len(ids) == 0 {
		return 0, nil
	}
	return sweep(ctx, a.api.PurgeDeadLetters, group, ids)
}

type sweepCall func(context.Context, *apipb.DeadLetterSelection, ...grpc.CallOption) (*apipb.DeadLetterOutcome, error)

func sweep(ctx context.Context, call sweepCall, group string, ids []string) (taken int, _ error) {
	for request := (&apipb.DeadLetterSelection{Group: group, MessageIds: ids}); ; {
		outcome, err := call(ctx, request)
		if taken, request.Page = taken+len(outcome.GetTaken()), outcome.GetNextPage(); request.Page == "" {
			return taken, public(err)
		}
	}
}
