package fsm

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The model's lite topics and subscriptions.

const (
	liteQuota   = 3
	liteTimeout = 6000
	// shieldMillis is how long a full sync cannot drop a new subscription.
	shieldMillis = 5000
)

// liteTopicModel is a lite topic.
type liteTopicModel struct {
	copies   []*messageCopy
	idleFrom int64
}

// first is the lite offset of its oldest message.
func (th *liteTopicModel) first() int {
	if at := slices.IndexFunc(th.copies, func(p *messageCopy) bool { return !p.gone }); at >= 0 {
		return at
	}
	return len(th.copies)
}

// member is a client of a lite group. The maps have when each was made.
type member struct {
	holds, tombstones map[string]int64
	changed           int64
}

func (g *groupModel) member(client string) *member {
	if g.members[client] == nil {
		g.members[client] = &member{holds: make(map[string]int64), tombstones: make(map[string]int64)}
	}
	return g.members[client]
}

func (g *groupModel) subscribers(name string) (clients []string) {
	for client, m := range g.members {
		if _, holds := m.holds[name]; holds {
			clients = append(clients, client)
		}
	}
	return clients
}

func (g *groupModel) owner(name string) string {
	if clients := g.subscribers(name); g.exclusive && len(clients) > 0 {
		return clients[0]
	}
	return ""
}

func (w *world) join(p *messageCopy) {
	p.liteTopicModel = cmp.Or(p.topicModel.lites[p.LiteTopic], &liteTopicModel{})
	p.topicModel.lites[p.LiteTopic], p.liteOffset = p.liteTopicModel, len(p.liteTopicModel.copies)
	p.liteTopicModel.copies, p.liteTopicModel.idleFrom = append(p.liteTopicModel.copies, p), w.clock
}

// head returns the first message of a lite topic that the group has to finish, or nil.
func (r *reader) head(th *liteTopicModel) *deliveryState {
	for _, p := range cmp.Or(th, &liteTopicModel{}).copies {
		if t := r.deliveries[p.offset]; t.phase != ended && r.mayHave(t) {
			return t
		}
	}
	return nil
}

// place is the lite offset of the head, or the end.
func (r *reader) place(th *liteTopicModel) int {
	if t := r.head(th); t != nil {
		return t.liteOffset
	}
	return len(th.copies)
}

func (r *reader) heads(client string) (heads []*deliveryState) {
	for name := range r.groupModel.member(client).holds {
		if t := r.head(r.topicModel.lites[name]); t != nil {
			heads = append(heads, t)
		}
	}
	return heads
}

func (w *world) oldestFreeHead(r *reader, client, filterName string) (oldest *deliveryState) {
	for _, t := range r.heads(client) {
		if r.freeAt(t, filterName) <= w.clock && (oldest == nil || t.offset < oldest.offset) {
			oldest = t
		}
	}
	return oldest
}

// bind changes a group's parent, which ends its subscriptions, and its leases in both.
func (w *world) bind(g *groupModel, parent string) {
	if g.parent == parent {
		return
	}
	for _, name := range []string{g.parent, parent} {
		if r := w.existing(name, g.name); r != nil {
			r.wasLite = r.wasLite || r.lite()
			clear(r.runEnds)
			for _, t := range r.deliveries {
				if t.phase != ended || t.passed && !t.gone {
					*t = deliveryState{messageCopy: t.messageCopy}
				}
			}
		}
	}
	g.parent = parent
	clear(g.members)
	w.tieToParent(g)
}

// seek moves a group in a lite topic, and says how far.
func (w *world) seek(r *reader, th *liteTopicModel, start *apipb.LiteStart) (moved int) {
	from, to := r.place(th), len(th.copies)
	switch place := start.Place.(type) {
	case *apipb.LiteStart_Offset:
		to = min(to, int(place.Offset))
	case *apipb.LiteStart_Tail:
		to -= int(place.Tail)
	case *apipb.LiteStart_TimeMs:
		to, _ = firstSince(th.copies, th.first(), place.TimeMs)
	}
	to = max(to, th.first())
	// What runs have taken or finished behind the head is new again.
	for _, p := range th.copies {
		if t := r.deliveries[p.offset]; p.liteOffset >= max(to, from+1) && p.liteOffset < r.runEnds[th] && r.mayHave(t) && !p.gone {
			w.returnRest(r, cmp.Or(t.ahead(), t))
			w.retire(r, t)
			*t = deliveryState{messageCopy: p}
		}
	}
	delete(r.runEnds, th)
	for _, p := range th.copies {
		switch t := r.deliveries[p.offset]; {
		case p.liteOffset < to && p.liteOffset >= from && t.phase != ended:
			w.end(r, t, isSkipped)
		case to < from && p.liteOffset >= to && p.liteOffset <= from && r.mayHave(t) && !p.gone:
			w.returnRest(r, t)
			w.retire(r, t)
			*t = deliveryState{messageCopy: p}
		}
	}
	return to - from
}

// firstSince finds a time among copies. That is not exact if their stamps cross it twice.
func firstSince(copies []*messageCopy, from int, stamp int64) (at int, exact bool) {
	for at = from; at < len(copies) && copies[at].stamp < stamp; {
		at++
	}
	return at, !slices.ContainsFunc(copies[at:], func(p *messageCopy) bool { return p.stamp < stamp })
}

func (w *world) subscribe(m *member, name string) { m.holds[name], m.changed = w.clock, w.clock }

func (w *world) unsubscribe(m *member, name string) {
	if _, holds := m.holds[name]; holds {
		delete(m.holds, name)
		m.changed = w.clock
	}
}

func (m *member) lacks(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, holds := m.holds[name]; return holds })
}

// add returns the evictions, each a client and a name.
func (w *world) add(g *groupModel, client string, names []string) (evictions []string, overQuota bool) {
	m := g.member(client)
	if len(m.holds)+len(m.lacks(names)) > liteQuota {
		return nil, true
	}
	for _, name := range m.lacks(names) {
		if owner := g.owner(name); owner != "" {
			w.unsubscribe(g.member(owner), name)
			g.member(owner).tombstones[name], evictions = w.clock, append(evictions, owner+" "+name)
		}
		delete(m.tombstones, name)
		w.subscribe(m, name)
	}
	return evictions, false
}

func (w *world) replace(g *groupModel, client string, names []string) (refused []string, overQuota bool) {
	m := g.member(client)
	var added, dropped []string
	for name, made := range m.holds {
		if !slices.Contains(names, name) && w.clock-made >= shieldMillis {
			dropped = append(dropped, name)
		}
	}
	for _, name := range m.lacks(names) {
		if _, evicted := m.tombstones[name]; evicted || g.owner(name) != "" {
			refused = append(refused, client+" "+name)
		} else {
			added = append(added, name)
		}
	}
	if len(m.holds)-len(dropped)+len(added) > liteQuota {
		return nil, true
	}
	for _, name := range dropped {
		w.unsubscribe(m, name)
	}
	for _, name := range added {
		w.subscribe(m, name)
	}
	maps.DeleteFunc(m.tombstones, func(name string, _ int64) bool { return !slices.Contains(names, name) })
	return refused, false
}

func (w *world) deleteThread(s *topicModel, name string) {
	for _, p := range s.lites[name].copies {
		w.remove(p)
	}
	delete(s.lites, name)
}

// expireIdle counts the lite topics that it deletes.
func (w *world) expireIdle(s *topicModel) (count int) {
	for name, th := range s.lites {
		switch {
		case w.clock-th.idleFrom < cmp.Or(s.idle, s.retention):
		case s.idle == 0 && s.keepUnacked && th.first() < len(th.copies):
		default:
			w.deleteThread(s, name)
			count++
		}
	}
	return count
}
