package leader

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/fsm/plan"
)

// timeToLoseMembership runs the leader's liveness check each period, and returns how long the client stays a member.
func timeToLoseMembership(c *sessions, quiet plan.QuietClient) time.Duration {
	quiet.Group, quiet.ClientID, quiet.Idle = "g", "me", 1000*time.Hour
	for began := time.Now(); ; time.Sleep(livenessPeriod) {
		c.discountStall(livenessPeriod)
		c.removeSilent(3*time.Minute, map[string]time.Duration{"g": quiet.Timeout})
		if c.losesMembership(quiet) {
			return time.Since(began)
		}
	}
}

func TestWhenABroadcastClientLosesItsMembership(t *testing.T) {
	calls := func(c *sessions) {
		_, done := c.beginCall("g", "me")
		done()
	}
	// leading lets the leader run for a long time first.
	leading := func(c *sessions) { timeToLoseMembership(c, plan.QuietClient{Timeout: time.Hour}) }
	for name, test := range map[string]struct {
		before []func(*sessions)
		quiet  plan.QuietClient
		want   time.Duration
	}{
		"a new leader starts the time again": {nil, plan.QuietClient{Timeout: 5 * time.Minute}, 5 * time.Minute},
		"past the timeout of lite clients":   {[]func(*sessions){leading, calls}, plan.QuietClient{Timeout: 10 * time.Minute}, 10 * time.Minute},
		"a short timeout":                    {[]func(*sessions){leading, calls}, plan.QuietClient{Timeout: 2 * time.Second}, 2 * time.Second},
		"not between two heartbeats":         {[]func(*sessions){leading, calls}, plan.QuietClient{Timeout: time.Second, Heartbeats: true}, sessionTimeout},
		"nor before a new leader's first":    {nil, plan.QuietClient{Timeout: time.Second, Heartbeats: true}, sessionTimeout},
		"soon after its stream broke": {
			[]func(*sessions){calls, func(c *sessions) { c.startGracePeriod("g", "me", 3*time.Second) }}, plan.QuietClient{Timeout: time.Second, Heartbeats: true}, 3 * time.Second,
		},
		"a broken stream does not unregister": {
			[]func(*sessions){calls, func(c *sessions) { c.end("g", "me", false) }}, plan.QuietClient{Timeout: time.Minute, Heartbeats: true}, time.Minute,
		},
		"at once if a poll crossed its unregister call": {
			[]func(*sessions){calls, func(c *sessions) { c.end("g", "me", true) }}, plan.QuietClient{Timeout: time.Minute}, 0,
		},
		"but not if it has called since": {
			[]func(*sessions){func(c *sessions) { c.end("g", "me", true) }, calls}, plan.QuietClient{Timeout: time.Minute}, time.Minute,
		},
		"a frozen leader heard nobody": {
			[]func(*sessions){leading, calls, func(*sessions) { time.Sleep(time.Hour) }}, plan.QuietClient{Timeout: time.Minute}, time.Minute - livenessPeriod,
		},
		"nor did one that froze as it began": {
			[]func(*sessions){func(*sessions) { time.Sleep(time.Hour) }}, plan.QuietClient{Timeout: time.Minute}, time.Minute - livenessPeriod,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newSessions()
				for _, step := range test.before {
					step(c)
				}
				if got := timeToLoseMembership(c, test.quiet); got != test.want {
					t.Errorf("it took %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestAWaitingPollOrAnAckIsASignOfLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newSessions()
		_, done := c.beginCall("g", "polls")
		defer done()
		time.Sleep(time.Hour)
		for id, idle := range map[string]time.Duration{"polls": time.Hour, "acks": time.Second, "silent": time.Hour} {
			if lost := c.losesMembership(plan.QuietClient{Group: "g", ClientID: id, Timeout: time.Minute, Idle: idle}); lost != (id == "silent") {
				t.Errorf("the client that %s loses its membership: %v", id, lost)
			}
		}
	})
}
