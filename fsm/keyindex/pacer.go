package keyindex

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/commitlog"
)

const (
	// While the log is being written, the index rests for busyRest times as long as it has worked,
	// unless it is urgentBytes behind.
	busyRest    = 24
	urgentBytes = 1 << 30
	longestRest = 100 * time.Millisecond
	// restEvery is in entries, or KiB of the log.
	restEvery = 4096
)

// pacer spaces the index's work.
type pacer struct {
	ctx     context.Context
	index   *Index
	urgent  bool
	spent   int
	started time.Time
	logEnd  uint64
}

func newPacer(ctx context.Context, x *Index, behind int64) *pacer {
	return &pacer{ctx: ctx, index: x, urgent: behind > urgentBytes, started: time.Now(), logEnd: x.log.End()}
}

func (p *pacer) spend(work int) error {
	if p.spent += work; p.spent < restEvery {
		return nil
	}
	return p.rest()
}

// rest fails if the work should end.
func (p *pacer) rest() error {
	x, end := p.index, p.index.log.End()
	if p.spent > 0 && end != p.logEnd && !p.urgent && x.searches.Load() == 0 {
		time.Sleep(min(busyRest*time.Since(p.started), longestRest))
	}
	p.spent, p.started, p.logEnd = 0, time.Now(), end
	if x.closed.Load() {
		return commitlog.ErrClosed
	}
	return p.ctx.Err()
}
