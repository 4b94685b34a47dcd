package timer

import (
	"math"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
)

// Cause is why a timer was cancelled. The values are stored.
type Cause uint64

// The causes.
const (
	ByHandle Cause = iota + 1
	ByKey
	Replaced
)

// Replicas must agree on these.
const (
	// DescribedCancels is how many of the latest cancels a look-up finds, at least, while they are remembered.
	// Each keeps a stub in the commit log, so without a bound a mass cancel would free little disk.
	DescribedCancels = 100_000
	chapterCancels   = DescribedCancels / 4
)

// Cancellation is what a look-up learns of a cancelled timer. Its times are in Unix milliseconds.
type Cancellation struct {
	Cause   Cause
	At, Due int64
}

// CancelLog describes the latest cancels, from feature level 3.
type CancelLog struct {
	kv       *kv.Store
	chapters []chapter
	// begun counts the chapters so far.
	begun uint64
	// cutAt is the time of the last cancel that was dropped for want of room, or 0.
	cutAt int64
}

// chapter is consecutive cancels that share a key prefix, and so go by one range deletion.
type chapter struct {
	number, count uint64
	// first and last are on the lease clock.
	first, last int64
}

func cancelLogKey() kv.Key { return kv.TableCancelEras.Key().Byte('c') }

func (c chapter) key(position uint64) kv.Key { return cancelLogKey().Uint(c.number, position) }

// Cancels returns the log of cancels.
func (s *Store) Cancels() *CancelLog { return &s.cancels }

func (l *CancelLog) add(t Timer, cause Cause, memory Memory) {
	if n := len(l.chapters); n == 0 || l.chapters[n-1].count == chapterCancels || memory.Clock-l.chapters[n-1].first > memory.Millis/erasPerMemory {
		l.makeRoom()
		l.chapters, l.begun = append(l.chapters, chapter{number: l.begun, first: memory.Clock}), l.begun+1
	}
	current := &l.chapters[len(l.chapters)-1]
	current.count, current.last = current.count+1, memory.Clock
	l.kv.Set(current.key(t.Position), kv.Varints(uint64(memory.Clock-current.first), uint64(cause), uint64(memory.StampMs), uint64(t.Due)))
}

func (l *CancelLog) makeRoom() {
	var total uint64
	for _, c := range l.chapters {
		total += c.count
	}
	for len(l.chapters) > 0 && total-l.chapters[0].count >= DescribedCancels {
		total, l.cutAt = total-l.chapters[0].count, l.chapters[0].last
		l.dropOldest()
	}
}

func (l *CancelLog) dropOldest() {
	l.kv.DeletePrefix(cancelLogKey().Uint(l.chapters[0].number))
	l.chapters = l.chapters[1:]
}

func (l *CancelLog) canForget(memory Memory) bool {
	return len(l.chapters) > 0 && memory.Clock-l.chapters[0].last > memory.Millis
}

// Find describes the cancel of the timer at a position, if that is remembered.
func (l *CancelLog) Find(position uint64, memory Memory) (_ Cancellation, known bool) {
	for _, c := range l.chapters {
		if value, found := l.kv.Get(c.key(position)); found {
			var since, cause, at, due uint64
			kv.CutVarints(value, &since, &cause, &at, &due)
			return Cancellation{Cause(cause), int64(at), int64(due)}, memory.Clock-c.first-int64(since) <= memory.Millis
		}
	}
	return Cancellation{}, false
}

// Reach is for how many milliseconds back Find knows every cancel.
func (l *CancelLog) Reach(memory Memory) int64 {
	if l.cutAt == 0 {
		return memory.Millis
	}
	return min(memory.Millis, max(memory.Clock-l.cutAt, 1))
}

// Oldest is a time on the lease clock that no cancel in the log precedes.
func (l *CancelLog) Oldest() int64 {
	if len(l.chapters) == 0 {
		return math.MaxInt64
	}
	return l.chapters[0].first
}

// Within returns a function that lists, in no order, the log's timers from one position up to another,
// however old. It may run outside the state's lock, on a view that was taken in this same step.
func (l *CancelLog) Within(view *kv.View) func(from, to uint64) ([]uint64, error) {
	chapters := slices.Clone(l.chapters)
	return func(from, to uint64) (positions []uint64, _ error) {
		for _, c := range chapters {
			err := view.Scan(c.key(from), c.key(to), func(key kv.Key, _ []byte) bool {
				position, _ := key[len(key)-8:].CutUint()
				positions = append(positions, position)
				return true
			})
			if err != nil {
				return nil, err
			}
		}
		return positions, nil
	}
}

func loadCancelLog(store *kv.Store) CancelLog {
	l := CancelLog{kv: store}
	var cutAt, first, last uint64
	rest, _ := store.Get(cancelLogKey())
	for rest = kv.CutVarints(rest, &l.begun, &cutAt); len(rest) > 0; {
		var c chapter
		rest = kv.CutVarints(rest, &c.number, &c.count, &first, &last)
		c.first, c.last = int64(first), int64(last)
		l.chapters = append(l.chapters, c)
	}
	l.cutAt = int64(cutAt)
	return l
}

func (l *CancelLog) flush() {
	if l.begun == 0 {
		return
	}
	value := kv.Varints(l.begun, uint64(l.cutAt))
	for _, c := range l.chapters {
		value = append(value, kv.Varints(c.number, c.count, uint64(c.first), uint64(c.last))...)
	}
	l.kv.Set(cancelLogKey(), value)
}
