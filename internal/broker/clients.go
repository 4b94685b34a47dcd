package broker

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// listedFor spans the longest heartbeat period of the official clients.
	listedFor  = 40 * time.Second
	maxClients = 200_000
	// callingFor spans two heartbeats of most clients, and is less than a lost reply has waited.
	callingFor = 22 * time.Second
	// overtakenFor outlasts the deadline of a heartbeat, which a farewell may overtake.
	overtakenFor = 5 * time.Second
)

var presenceMethod = define("presence", (*tenure).presence)

// Presence tells the leader of a consumer's heartbeat or farewell, if that can
// be done quickly. A missed one costs nothing, whereas a failed heartbeat would
// make a client shun this node. Only a client that is starting, and has no place in
// its broadcast group yet, waits for the leader.
func (b *Broker) Presence(ctx context.Context, presence *apipb.Presence) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckGroup(presence.Group), limits.CheckClientID(presence.ClientId)); err != nil {
		return nil, err
	}
	if presence.Starting {
		if known, _ := b.fsm.Membership(presence.Group, presence.ClientId, presence.User); !known.Joined {
			return &apipb.Empty{}, b.awaitPlace(ctx, presence)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, briefPatience)
	defer cancel()
	_, _ = presenceMethod.call(ctx, b, presence)
	return &apipb.Empty{}, nil
}

func (t *tenure) presence(ctx context.Context, _ []byte, presence *apipb.Presence) (*apipb.Empty, error) {
	known, err := t.fsm.Membership(presence.Group, presence.ClientId, presence.User)
	switch {
	case err != nil:
	case presence.Leaving:
		t.clients.left(presence.Group, presence.ClientId, !presence.Presumed)
		t.dismiss(presence)
	case presence.GraceMs > 0:
		t.clients.doubt(presence.Group, presence.ClientId, time.Duration(min(presence.GraceMs, listedFor.Milliseconds()))*time.Millisecond)
	case known.Broadcast && !presence.Starting && t.clients.justLeft(presence.Group, presence.ClientId):
	default:
		_, done := t.clients.attend(presence.Group, presence.ClientId)
		defer done()
		t.clients.note(presence.Group, presence.ClientId, func(h *habits) { h.beats = true })
		err = t.join(ctx, &statepb.Join{Group: presence.Group, ClientId: presence.ClientId, User: presence.User, Heartbeats: true}, known)
		if err == nil && known.Joined && presence.Subscribed != nil {
			t.dropUnsubscribed(ctx, presence)
		}
	}
	return &apipb.Empty{}, err
}

// clients is when the leader last heard from each consumer. It is not
// replicated: a new leader counts everyone as seen when its tenure began.
type clients struct {
	mu      sync.Mutex
	byGroup map[string]map[string]*client
	count   int
	// Every client heard from since completeSince is in the table.
	completeSince time.Time
	// watchedAt is the last moment at which the leader is known to have been running.
	watchedAt time.Time
}

type client struct {
	// calls counts those under way, such as polls that wait.
	calls int
	// lastCalled is when a call last began, and lastHeard when one ended.
	lastCalled, lastHeard time.Time
	// goneAt, if set, is when it has gone unless it makes a new call first.
	goneAt   time.Time
	farewell chan struct{}
	// saidFarewell is set from its own farewell until it begins a call.
	saidFarewell bool
	habits
}

func (c *client) lapsed() bool {
	return c != nil && c.calls == 0 && !c.goneAt.IsZero() && !time.Now().Before(c.goneAt)
}

func (c *client) heardWithin(period time.Duration) bool {
	return c != nil && (c.calls > 0 || time.Since(c.lastHeard) < period)
}

func newClients() *clients {
	return &clients{byGroup: make(map[string]map[string]*client), completeSince: time.Now(), watchedAt: time.Now()}
}

// attend counts a client as heard from now, and until done is called. The channel
// is closed if it says farewell meanwhile.
func (c *clients) attend(group, id string) (farewell <-chan struct{}, done func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := c.entry(group, id)
	if who == nil {
		return nil, func() {}
	}
	who.calls, who.lastCalled, who.goneAt, who.saidFarewell = who.calls+1, time.Now(), time.Time{}, false
	return who.farewell, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		who.calls--
		who.lastHeard = time.Now()
	}
}

// entry returns nil for a client with no id, or if the table is full.
func (c *clients) entry(group, id string) *client {
	if who := c.byGroup[group][id]; who != nil || id == "" {
		return who
	}
	if c.count == maxClients {
		c.completeSince = time.Now()
		return nil
	}
	if c.byGroup[group] == nil {
		c.byGroup[strings.Clone(group)] = make(map[string]*client)
	}
	who := &client{lastHeard: time.Now(), farewell: make(chan struct{})}
	c.byGroup[group][strings.Clone(id)] = who
	c.count++
	return who
}

// doubt gives a client whose connection broke a time in which to call again.
func (c *clients) doubt(group, id string, grace time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if who := c.entry(group, id); who != nil && !who.lapsed() {
		who.goneAt = time.Now().Add(grace)
	}
}

// left keeps the client in the table, as gone, since a poll under way may yet lease.
func (c *clients) left(group, id string, saidSo bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if who := c.entry(group, id); who != nil {
		close(who.farewell)
		who.goneAt, who.farewell, who.saidFarewell = time.Now(), make(chan struct{}), saidSo
	}
}

func (c *clients) forget(group, id string) {
	c.count--
	if delete(c.byGroup[group], id); len(c.byGroup[group]) == 0 {
		delete(c.byGroup, group)
	}
}

func (c *clients) of(group string) (ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, who := range c.byGroup[group] {
		if who.heardWithin(listedFor) && !who.lapsed() {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// discountStall is called each period. The time by which a call is late does not count as
// anyone's silence: the process or its machine was frozen, and heard nobody.
func (c *clients) discountStall(period time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	stall := now.Sub(c.watchedAt) - period
	if c.watchedAt = now; stall < period {
		return
	}
	shift := func(at *time.Time) { *at = at.Add(min(stall, now.Sub(*at))) }
	shift(&c.completeSince)
	for _, ids := range c.byGroup {
		for _, who := range ids {
			shift(&who.lastHeard)
		}
	}
}

// forgetSilent drops the clients that have been silent for longer than any timeout.
func (c *clients) forgetSilent(liteTimeout time.Duration, broadcastTimeouts map[string]time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for group, ids := range c.byGroup {
		for id, who := range ids {
			if !who.heardWithin(max(liteTimeout, listedFor)) && (who.saidFarewell || !who.heardWithin(broadcastTimeouts[group])) {
				c.forget(group, id)
			}
		}
	}
}

// silentFor returns a test for the clients not heard from within a timeout.
func (c *clients) silentFor(timeout time.Duration) func(group, id string) bool {
	return func(group, id string) bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return time.Since(c.completeSince) >= timeout && !c.byGroup[group][id].heardWithin(timeout)
	}
}

// gone reports whether a push consumer should lose its leases.
func (c *clients) gone(group, id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := c.byGroup[group][id]
	return who.lapsed() || time.Since(c.completeSince) >= listedFor && !who.heardWithin(listedFor)
}

// calling reports whether a consumer has lately begun a call.
func (c *clients) calling(group, id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := c.byGroup[group][id]
	return who != nil && !who.lapsed() && time.Since(who.lastCalled) < callingFor
}
