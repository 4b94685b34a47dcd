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
)

const (
	// listedFor spans the longest heartbeat period of the official clients.
	listedFor  = 40 * time.Second
	maxClients = 200_000
	// callingFor spans two heartbeats of most clients, and is less than a lost reply has waited.
	callingFor = 22 * time.Second
)

var presenceMethod = define("presence", (*tenure).presence)

// Presence tells the leader of a consumer's heartbeat or farewell, if that can
// be done quickly. A missed one costs nothing, whereas a failed heartbeat would
// make a client shun this node.
func (b *Broker) Presence(ctx context.Context, presence *apipb.Presence) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckGroup(presence.Group), limits.CheckClientID(presence.ClientId)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, briefPatience)
	defer cancel()
	_, _ = presenceMethod.call(ctx, b, presence)
	return &apipb.Empty{}, nil
}

func (t *tenure) presence(_ context.Context, _ []byte, presence *apipb.Presence) (*apipb.Empty, error) {
	switch {
	case presence.Leaving:
		t.clients.left(presence.Group, presence.ClientId)
		t.dismiss(presence.Group, presence.ClientId)
	case presence.GraceMs > 0:
		t.clients.doubt(presence.Group, presence.ClientId, time.Duration(min(presence.GraceMs, listedFor.Milliseconds()))*time.Millisecond)
	default:
		_, done := t.clients.attend(presence.Group, presence.ClientId)
		t.clients.note(presence.Group, presence.ClientId, func(h *habits) { h.beats = true })
		done()
	}
	return &apipb.Empty{}, nil
}

// clients is when the leader last heard from each consumer. It is not
// replicated: a new leader counts everyone as seen when its tenure began.
type clients struct {
	mu      sync.Mutex
	byGroup map[string]map[string]*client
	count   int
	// Every client heard from since completeSince is in the table.
	completeSince time.Time
}

type client struct {
	// calls counts those under way, such as polls that wait.
	calls int
	// lastCalled is when a call last began, and lastHeard when one ended.
	lastCalled, lastHeard time.Time
	// goneAt, if set, is when it has gone unless it makes a new call first.
	goneAt   time.Time
	farewell chan struct{}
	habits
}

func (c *client) lapsed() bool {
	return c != nil && c.calls == 0 && !c.goneAt.IsZero() && !time.Now().Before(c.goneAt)
}

func (c *client) heardWithin(period time.Duration) bool {
	return c != nil && (c.calls > 0 || time.Since(c.lastHeard) < period)
}

func newClients() *clients {
	return &clients{byGroup: make(map[string]map[string]*client), completeSince: time.Now()}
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
	who.calls, who.lastCalled, who.goneAt = who.calls+1, time.Now(), time.Time{}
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
func (c *clients) left(group, id string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if who := c.entry(group, id); who != nil {
		close(who.farewell)
		who.goneAt, who.farewell = time.Now(), make(chan struct{})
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

// forgetSilent drops the clients that have been silent for longer than any timeout.
func (c *clients) forgetSilent(liteTimeout time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for group, ids := range c.byGroup {
		for id, who := range ids {
			if !who.heardWithin(max(liteTimeout, listedFor)) {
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
