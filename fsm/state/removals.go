package state

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/timer"
)

// From feature level 3, a look-up still finds a cancelled timer, a rolled-back transaction or a deleted
// dead letter, for the cancel-memory setting. Compaction keeps the id and keys of its record for as long
// as the row exists that says so. So the answer follows from the state alone.

// Removal is how and when a message ended that no group will get.
type Removal struct {
	How  apipb.Removal
	AtMs int64
	// DueMs is when a timer was last due.
	DueMs int64
}

var cancelRemovals = map[timer.Cause]apipb.Removal{
	timer.ByHandle: apipb.Removal_REMOVAL_CANCELLED_BY_HANDLE,
	timer.ByKey:    apipb.Removal_REMOVAL_CANCELLED_BY_KEY,
	timer.Replaced: apipb.Removal_REMOVAL_REPLACED,
}

// LetterEnd returns a dead letter's removal as an event of its message's history.
func LetterEnd(how apipb.Removal) apipb.EventKind {
	if how == apipb.Removal_REMOVAL_EXPIRED {
		return apipb.EventKind_EVENT_KIND_EXPIRED
	}
	return apipb.EventKind_EVENT_KIND_PURGED
}

func removalKey(position uint64) kv.Key { return kv.Key("G").Uint(position) }

// NoteRemoval remembers the removal of the record at a position. The timer store remembers cancels itself.
func (s *State) NoteRemoval(position uint64, how apipb.Removal) {
	if s.Root.FeatureLevel >= 3 {
		s.Recent.Put(removalKey(position), kv.Varints(uint64(how), uint64(s.Root.StampMs), uint64(s.Root.Clock)), s.Root.Clock)
	}
}

// RemovalAt returns the removal of the record at a position, if that is remembered at a time on the lease clock.
func (v *View) RemovalAt(position uint64, clock int64) (_ Removal, known bool) {
	if value, found := v.Recent.Get(removalKey(position)); found {
		var how, stamp, when uint64
		kv.CutVarints(value, &how, &stamp, &when)
		return Removal{How: apipb.Removal(how), AtMs: int64(stamp)}, int64(when) > v.RecentExpiredBy(clock)
	}
	cancel, known := v.Timers.Cancels().Find(position, v.CancelMemory(clock))
	return Removal{cancelRemovals[cancel.Cause], cancel.At, cancel.Due}, known
}

// Removed returns a function that lists, in no order, the remembered removals from one position up to
// another. It may run outside the lock, on a view that was taken in this same step.
func (v *View) Removed(rows *kv.View) func(from, to uint64) ([]uint64, error) {
	cancels := v.Timers.Cancels().Within(rows)
	return func(from, to uint64) ([]uint64, error) {
		positions, err := cancels(from, to)
		if err != nil {
			return nil, err
		}
		err = kv.ScanRecent(rows, removalKey(from), removalKey(to), func(key kv.Key) {
			position, _ := key[1:].CutUint()
			positions = append(positions, position)
		})
		return positions, err
	}
}
