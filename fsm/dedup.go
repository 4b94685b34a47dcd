package fsm

import (
	"sort"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// dedupSends is how many of the latest sends are covered. Replicas must
	// agree on it.
	dedupSends      = 2_000_000
	dedupLeastSlots = 1024
)

// dedup maps the hash of a topic and a message id to the positions of recent
// sends. It only proposes candidates: the record decides. So replicas may trim
// it at different moments, and still give the same answers.
//
// Sends are numbered, and kept in a ring. Each links to the one before it in
// its bucket, and a chain ends at the first number that has left the ring, so
// forgetting a send costs nothing. That is 20 bytes a send, with no pointers.
type dedup struct {
	limit       uint32
	ring        []send
	newest      []uint32
	first, next uint32
}

type send struct {
	position       uint64
	hash, previous uint32
}

func dedupHash(topic uint64, id string) uint32 {
	return uint32(xxhash.Sum64String(id) + topic*0x9e3779b97f4a7c15)
}

func (d *dedup) count() uint32 { return d.next - d.first }

func (d *dedup) at(number uint32) *send { return &d.ring[number&uint32(len(d.ring)-1)] }

func (d *dedup) add(hash uint32, position uint64) {
	if d.count() == d.limit {
		d.first++
	}
	if int(d.count()) == len(d.ring) {
		d.resize(max(dedupLeastSlots, 2*len(d.ring)))
	}
	bucket := &d.newest[hash&uint32(len(d.newest)-1)]
	*d.at(d.next), *bucket = send{position: position, hash: hash, previous: *bucket}, d.next
	d.next++
}

func (d *dedup) resize(slots int) {
	old := *d
	*d = dedup{limit: d.limit, ring: make([]send, slots), newest: make([]uint32, slots)}
	for number := old.first; number != old.next; number++ {
		d.add(old.at(number).hash, old.at(number).position)
	}
}

// candidates yields the positions stored under a hash, newest first.
func (d *dedup) candidates(hash uint32, visit func(position uint64) bool) {
	if len(d.ring) == 0 {
		return
	}
	// Numbers wrap, so compare distances from the oldest.
	number, bound := d.newest[hash&uint32(len(d.newest)-1)], d.count()
	for ; number-d.first < bound; number = d.at(number).previous {
		if s := d.at(number); s.hash == hash && !visit(s.position) {
			return
		}
		bound = number - d.first
	}
}

// findSend returns the receipt of a recent send of this id, or nil.
func (f *FSM) findSend(hash uint32, topic uint64, id string) (first *statepb.Stored, err error) {
	f.dedup.candidates(hash, func(position uint64) bool {
		var record *statepb.Record
		record, err = readRecord(f.log.Load(), position, f.scratch)
		if err == nil && record.TopicId == topic && record.Id == id && record.Clock >= f.root.DedupFloorClock {
			first = receipt(position, record)
			first.Duplicate = true
		}
		return first == nil && err == nil
	})
	return first, asDamage(err)
}

func (f *FSM) rememberSend(hash uint32, position uint64) {
	if d := &f.dedup; int(d.count()) == len(d.ring) {
		f.trimDedup()
		// Unless much went, grow now rather than search again a few sends on.
		if int(d.count()) > len(d.ring)*3/4 && len(d.ring) < int(d.limit) {
			d.resize(2 * len(d.ring))
		}
	}
	f.dedup.add(hash, position)
	f.root.LastSendClock = f.root.Clock
}

// trimDedup forgets the sends that have left the window. Keeping too many is
// harmless, so a record that cannot be read counts as inside it.
func (f *FSM) trimDedup() {
	d := &f.dedup
	if f.root.LastSendClock < f.root.DedupFloorClock {
		d.first = d.next
	}
	d.first += uint32(sort.Search(int(d.count()), func(i int) bool {
		record, err := readRecord(f.log.Load(), d.at(d.first+uint32(i)).position, f.scratch)
		return err != nil || record.Clock >= f.root.DedupFloorClock
	}))
	for len(d.ring) > dedupLeastSlots && int(d.count()) < len(d.ring)/8 {
		d.resize(len(d.ring) / 2)
	}
}

// dedupFrom is the position from which loadDedup finds the same sends again.
func (f *FSM) dedupFrom() uint64 {
	if f.dedup.count() == 0 {
		return f.log.Load().End()
	}
	return f.dedup.at(f.dedup.first).position
}

func loadDedup(log *commitlog.Log, from uint64) (dedup, error) {
	d := dedup{limit: dedupSends}
	err := log.Scan(from, log.End(), func(position uint64, payload []byte) error {
		var record statepb.Record
		err := record.UnmarshalVTUnsafe(payload)
		if !isCopy(&record) {
			d.add(dedupHash(record.TopicId, record.Id), position)
		}
		return err
	})
	return d, err
}

// dedupOutlived reports whether every send has left the window by clock, while
// the state, whose time moves only with entries, still has some inside it.
func (f *FSM) dedupOutlived(clock int64) bool {
	last := f.root.LastSendClock
	return last != 0 && last >= f.root.DedupFloorClock && last < clock-f.root.Settings.GetDedupWindowMs()
}
