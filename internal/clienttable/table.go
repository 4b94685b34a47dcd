// Package clienttable keeps track of the consumers and producers that call one node, and merges
// the nodes' pages into one list. Nothing here is replicated: a node that restarts learns of its
// clients again from their next calls.
//
// A Table is safe for concurrent use. A nil Table notes nothing.
package clienttable

import (
	"hash/maphash"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	// Silence is how long a client stays listed with no sign of life. No official client's
	// heartbeats are further apart than 30 s.
	Silence = 40 * time.Second
	// classicSilence is four heartbeats, as in RocketMQ. A closed connection ends it sooner.
	classicSilence = 2 * time.Minute
	// MaxUses bounds a node's rows, and clientUses those of one client.
	MaxUses    = 256 << 10
	clientUses = 2048
	shards     = 64
	// describeEvery bounds how old an address is, for a client that reconnects.
	describeEvery = time.Second
	sweepEvery    = 10 * time.Second
	filterBytes   = 256
	wordBytes     = 64
)

// Key tells clients apart. It has the user, since any user can claim any id. A classic client is
// known by its connection alone, as it may send before it gives its id.
type Key struct {
	Protocol   apipb.ClientProtocol
	User, ID   string
	Connection uint64
}

// Details describes a client.
type Details struct{ ID, User, Address, Language, Version string }

// Caller is the client that makes a call.
type Caller struct {
	Key
	// Describe is called at most once a second, under a lock.
	Describe func() Details
}

// Use is a client's use of a topic. A producer has no group.
type Use struct {
	Group, Topic string
	Kind         apipb.ClientKind
	// Filter is nil if the call does not say.
	Filter *Filter
}

// Filter is a consumer's filter, as it wrote it.
type Filter struct{ Tags, SQL string }

// Sending is a producer's use.
func Sending(topic string) Use { return Use{Topic: topic, Kind: apipb.ClientKind_CLIENT_KIND_PRODUCER} }

// Polling is the use that a poll shows.
func Polling(poll *apipb.ReceiveRequest) Use {
	kind := apipb.ClientKind_CLIENT_KIND_SIMPLE
	if poll.Push {
		kind = apipb.ClientKind_CLIENT_KIND_PUSH
	}
	return Use{poll.Group, poll.Topic, kind, &Filter{poll.TagFilter, poll.GetSqlFilter()}}
}

// Table has one node's clients.
type Table struct {
	now    func() time.Time
	seed   maphash.Seed
	shards [shards]shard
}

type shard struct {
	mu      sync.Mutex
	clients map[Key]*client
	uses    int
	// fullAt is when a use was last turned away.
	sweptAt, fullAt time.Time
}

type client struct {
	Details
	uses                     map[place]*use
	describedAt, heartbeatAt time.Time
	// lostAt, if set, is when the client counts as gone unless it calls first.
	lostAt time.Time
}

type place struct{ group, topic string }

type use struct {
	kind   apipb.ClientKind
	filter Filter
	open   int
	// calledAt is when a call last began, and seenAt when one last began or ended.
	calledAt, seenAt time.Time
	// leasedUntil is when the last lease that it was given runs out.
	leasedUntil time.Time
	// declared is set if the client has listed it among its subscriptions, and unlisted if it has
	// since given a list without it. Heartbeats then do not keep it.
	declared, unlisted bool
	left               bool
}

// New returns an empty table. Now must be monotonic, as time.Now is.
func New(now func() time.Time) *Table { return &Table{now: now, seed: maphash.MakeSeed()} }

func (t *Table) lock(key Key) (*shard, time.Time) {
	s := &t.shards[(maphash.String(t.seed, key.ID)+key.Connection)%shards]
	s.mu.Lock()
	now := t.now()
	if now.Sub(s.sweptAt) >= sweepEvery {
		s.sweep(now)
	}
	return s, now
}

// Note records a call that does not wait, such as a send.
func (t *Table) Note(from Caller, as Use) {
	if t != nil {
		s, now := t.lock(from.Key)
		defer s.mu.Unlock()
		s.note(from, as, now)
	}
}

// Poll is a consumer's open call.
type Poll struct {
	table *Table
	key   Key
	use   *use
}

// Begin counts a consumer as alive until the poll's End.
func (t *Table) Begin(from Caller, as Use) Poll {
	if t == nil {
		return Poll{}
	}
	s, now := t.lock(from.Key)
	defer s.mu.Unlock()
	u := s.note(from, as, now)
	if u != nil {
		u.open++
	}
	return Poll{t, from.Key, u}
}

// End takes the length of the leases that the poll got, or 0. The consumer may be silent for that long.
func (p Poll) End(leased time.Duration) {
	if p.use == nil {
		return
	}
	s, now := p.table.lock(p.key)
	defer s.mu.Unlock()
	p.use.open--
	if p.use.seenAt = now; now.Add(leased).After(p.use.leasedUntil) {
		p.use.leasedUntil = now.Add(leased)
	}
}

// LeaseOf is End's argument for a poll and its reply.
func LeaseOf(poll *apipb.ReceiveRequest, reply *apipb.ReceiveResponse) time.Duration {
	if len(reply.GetDeliveries()) == 0 {
		return 0
	}
	return time.Duration(poll.InvisibleMs) * time.Millisecond
}

// Heartbeat is a sign of life for all of a client's uses.
func (t *Table) Heartbeat(key Key) {
	t.visit(key, func(_ *shard, c *client, now time.Time) { c.heartbeatAt, c.lostAt = now, time.Time{} })
}

// Declare is a heartbeat that lists all of a client's subscriptions, and may list topics that it sends to.
func (t *Table) Declare(from Caller, uses []Use) {
	if t == nil {
		return
	}
	s, now := t.lock(from.Key)
	defer s.mu.Unlock()
	if c := s.clients[from.Key]; c != nil {
		c.describe(from, now)
		for at, u := range c.uses {
			u.unlisted = at.group != ""
		}
	}
	for _, as := range uses {
		if u := s.note(from, as, now); u != nil {
			u.declared = true
		}
	}
	if c := s.clients[from.Key]; c != nil {
		c.heartbeatAt, c.lostAt = now, time.Time{}
		s.remove(from.Key, c, func(_ place, u *use) bool { return u.declared && u.unlisted })
	}
}

// Leave notes that a client has stopped. The note outweighs what other nodes saw earlier.
func (t *Table) Leave(key Key) {
	t.visit(key, func(_ *shard, c *client, now time.Time) {
		for _, u := range c.uses {
			u.left, u.calledAt = true, now
		}
	})
}

// Lose gives a client whose connection broke a time in which to call again.
func (t *Table) Lose(key Key, grace time.Duration) {
	t.visit(key, func(_ *shard, c *client, now time.Time) { c.lostAt = now.Add(grace) })
}

// Forget drops a client's uses in the groups that a function picks. A producer's group is empty.
func (t *Table) Forget(key Key, picks func(group string) bool) {
	t.visit(key, func(s *shard, c *client, _ time.Time) {
		s.remove(key, c, func(at place, _ *use) bool { return picks(at.group) })
	})
}

func (t *Table) visit(key Key, change func(*shard, *client, time.Time)) {
	if t == nil {
		return
	}
	s, now := t.lock(key)
	defer s.mu.Unlock()
	if c := s.clients[key]; c != nil {
		change(s, c, now)
	}
}

// note returns nil if a name is invalid, or there is no room.
func (s *shard) note(from Caller, as Use, now time.Time) *use {
	if (as.Group == "") != (as.Kind == apipb.ClientKind_CLIENT_KIND_PRODUCER) {
		return nil
	}
	c := s.clients[from.Key]
	var u *use
	if c != nil {
		u = c.uses[place{as.Group, as.Topic}]
	}
	if u == nil {
		if c, u = s.add(from.Key, as, now); u == nil {
			return nil
		}
	}
	if now.Sub(c.describedAt) >= describeEvery {
		c.describe(from, now)
	}
	if as.Kind != apipb.ClientKind_CLIENT_KIND_UNSPECIFIED {
		u.kind = as.Kind
	}
	if as.Filter != nil && *as.Filter != u.filter {
		u.filter = Filter{text(as.Filter.Tags, filterBytes), text(as.Filter.SQL, filterBytes)}
	}
	c.lostAt, u.calledAt, u.seenAt, u.unlisted, u.left = time.Time{}, now, now, false, false
	return u
}

// add copies the names, which may share the memory of a large request.
func (s *shard) add(key Key, as Use, now time.Time) (*client, *use) {
	if limits.CheckTopic(as.Topic) != nil || limits.CheckClientID(key.ID) != nil || as.Group != "" && limits.CheckGroup(as.Group) != nil {
		return nil, nil
	}
	c := s.clients[key]
	if s.uses == MaxUses/shards || c != nil && len(c.uses) == clientUses {
		s.fullAt = now
		return nil, nil
	}
	if c == nil {
		if s.clients == nil {
			s.clients = make(map[Key]*client)
		}
		key.User, key.ID = strings.Clone(key.User), strings.Clone(key.ID)
		c = &client{uses: make(map[place]*use, 1)}
		s.clients[key] = c
	}
	u := &use{kind: apipb.ClientKind_CLIENT_KIND_PULL} // Only a pull does not show its kind.
	c.uses[place{strings.Clone(as.Group), strings.Clone(as.Topic)}] = u
	s.uses++
	return c, u
}

func (s *shard) remove(key Key, c *client, picks func(place, *use) bool) {
	for at, u := range c.uses {
		if picks(at, u) {
			delete(c.uses, at)
			s.uses--
		}
	}
	if len(c.uses) == 0 {
		delete(s.clients, key)
	}
}

func (s *shard) sweep(now time.Time) {
	s.sweptAt = now
	for key, c := range s.clients {
		s.remove(key, c, func(_ place, u *use) bool { return c.expired(key, u, now) })
	}
}

func (c *client) describe(from Caller, now time.Time) {
	said := from.Describe()
	if c.describedAt = now; said != c.Details {
		c.Details = Details{
			strings.Clone(strings.ToValidUTF8(said.ID, "\uFFFD")), text(said.User, wordBytes), said.Address, text(said.Language, wordBytes), text(said.Version, wordBytes),
		}
	}
}

// silence is the time since a use's last sign of life.
func (c *client) silence(u *use, now time.Time) time.Duration {
	switch {
	case u.open > 0:
		return 0
	case !u.unlisted && c.heartbeatAt.After(u.seenAt):
		return now.Sub(c.heartbeatAt)
	}
	return now.Sub(u.seenAt)
}

// overdue reports whether a live client would have shown itself by now.
func (c *client) overdue(key Key, u *use, now time.Time) bool {
	allowed := Silence
	if key.Protocol == apipb.ClientProtocol_CLIENT_PROTOCOL_REMOTING {
		allowed = classicSilence
	}
	return c.silence(u, now) >= allowed || u.open == 0 && !c.lostAt.IsZero() && !now.Before(c.lostAt)
}

func (c *client) expired(key Key, u *use, now time.Time) bool {
	if u.left { // By then the other nodes have forgotten the client too, even if a poll was waiting there.
		return now.Sub(u.calledAt) >= Silence+limits.LongestPoll
	}
	return c.overdue(key, u, now) && !now.Before(u.leasedUntil)
}

// text returns a copy of a client's words that is valid UTF-8, and not much longer than most bytes.
func text(said string, most int) string {
	if len(said) > most {
		return strings.ToValidUTF8(said[:most], "") + "…"
	}
	return strings.Clone(strings.ToValidUTF8(said, "\uFFFD"))
}
