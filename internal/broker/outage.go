package broker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// outage says for how long a group has been silent: it has no known leader, or its leader has missed
// a call and answered none since. Each caller has its own limit for that. The dispatcher's mu orders its changes.
type outage struct {
	// since is nil while the group answers.
	since   atomic.Pointer[time.Time]
	probing bool
	// leaderless ends once no leader has been known for deadline.ElectionWait.
	leaderless context.Context
	expire     context.CancelFunc
	// timer is set while no leader is known.
	timer *time.Timer
}

// follow takes whether a leader is known now, and whether that is another one. It returns leaderless.
func (o *outage) follow(known, moved bool) context.Context {
	if known && (moved || o.timer != nil) {
		if o.timer != nil && !o.timer.Stop() {
			o.leaderless = nil
		}
		o.timer = nil
		o.since.Store(nil)
	}
	if o.leaderless == nil {
		o.leaderless, o.expire = context.WithCancel(context.Background())
	}
	if !known && o.timer == nil {
		o.timer = time.AfterFunc(deadline.ElectionWait, o.expire)
		o.since.CompareAndSwap(nil, new(time.Now()))
	}
	return o.leaderless
}

// silentFor is 0 while the group answers.
func (d *dispatcher) silentFor() time.Duration {
	if since := d.outage.since.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// outlasts reports whether the group has been silent for as long as a call with a timeout waits.
func (d *dispatcher) outlasts(timeout time.Duration) bool {
	return d.silentFor() > max(timeout-deadline.ReplyMargin, timeout/2)
}

// noteSilence takes the group to be silent from when a call began, until its leader answers a probe.
func (d *dispatcher) noteSilence(began time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if since := d.outage.since.Load(); since == nil || began.Before(*since) {
		d.outage.since.Store(&began)
	}
	if !d.outage.probing {
		d.outage.probing = true
		go d.probe()
	}
}

func (d *dispatcher) probe() {
	for d.ctx.Err() == nil {
		if _, err := levelCall.call(d.ctx, d, &apipb.Empty{}); !fault.Transient(err) {
			break
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.outage.probing = false; d.outage.timer == nil {
		d.outage.since.Store(nil)
	}
}

// untilOutage returns a context that also ends when the group has had no leader for longer than an
// election takes, which may be so already. A leader that is only slow does not end it.
func (d *dispatcher) untilOutage(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(d.route.Load().down, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
