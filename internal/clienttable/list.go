package clienttable

import (
	"cmp"
	"encoding/base64"
	"strings"
	"time"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// rowKey orders the list. Sightings with one key are of one row.
type rowKey struct {
	id, group, topic, user string
	protocol               apipb.ClientProtocol
}

func keyOf(c *apipb.Client) rowKey { return rowKey{c.ClientId, c.Group, c.Topic, c.User, c.Protocol} }

func (k rowKey) less(other rowKey) bool {
	if k.id != other.id {
		return k.id < other.id
	}
	return cmp.Or(strings.Compare(k.group, other.group), strings.Compare(k.topic, other.topic), strings.Compare(k.user, other.user), cmp.Compare(k.protocol, other.protocol)) < 0
}

func (k rowKey) token() string {
	encoded, _ := (&apipb.Client{ClientId: k.id, Group: k.group, Topic: k.topic, User: k.user, Protocol: k.protocol}).MarshalVT() // It cannot fail.
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// after returns the key that a page follows. That of the first page is less than any row's.
func after(page string) (rowKey, error) {
	last := &apipb.Client{}
	encoded, err := base64.RawURLEncoding.DecodeString(page)
	if err != nil || last.UnmarshalVT(encoded) != nil || page != "" && last.Topic == "" {
		return rowKey{}, fault.BadPage(page, "a list of clients")
	}
	return keyOf(last), nil
}

// CheckPage refuses a token that no list of clients has given.
func CheckPage(page string) error {
	_, err := after(page)
	return err
}

type row struct {
	key      rowKey
	sighting *forwardpb.Sighting
}

// page keeps the first rows of those that it is offered in any order.
type page struct {
	rows  *btree.BTreeG[row]
	limit int
	// end, if more is set, is the key after which rows may be missing.
	end  rowKey
	more bool
}

func newPage(limit uint32) *page {
	return &page{rows: btree.NewBTreeGOptions(func(a, b row) bool { return a.key.less(b.key) }, btree.Options{NoLocks: true}), limit: limits.PageSize(limit)}
}

func (p *page) wants(key rowKey) bool { return !p.more || !p.end.less(key) }

// add lets the latest sighting describe a row, and any of them vouch for its life.
func (p *page) add(next *forwardpb.Sighting) {
	key := keyOf(next.Client)
	if known, found := p.rows.Get(row{key: key}); found {
		earlier := known.sighting
		if earlier.AgeUs < next.AgeUs {
			earlier, next = next, earlier
		}
		if !earlier.Left {
			next.Client.SilentMs, next.Overdue = min(next.Client.SilentMs, earlier.Client.SilentMs), next.Overdue && earlier.Overdue
		}
	}
	if p.rows.Set(row{key, next}); p.rows.Len() > p.limit {
		p.rows.PopMax()
		last, _ := p.rows.Max()
		p.end, p.more = last.key, true
	}
}

// Sightings returns this node's page for a request. Sees picks the uses that the caller may know of.
func (t *Table) Sightings(request *apipb.ClientsRequest, sees func(group, topic string) bool) *forwardpb.Sightings {
	reply := &forwardpb.Sightings{}
	from, err := after(request.GetPage())
	if t == nil || err != nil {
		return reply
	}
	found, part := newPage(request.GetLimit()), strings.ToLower(request.GetMatch())
	for i := range t.shards {
		s := &t.shards[i]
		s.mu.Lock()
		now := t.now()
		reply.Full = reply.Full || now.Sub(s.fullAt) < Silence
		for key, c := range s.clients {
			if c.ID < from.id || found.more && c.ID > found.end.id || !c.mentions(part) {
				continue
			}
			for at, u := range c.uses {
				if here := (rowKey{c.ID, at.group, at.topic, c.User, key.Protocol}); asksFor(request, at) && from.less(here) && found.wants(here) &&
					!c.expired(key, u, now) && sees(at.group, at.topic) {
					found.add(c.sighting(key, at, u, now))
				}
			}
		}
		s.mu.Unlock()
	}
	for _, row := range found.rows.Items() {
		reply.Sightings = append(reply.Sightings, row.sighting)
	}
	reply.More = found.more
	return reply
}

func asksFor(request *apipb.ClientsRequest, at place) bool {
	role := apipb.ClientRole_CLIENT_ROLE_CONSUMER
	if at.group == "" {
		role = apipb.ClientRole_CLIENT_ROLE_PRODUCER
	}
	return cmp.Or(request.GetTopic(), at.topic) == at.topic && cmp.Or(request.GetGroup(), at.group) == at.group && cmp.Or(request.GetRole(), role) == role
}

func (d *Details) mentions(lower string) bool {
	return lower == "" || strings.Contains(strings.ToLower(d.ID), lower) || strings.Contains(d.Address, lower) || strings.Contains(strings.ToLower(d.User), lower)
}

func (c *client) sighting(key Key, at place, u *use, now time.Time) *forwardpb.Sighting {
	return &forwardpb.Sighting{AgeUs: now.Sub(u.calledAt).Microseconds(), Left: u.left, Overdue: c.overdue(key, u, now), Client: &apipb.Client{
		ClientId: c.ID, Group: at.group, Topic: at.topic, Kind: u.kind, Protocol: key.Protocol, Language: c.Language, Version: c.Version,
		User: c.User, Address: c.Address, Tags: u.filter.Tags, Sql: u.filter.SQL, SilentMs: c.silence(u, now).Milliseconds(),
	}}
}

// Merge makes one page of the nodes' pages for a request, without the clients that have left.
func Merge(pages []*forwardpb.Sightings, limit uint32) (merged []*forwardpb.Sighting, nextPage string) {
	found := newPage(limit)
	for _, one := range pages {
		if count := len(one.GetSightings()); one.GetMore() && count > 0 {
			if last := keyOf(one.Sightings[count-1].Client); found.wants(last) {
				found.end, found.more = last, true
			}
		}
	}
	for _, one := range pages {
		for _, sighting := range one.GetSightings() {
			if found.wants(keyOf(sighting.Client)) {
				found.add(sighting)
			}
		}
	}
	for _, row := range found.rows.Items() {
		if !row.sighting.Left {
			merged = append(merged, row.sighting)
		}
	}
	if found.more {
		nextPage = found.end.token()
	}
	return merged, nextPage
}
