package ferrytest

import (
	"time"
)

const (
	// handlerWait is the longest that Advance waits for handlers to return.
	handlerWait = 2 * time.Second
	// quietTime is how long a consumer is given to take its next message.
	quietTime = 10 * time.Millisecond
	pollEvery = time.Millisecond
	// maxStops keeps an Advance short beside a frequent schedule.
	maxStops = 1000
)

// Now is the broker's time. It runs as real time does, ahead of it by all that Advance has added.
// Code that sets an absolute due time should take this as its clock.
func (b *Broker) Now() time.Time { return time.Now().Add(time.Duration(b.ahead.Load())).Round(0) }

// Advance moves the broker's clock forward. When it returns, each timer that is then due has fired,
// unless its topic is paused, and the back-offs and leases of that stretch are over.
//
// The clock stops at each schedule's ticks on the way, so each sends its own message. After 1,000
// stops it goes straight on, and a schedule's further ticks fire as one, as after an outage.
//
// It first lets handlers finish the messages that they have, for up to 2 s. So a handler that
// has just told the test about a message has its ack or failure counted before time passes.
func (b *Broker) Advance(by time.Duration) {
	b.t.Helper()
	if by < 0 {
		b.t.Fatalf("ferrytest: cannot advance by %s: the clock only moves forward", by)
	}
	// A consumer that keeps its messages is waited for once, and not at every stop.
	patient := true
	for stops := 0; stops == 0 || by > 0; stops++ {
		step := func() {
			stride := by
			if tick := b.nextTick(); stops < maxStops && tick <= b.Now().Add(by).UnixMilli() {
				stride = min(by, max(0, time.UnixMilli(tick).Sub(b.Now())))
			}
			b.ahead.Add(int64(stride))
			by -= stride
		}
		if patient = patient && b.afterHandlers(step); !patient {
			step()
		}
		b.awaitFiring()
	}
}

// afterHandlers calls step once the consumers have come to rest, and reports whether they did in time.
// No lease can begin meanwhile, which the step would end at once.
func (b *Broker) afterHandlers(step func()) (stepped bool) {
	b.t.Helper()
	node := b.node.Cluster()
	for deadline := time.Now().Add(handlerWait); !stepped && time.Now().Before(deadline); {
		applied := node.FSM().Applied()
		time.Sleep(quietTime)
		b.check("pause the broker", node.AtRest(func() {
			holders, err := node.FSM().Plan().DueLeave(func(_, _ string) bool { return true })
			b.check("read the leases", err)
			if stepped = holders == nil && node.FSM().Applied() == applied; stepped {
				step()
			}
		}))
	}
	return stepped
}

func (b *Broker) nextTick() int64 {
	b.t.Helper()
	tick, err := b.node.Cluster().FSM().Query().NextTick()
	b.check("read the schedules", err)
	return tick
}

func (b *Broker) awaitFiring() {
	b.t.Helper()
	state, now := b.node.Cluster().FSM(), b.Now().UnixMilli()
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollEvery) {
		// A sleeper may have read the clock just before it moved, so the news is repeated.
		b.node.ClockStepped()
		lag, err := state.Query().TimerLag(now + 1)
		b.check("read the timers", err)
		if lag.OverdueMillis == 0 && b.nextTick() > now {
			return
		} else if time.Now().After(deadline) {
			b.t.Fatalf("ferrytest: the timers and ticks that are due have not fired in %s", timeout)
		}
	}
}
