package timer

import (
	"cmp"
	"slices"
)

const (
	// Every sweepMillis, each lane is loaded to lookaheadMillis from then.
	sweepMillis     = 250
	lookaheadMillis = 1000
	// batchTimers bounds one fire command, and so the pause in apply.
	batchTimers = 4096
)

// Batch is the timers that one fire command should fire.
type Batch struct {
	Until  int64
	Shares []Share
}

// Share is one topic's part of a batch.
type Share struct {
	Topic uint64
	Count int
}

// Wake is signalled when Plan should be called before the time that it gave.
// Any goroutine may wait on it.
func (s *Store) Wake() <-chan struct{} { return s.wheel.wake }

// Plan returns the timers that are due at now, or nil, and when to call again.
// The timers in a batch are in flight: no later batch holds them until Settle.
// Topics share a batch equally, so a burst on one holds up no other.
func (s *Store) Plan(now int64) (batch *Batch, again int64) {
	w := &s.wheel
	if sweptAt := w.horizon - lookaheadMillis; now >= sweptAt+sweepMillis || now < sweptAt {
		s.sweep(now)
	}
	for l := range w.refill {
		s.heal(l)
		s.load(l)
		w.reslot(l)
	}
	clear(w.refill)

	due := w.turn(now)
	// When there are more topics than room, the longest overdue go first.
	slices.SortFunc(due, func(a, b *lane) int {
		return cmp.Or(cmp.Compare(a.wakeAt, b.wakeAt), cmp.Compare(a.topic, b.topic))
	})
	var shares []Share
	room := batchTimers
	for i, l := range due {
		s.heal(l)
		if count := l.take(now, min(room, max(1, room/(len(due)-i)))); count > 0 {
			shares = append(shares, Share{Topic: l.topic, Count: count})
			room -= count
		}
		w.reslot(l)
	}
	w.planned = w.next(w.horizon - lookaheadMillis + sweepMillis)
	if len(shares) == 0 {
		return nil, w.planned
	}
	return &Batch{Until: now, Shares: shares}, w.planned
}

func (s *Store) sweep(now int64) {
	w := &s.wheel
	w.horizon = now + lookaheadMillis
	for _, l := range s.lanes {
		if l.timers != nil || !l.Paused && l.first.due <= w.horizon {
			w.trim(l)
			w.refill[l] = struct{}{}
		}
	}
}

// load reads timers into the wheel, up to the horizon or the lane's share.
func (s *Store) load(l *lane) {
	from, end := l.loaded, dueKey{due: s.wheel.horizon + 1}
	if !from.before(end) {
		return
	}
	if from.before(l.first) {
		from = l.first
	}
	full := false
	s.scanDue(l.topic, from, end, func(m dueKey) bool {
		l.loaded = m.successor()
		s.wheel.insert(l, m)
		full = !m.before(l.loaded)
		return !full
	})
	if !full {
		l.loaded = end
	}
}

// take marks up to limit timers that are due as in flight.
func (l *lane) take(now int64, limit int) (count int) {
	l.ascend(l.fired, func(m dueKey) bool {
		if m.due > now || count == limit {
			return false
		}
		l.fired = m.successor()
		count++
		return true
	})
	return count
}

// Settle ends a batch, whether or not its command was applied. Timers that it did not fire are
// armed again.
func (s *Store) Settle(batch *Batch) {
	for _, share := range batch.Shares {
		if l := s.lanes[share.Topic]; l != nil {
			l.fired = dueKey{}
			s.wheel.refill[l] = struct{}{}
		}
	}
}
