package letters

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Sweep redrives or purges one page. For all letters or for some ids, it makes the calls that every
// release knows, so that those work during a rolling upgrade.
func Sweep(ctx context.Context, admin apipb.AdminClient, sweep *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
	if !HasOnlyIDs(sweep.Filter) {
		return admin.SweepDeadLetters(ctx, sweep)
	}
	selection := &apipb.DeadLetterSelection{Group: sweep.Group, Page: sweep.Page, Limit: sweep.Limit, MessageIds: sweep.Filter.GetMessageIds()}
	if sweep.Purge {
		return admin.PurgeDeadLetters(ctx, selection)
	}
	return admin.RedriveDeadLetters(ctx, selection)
}

// SweepOf is the sweep that a selection stands for.
func SweepOf(selection *apipb.DeadLetterSelection, purge bool) *apipb.DeadLetterSweep {
	return &apipb.DeadLetterSweep{
		Group: selection.Group, Filter: &apipb.DeadLetterFilter{MessageIds: selection.MessageIds}, Page: selection.Page, Limit: selection.Limit, Purge: purge,
	}
}
