package kv

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	// retryPause slows Pebble, which retries failed work at once, for ever.
	retryPause = 100 * time.Millisecond
	logEvery   = time.Minute
	// emptyFlush is what Pebble reports for a flush whose writes cancelled out.
	emptyFlush = "pebble: empty table"
)

// background tracks the flushes and compactions of one Pebble instance. Its listeners run
// under Pebble's main lock, so they must not wait.
type background struct {
	logger hclog.Logger
	// flushing is cancelled at the first failed flush, with that as its cause. A compaction can be
	// retried later, but writes and saves would wait for a flush for ever.
	flushing  context.Context
	failFlush context.CancelCauseFunc

	failedAt atomic.Pointer[time.Time]
	errorLog rate.Sometimes
	// compactAt is when compactions may write again.
	compactAt atomic.Pointer[time.Time]
}

func newBackground(logger hclog.Logger) *background {
	b := &background{logger: logger, errorLog: rate.Sometimes{Interval: logEvery}}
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
	b.errorLog.Do(func() { b.logger.Error("background work failed", "error", err) })
}

func (b *background) pauseAfterFailure() {
	if at := b.failedAt.Load(); at != nil && time.Since(*at) < retryPause {
		time.Sleep(retryPause)
	}
}

// DelayCompactions keeps compactions from starting a table for a while. It replaces an earlier delay.
func (k *Store) DelayCompactions(delay time.Duration) {
	k.background.compactAt.Store(new(time.Now().Add(delay)))
}

func (b *background) awaitCompactionTime() {
	for at := b.compactAt.Load(); at != nil && time.Now().Before(*at); at = b.compactAt.Load() {
		time.Sleep(min(time.Until(*at), retryPause))
	}
}
