package broker

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// timeToLosePlace does the leader's chore each period, and says how long it takes the client's place.
func timeToLosePlace(c *clients, quiet fsm.QuietClient) time.Duration {
	quiet.Group, quiet.ClientID, quiet.Idle = "g", "me", 1000*time.Hour
	for began := time.Now(); ; time.Sleep(livenessPeriod) {
		c.discountStall(livenessPeriod)
		c.forgetSilent(3*time.Minute, map[string]time.Duration{"g": quiet.Timeout})
		if c.losesPlace(quiet) {
			return time.Since(began)
		}
	}
}

func TestWhenABroadcastClientLosesItsPlace(t *testing.T) {
	calls := func(c *clients) {
		_, done := c.attend("g", "me")
		done()
	}
	// leading lets the leader run for a long time first.
	leading := func(c *clients) { timeToLosePlace(c, fsm.QuietClient{Timeout: time.Hour}) }
	for name, test := range map[string]struct {
		before []func(*clients)
		quiet  fsm.QuietClient
		want   time.Duration
	}{
		"a new leader starts the time again": {nil, fsm.QuietClient{Timeout: 5 * time.Minute}, 5 * time.Minute},
		"past the timeout of lite clients":   {[]func(*clients){leading, calls}, fsm.QuietClient{Timeout: 10 * time.Minute}, 10 * time.Minute},
		"a short timeout":                    {[]func(*clients){leading, calls}, fsm.QuietClient{Timeout: 2 * time.Second}, 2 * time.Second},
		"not between two heartbeats":         {[]func(*clients){leading, calls}, fsm.QuietClient{Timeout: time.Second, Heartbeats: true}, listedFor},
		"nor before a new leader's first":    {nil, fsm.QuietClient{Timeout: time.Second, Heartbeats: true}, listedFor},
		"soon after its stream broke": {
			[]func(*clients){calls, func(c *clients) { c.doubt("g", "me", 3*time.Second) }}, fsm.QuietClient{Timeout: time.Second, Heartbeats: true}, 3 * time.Second,
		},
		"a broken stream is no goodbye": {
			[]func(*clients){calls, func(c *clients) { c.left("g", "me", false) }}, fsm.QuietClient{Timeout: time.Minute, Heartbeats: true}, time.Minute,
		},
		"at once if a poll crossed its goodbye": {
			[]func(*clients){calls, func(c *clients) { c.left("g", "me", true) }}, fsm.QuietClient{Timeout: time.Minute}, 0,
		},
		"but not if it has called since": {
			[]func(*clients){func(c *clients) { c.left("g", "me", true) }, calls}, fsm.QuietClient{Timeout: time.Minute}, time.Minute,
		},
		"a frozen leader heard nobody": {
			[]func(*clients){leading, calls, func(*clients) { time.Sleep(time.Hour) }}, fsm.QuietClient{Timeout: time.Minute}, time.Minute - livenessPeriod,
		},
		"nor did one that froze as it began": {
			[]func(*clients){func(*clients) { time.Sleep(time.Hour) }}, fsm.QuietClient{Timeout: time.Minute}, time.Minute - livenessPeriod,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newClients()
				for _, step := range test.before {
					step(c)
				}
				if got := timeToLosePlace(c, test.quiet); got != test.want {
					t.Errorf("it took %v, want %v", got, test.want)
				}
			})
		})
	}
}

func TestAWaitingPollOrAnAckIsASignOfLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newClients()
		_, done := c.attend("g", "polls")
		defer done()
		time.Sleep(time.Hour)
		for id, idle := range map[string]time.Duration{"polls": time.Hour, "acks": time.Second, "silent": time.Hour} {
			if lost := c.losesPlace(fsm.QuietClient{Group: "g", ClientID: id, Timeout: time.Minute, Idle: idle}); lost != (id == "silent") {
				t.Errorf("the client that %s loses its place: %v", id, lost)
			}
		}
	})
}

func TestOnlyAClientsFirstRouteQueryCountsAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table arrivals
		for began := time.Now(); time.Since(began) < 3*arrivalLife; time.Sleep(30 * time.Second) {
			if table.isNew("me") {
				table.add("me", &statepb.Moment{Clock: time.Since(began).Milliseconds()})
			}
			if since := table.since("me"); since.GetClock() != 0 || (since != nil) != (time.Since(began) < arrivalLife) {
				t.Fatalf("after %v the client arrived at %v", time.Since(began), since)
			}
		}
		for i := range 2 * mostArrivals {
			if id := strconv.Itoa(i); table.isNew(id) {
				table.add(id, &statepb.Moment{})
			}
		}
		if len(table.recent) > mostArrivals {
			t.Errorf("the table has %d clients", len(table.recent))
		}
	})
}
