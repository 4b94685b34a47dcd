package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
)

// outage tells a group that is down from one that is electing. Its dispatcher's mu guards it.
type outage struct {
	// begun ends once no leader has been known for deadline.ElectionWait.
	begun context.Context
	begin context.CancelFunc
	// timer is set while no leader is known.
	timer *time.Timer
}

// follow takes whether a leader is known now, and returns begun.
func (o *outage) follow(known bool) context.Context {
	if known && o.timer != nil {
		if !o.timer.Stop() {
			o.begun = nil
		}
		o.timer = nil
	}
	if o.begun == nil {
		o.begun, o.begin = context.WithCancel(context.Background())
	}
	if !known && o.timer == nil {
		o.timer = time.AfterFunc(deadline.ElectionWait, o.begin)
	}
	return o.begun
}

// untilOutage returns a context that also ends when the group is down, which it may be already.
func (d *dispatcher) untilOutage(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(d.route.Load().down, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
