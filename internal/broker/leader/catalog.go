package leader

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

type revisionKey struct{}

// WithRevision marks a call as needing a shard that has followed the catalog so far.
func WithRevision(ctx context.Context, revision uint64) context.Context {
	return context.WithValue(ctx, revisionKey{}, revision)
}

// RevisionOf undoes WithRevision. It is 0 for a call that needs nothing of the catalog.
func RevisionOf(ctx context.Context) uint64 {
	revision, _ := ctx.Value(revisionKey{}).(uint64)
	return revision
}

// Locate says which shards serve a call.
func (l *Leader) Locate(_ context.Context, use *forwardpb.Use) (*forwardpb.Location, error) {
	return l.fsm.Query().Locate(use)
}
