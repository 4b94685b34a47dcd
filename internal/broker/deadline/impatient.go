package deadline

import (
	"context"
	"time"
)

// ElectionWait outlasts an election.
const ElectionWait = 2200 * time.Millisecond

type impatientKey struct{}

// Impatient marks calls that share a connection with the calls for other shards, and would hold those up.
// In a split cluster they fail once their shard has had no leader for ElectionWait.
func Impatient(ctx context.Context) context.Context {
	return context.WithValue(ctx, impatientKey{}, true)
}

// IsImpatient undoes Impatient.
func IsImpatient(ctx context.Context) bool { return ctx.Value(impatientKey{}) != nil }
