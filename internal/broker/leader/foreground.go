package leader

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// foregroundMemory is how long after a foreground command the next is expected.
const foregroundMemory = time.Second

// foreground is a Shard that notes the commands to which background work yields: sends, polls,
// acks and the firing of timers.
type foreground struct {
	Shard
	began time.Time
	// activeUntil is measured from began.
	activeUntil atomic.Int64
	// quickest follows the least time that a recent command took, which is the price of
	// replication itself. A lost update only delays it.
	quickest atomic.Int64
	// sent and leased count messages.
	sent, leased atomic.Uint64
}

func newForeground(shard Shard) *foreground { return &foreground{Shard: shard, began: time.Now()} }

func (f *foreground) ProposeSend(ctx context.Context, produce *statepb.Produce, messages []*apipb.Message, onQueued func()) (*statepb.Result, error) {
	start := time.Since(f.began)
	result, err := f.Shard.ProposeSend(ctx, produce, messages, onQueued)
	if err == nil {
		f.note(start)
		f.sent.Add(uint64(len(messages)))
	}
	return result, err
}

func (f *foreground) Propose(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	switch command.Kind.(type) {
	case *statepb.Command_Lease, *statepb.Command_Pull, *statepb.Command_Ack, *statepb.Command_Fire:
	default:
		return f.Shard.Propose(ctx, command)
	}
	start := time.Since(f.began)
	result, err := f.Shard.Propose(ctx, command)
	if err == nil {
		f.note(start)
		f.leased.Add(uint64(len(result.Leased)))
	}
	return result, err
}

func (f *foreground) note(start time.Duration) {
	now := time.Since(f.began)
	f.activeUntil.Store(int64(now + foregroundMemory))
	took := int64(now - start)
	if quickest := f.quickest.Load(); quickest > 0 {
		took = min(took, quickest+quickest/64)
	}
	f.quickest.Store(took)
}

func (f *foreground) isActive() bool {
	return time.Since(f.began) < time.Duration(f.activeUntil.Load())
}
