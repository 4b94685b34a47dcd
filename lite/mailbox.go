package lite

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/filter"
)

// Mailbox finds which of a client's subscriptions has the oldest message to hand
// out, without looking at them all.
//
// A mailbox is a cache, in memory only. Its hints may be too early but never too late, and
// Next checks each against the state. So a replica that has just built a mailbox gives the
// same answers as a replica that has maintained one.
type Mailbox struct {
	Client Client
	Parent uint64

	// asked is the key of the filter for which the hints hold.
	asked   uint64
	watches map[string]*watch
	// A watch is in at most one of these. If it is in neither, its lite topic has nothing
	// unfinished.
	ready, later *btree.BTreeG[*watch]
}

// watch is one subscription.
type watch struct {
	box  *Mailbox
	name string
	in   *btree.BTreeG[*watch]
	// Its first unfinished message is at or after offset, and not free before freeAt.
	offset uint64
	freeAt int64
}

// watched names a lite topic by its hash, as an index entry does. A collision only costs a
// lookup.
type watched struct{ parent, hash uint64 }

// Head is the first message of a lite topic that a group has not finished.
type Head struct {
	Exists bool
	// Offset is in the parent, and FreeAt on the lease clock.
	Offset uint64
	FreeAt int64
}

// Mailbox returns a client's mailbox, or nil if it has no subscription.
func (r *Registry) Mailbox(client Client, parent uint64) *Mailbox {
	if box := r.boxes[client]; box != nil || !r.kv.Has(client.key(kv.TableLiteClients)) {
		return box
	}
	client.ID = strings.Clone(client.ID)
	tree := func(compare func(a, b *watch) int) *btree.BTreeG[*watch] {
		return btree.NewBTreeGOptions(func(a, b *watch) bool {
			return cmp.Or(compare(a, b), strings.Compare(a.name, b.name)) < 0
		}, btree.Options{NoLocks: true})
	}
	box := &Mailbox{
		Client: client, Parent: parent, watches: make(map[string]*watch),
		ready: tree(func(a, b *watch) int { return cmp.Compare(a.offset, b.offset) }),
		later: tree(func(a, b *watch) int { return cmp.Compare(a.freeAt, b.freeAt) }),
	}
	r.boxes[client] = box
	r.eachName(client.key(kv.TableLiteByClient), func(name string, _ int64) { r.watch(client, name) })
	return box
}

func (r *Registry) watch(client Client, name string) {
	box := r.boxes[client]
	if box == nil {
		return
	}
	w, key := &watch{box: box, name: name}, watched{box.Parent, filter.Hash(name)}
	box.watches[name], r.watchers[key] = w, append(r.watchers[key], w)
	w.move(box.ready, 0, 0)
}

func (r *Registry) unwatch(client Client, name string) {
	box := r.boxes[client]
	if box == nil {
		return
	}
	w, key := box.watches[name], watched{box.Parent, filter.Hash(name)}
	w.move(nil, 0, 0)
	if r.watchers[key] = slices.DeleteFunc(r.watchers[key], func(other *watch) bool { return other == w }); len(r.watchers[key]) == 0 {
		delete(r.watchers, key)
	}
	if delete(box.watches, name); len(box.watches) == 0 {
		delete(r.boxes, client)
	}
}

func (w *watch) move(to *btree.BTreeG[*watch], offset uint64, freeAt int64) {
	if w.in != nil {
		w.in.Delete(w)
	}
	if w.in, w.offset, w.freeAt = to, offset, freeAt; to != nil {
		to.Set(w)
	}
}

// Arrived notes a new message of a lite topic, by the hash of its name, and wakes
// the mailboxes in which it is first in line.
func (r *Registry) Arrived(parent, hash, offset uint64, wake func(*Mailbox)) {
	for _, w := range r.watchers[watched{parent, hash}] {
		if w.in == nil {
			w.move(w.box.ready, offset, 0)
		}
		if w.in == w.box.ready {
			wake(w.box)
		}
	}
}

// Changed notes any other change to what a group can receive from a lite topic.
func (r *Registry) Changed(parent, group, hash uint64, wake func(*Mailbox)) {
	for _, w := range r.watchers[watched{parent, hash}] {
		if w.box.Client.Group == group {
			w.move(w.box.ready, 0, 0)
			wake(w.box)
		}
	}
}

// ChangedAll is Changed for every lite topic. The caller wakes every poll.
func (r *Registry) ChangedAll(group uint64) {
	for client, box := range r.boxes {
		if client.Group == group {
			box.forgetHints()
		}
	}
}

func (m *Mailbox) forgetHints() {
	for _, w := range m.watches {
		w.move(m.ready, 0, 0)
	}
}

// Next reports whether a subscription has a head that a poll could lease, with the filter that
// has this key. If so, the oldest such head is the one that look returned last.
func (m *Mailbox) Next(clock int64, filter uint64, look func(name string) Head) bool {
	if filter != m.asked {
		m.asked = filter
		m.forgetHints()
	}
	for w, found := m.later.Min(); found && w.freeAt <= clock; w, found = m.later.Min() {
		w.move(m.ready, w.offset, 0)
	}
	for w, found := m.ready.Min(); found; w, found = m.ready.Min() {
		switch head := look(w.name); {
		case !head.Exists:
			w.move(nil, 0, 0)
		case head.FreeAt > clock:
			w.move(m.later, head.Offset, head.FreeAt)
		default:
			w.move(m.ready, head.Offset, 0)
			if first, _ := m.ready.Min(); first == w {
				return true
			}
		}
	}
	return false
}

// FreeAt is, once Next has found nothing, the earliest time at which Next could find something
// without another change.
func (m *Mailbox) FreeAt() int64 {
	if w, found := m.later.Min(); found {
		return w.freeAt
	}
	return math.MaxInt64
}
