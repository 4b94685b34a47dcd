package timer

import (
	"github.com/tidwall/btree"
)

const (
	// wheelSlots is the wheel's span, at a millisecond a slot.
	wheelSlots = 1024
	// A topic's share of the wheel is an equal part, within these bounds.
	leastPerLane = 16
	mostPerLane  = 8 << 10
)

// near is the part of a lane that is loaded into the wheel.
type near struct {
	timers *btree.BTreeG[dueKey]
	// Every pending timer before loaded is in timers.
	loaded dueKey
	// The timers before fired are in a fire command that is not settled yet.
	// The others are armed.
	fired dueKey
	// The lane is in the slot of wakeAt, its first armed timer's due time, if
	// it has one.
	wakeAt  int64
	slotted bool
}

// wheel finds the topics that have a timer due. A topic sits in one slot only,
// so a burst on one topic takes no room from the others.
type wheel struct {
	slots [wheelSlots]map[*lane]struct{}
	// No lane is slotted before hand.
	hand     int64
	capacity int
	// occupied counts the lanes that have timers in the wheel.
	occupied int
	// Timers due by horizon belong in the wheel.
	horizon int64
	// refill is the lanes that may have such timers on disk only.
	refill map[*lane]struct{}
	// wake is signalled when a timer is due before planned, the time that the last Plan gave.
	wake    chan struct{}
	planned int64
}

func (w *wheel) init(capacity int) {
	w.capacity = capacity
	w.refill = make(map[*lane]struct{})
	w.wake = make(chan struct{}, 1)
}

func (w *wheel) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *wheel) added(l *lane, m dueKey) {
	switch {
	case m.before(l.loaded):
		w.insert(l, m)
		w.reslot(l)
	case m.due <= w.horizon:
		w.refill[l] = struct{}{}
	}
	if m.due < w.planned {
		w.signal()
	}
}

// insert keeps the lane's earliest timers, and sends the loading cursor back
// for any that it has to drop.
func (w *wheel) insert(l *lane, m dueKey) {
	if l.timers == nil {
		l.timers = btree.NewBTreeGOptions(dueKey.before, btree.Options{NoLocks: true})
		w.occupied++
	}
	l.timers.Load(m) // As Set, and quicker for a new last.
	w.trim(l)
}

func (w *wheel) trim(l *lane) {
	for l.timers != nil && l.timers.Len() > min(max(w.capacity/w.occupied, leastPerLane), mostPerLane) {
		last, _ := l.timers.PopMax()
		l.loaded = earlier(l.loaded, last)
	}
}

func (w *wheel) remove(l *lane, m dueKey) {
	if l.timers == nil {
		return
	}
	if first, _ := l.timers.Min(); first == m {
		l.timers.PopMin()
	} else {
		l.timers.Delete(m)
	}
	if l.timers.Len() == 0 {
		l.timers = nil
		w.occupied--
	}
}

// purge removes the lane's timers that dead picks, looking no further than end.
func (w *wheel) purge(l *lane, end dueKey, dead func(dueKey) bool) (purged []dueKey) {
	l.ascend(dueKey{}, func(m dueKey) bool {
		if m.before(end) && dead(m) {
			purged = append(purged, m)
		}
		return m.before(end)
	})
	for _, m := range purged {
		w.remove(l, m)
	}
	return purged
}

func (w *wheel) forget(l *lane) {
	if l.timers != nil {
		l.timers = nil
		w.occupied--
	}
	w.reslot(l)
	delete(w.refill, l)
}

func (n *near) ascend(from dueKey, visit func(dueKey) bool) {
	if n.timers != nil {
		n.timers.Ascend(from, visit)
	}
}

func (n *near) holds(m dueKey) bool {
	if n.timers == nil {
		return false
	}
	_, found := n.timers.Get(m)
	return found
}

func (w *wheel) slot(due int64) *map[*lane]struct{} { return &w.slots[uint64(due)%wheelSlots] }

// reslot moves a lane to the slot of its first armed timer.
func (w *wheel) reslot(l *lane) {
	if l.slotted {
		delete(*w.slot(l.wakeAt), l)
		l.slotted = false
	}
	if l.Paused {
		return
	}
	l.ascend(l.fired, func(m dueKey) bool {
		slot := w.slot(m.due)
		if *slot == nil {
			*slot = make(map[*lane]struct{})
		}
		(*slot)[l] = struct{}{}
		l.wakeAt, l.slotted = m.due, true
		w.hand = min(w.hand, m.due)
		return false
	})
}

// turn moves the hand past now, and returns the lanes that it passed. The
// caller reslots each.
func (w *wheel) turn(now int64) (due []*lane) {
	for at := max(w.hand, now-wheelSlots+1); at <= now; at++ {
		for l := range *w.slot(at) {
			if l.wakeAt <= now {
				due = append(due, l)
			}
		}
	}
	w.hand = now + 1
	return due
}

// next returns the first time, up to limit, at which turn may find a lane.
func (w *wheel) next(limit int64) int64 {
	for at := w.hand; at < limit && at-w.hand < wheelSlots; at++ {
		if len(*w.slot(at)) > 0 {
			return at
		}
	}
	return limit
}
