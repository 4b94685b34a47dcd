package kv

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	// retryPause slows Pebble, which starts failed work again at once, for ever.
	retryPause = 100 * time.Millisecond
	logEvery   = time.Minute
	// emptyFlush is what Pebble reports for a flush whose writes cancelled out.
	emptyFlush = "pebble: empty table"
)

// background hears how the work of one Pebble instance goes. Its listeners run under
// Pebble's main lock, so they must not wait.
type background struct {
	logger hclog.Logger
	// flushing ends at the first failed flush, with that as its cause. A merge can be
	// put off, but writes and saves would wait for a flush.
	flushing  context.Context
	failFlush context.CancelCauseFunc

	failedAt, loggedAt atomic.Pointer[time.Time]
}

func newBackground(logger hclog.Logger) *background {
	b := &background{logger: logger}
	b.flushing, b.failFlush = context.WithCancelCause(context.Background())
	return b
}

func (b *background) flushEnded(info pebble.FlushInfo) {
	if info.Err != nil && info.Err.Error() != emptyFlush {
		b.failFlush(fmt.Errorf("write a table of the keyed store: %w", translate(info.Err)))
	}
}

func (b *background) failed(err error) {
	// The node reports a full disk once, and storeFile has paused.
	if disk.IsFull(err) {
		return
	}
	b.failedAt.Store(new(time.Now()))
	if !isWithin(b.loggedAt.Load(), logEvery) {
		b.loggedAt.Store(new(time.Now()))
		b.logger.Error("background work failed", "error", err)
	}
}

func (b *background) pauseAfterFailure() {
	if isWithin(b.failedAt.Load(), retryPause) {
		time.Sleep(retryPause)
	}
}

func isWithin(at *time.Time, span time.Duration) bool { return at != nil && time.Since(*at) < span }
