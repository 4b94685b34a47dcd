package queue

import (
	"fmt"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/disk"
)

// Retention sweeps past a message that some group has not finished. That message is kept: its
// entry moves from the index file to a row of the KV store. So it pins neither the messages
// behind it nor their entries on disk.

func keptKey(topic, offset uint64) kv.Key { return kv.TableKept.Key().Uint(topic, offset) }

// DecodeKept reads a row of the table of kept entries.
func DecodeKept(key kv.Key, value []byte) (offset uint64, entry Entry, err error) {
	offset, _ = key[len(key)-8:].CutUint()
	entry, err = decodeEntry(value, offset)
	return offset, entry, err
}

// Find returns the offset of the message at a position, or nil. It searches from near on, and
// then before near. The view must have been taken together with the Reader.
func (r Reader) Find(view *kv.View, near, position uint64) (found *uint64, err error) {
	for _, part := range [][2]uint64{{near, r.Next}, {r.First, near}} {
		if to := min(part[1], r.Filed); part[0] < to {
			err = view.Scan(keptKey(r.Topic, part[0]), keptKey(r.Topic, to), func(key kv.Key, value []byte) bool {
				if offset, entry, err := DecodeKept(key, value); err == nil && entry.Position == position {
					found = &offset
				}
				return found == nil
			})
		}
		for offset := max(part[0], r.Filed); offset < part[1] && found == nil && err == nil; offset++ {
			var entry Entry
			if entry, err = r.Get(offset); err == nil && entry.Position == position {
				found = new(offset)
			}
		}
		if found != nil || err != nil {
			break
		}
	}
	return found, err
}

func (x *Index) loadKept() {
	if x.First() < x.state.KeptEnd {
		x.kept = roaring64.New()
		x.kept.AddRange(x.First(), x.state.KeptEnd)
		if x.removed != nil {
			x.kept.AndNot(x.removed)
		}
	}
}

func (x *Index) keptEntry(offset uint64) (Entry, error) {
	value, found := x.shared.kv.Get(keptKey(x.topic, offset))
	if !found {
		return Entry{}, fmt.Errorf("the index of topic %d is %w: it has kept no entry for offset %d", x.topic, disk.ErrDamaged, offset)
	}
	return decodeEntry(value, offset)
}

// Swept reports whether retention has swept past an offset.
func (x *Index) Swept(offset uint64) bool { return offset < x.state.KeptEnd }

// SkipSwept returns the first offset at or after the given one that still has an entry, or
// Next.
func (x *Index) SkipSwept(offset uint64) uint64 {
	if offset >= x.state.KeptEnd || x.kept.Contains(offset) {
		return offset
	}
	offsets := x.kept.Iterator()
	if offsets.AdvanceIfNeeded(offset); offsets.HasNext() {
		return offsets.Next()
	}
	return x.state.KeptEnd
}

// dropEntry deletes the rows of an offset whose entry is no longer needed.
func (x *Index) dropEntry(offset uint64, entry Entry) {
	if entry.Priority > 0 {
		x.shared.kv.DeleteOnce(x.priorityKey(entry.Priority, offset))
	}
	if offset < x.state.KeptEnd {
		x.shared.kv.DeleteOnce(keptKey(x.topic, offset))
		x.kept.Remove(offset)
	}
}

// released is the kept messages that every group has finished since.
func (x *Index) released() *roaring64.Bitmap {
	if x.kept == nil || len(x.cursors) == 0 {
		return roaring64.New()
	}
	return x.finishedByAll(x.kept.Clone())
}

// finishedByAll removes from a set the offsets that some group has not finished.
func (x *Index) finishedByAll(set *roaring64.Bitmap) *roaring64.Bitmap {
	for _, c := range x.cursors {
		if !set.IsEmpty() && c.finished.floor <= set.Maximum() {
			finishedAbove := roaring64.And(set, c.finished.above)
			set.RemoveRange(c.finished.floor, set.Maximum()+1)
			set.Or(finishedAbove)
		}
	}
	return set
}

// sweepEnd is an offset from which on no message is finished by every group. Sweep stops
// there, so the backlog of an absent group stays in its index files.
func (x *Index) sweepEnd() uint64 {
	if len(x.cursors) == 0 {
		return 0
	}
	end := x.Next()
	for _, c := range x.cursors {
		end = min(end, c.finished.end())
	}
	return end
}

// filed is the first offset whose entry is in a file.
func (x *Index) filed() uint64 { return max(x.First(), x.state.KeptEnd) }

// sweepEntries bounds the filed entries that one Sweep goes through. Replicas must agree on it.
const sweepEntries = 8192

// entryClock remembers when the message at an offset became visible.
type entryClock struct {
	// after is the offset plus one.
	after uint64
	clock int64
}

func (x *Index) visibleBy(known *entryClock, offset uint64, clock int64) bool {
	if known.after != offset+1 {
		entry, err := x.Get(offset)
		if err != nil {
			return false
		}
		*known = entryClock{offset + 1, entry.Clock}
	}
	return known.clock <= clock
}

// CanSweep reports whether Sweep has anything to do.
func (x *Index) CanSweep(visibleBy int64) bool {
	if x.filed() < x.Next() && x.visibleBy(&x.filedClock, x.filed(), visibleBy) && x.filed() < x.sweepEnd() {
		return true
	}
	if x.noneReleased {
		return false
	}
	released := x.released()
	x.noneReleased = released.IsEmpty()
	return !x.noneReleased && x.visibleBy(&x.releasedClock, released.Minimum(), visibleBy)
}

// Sweep goes through the messages that were visible by a time, as long as step allows one
// more. It removes those that every group has finished, after calling leaving, and keeps the
// others.
func (x *Index) Sweep(visibleBy int64, step func() bool, leaving func(offset uint64, entry Entry) error) (err error) {
	next := func(offset uint64) (entry Entry, goOn bool) {
		if err == nil {
			entry, err = x.Get(offset)
		}
		return entry, err == nil && entry.Clock <= visibleBy && step()
	}
	from, taken := x.filed(), roaring64.New()
	take := func(offset uint64, entry Entry) {
		err = leaving(offset, entry)
		x.vacate(offset, entry)
		taken.Add(offset)
	}
	defer func() {
		for _, c := range x.cursors {
			c.dropPassed(taken)
			c.outcomes.dropSwept(x, from, x.filed())
			c.histories.dropLost(from, x.filed())
		}
	}()
	for offsets := x.released().Iterator(); offsets.HasNext(); {
		offset := offsets.Next()
		entry, goOn := next(offset)
		if !goOn {
			return err
		}
		take(offset, entry)
		for _, c := range x.cursors {
			c.histories.drop(offset)
		}
	}
	end, finished := min(x.sweepEnd(), from+sweepEntries), roaring64.New()
	finished.AddRange(from, end)
	x.finishedByAll(finished)
	for offset := from; offset < end; offset++ {
		entry, goOn := next(offset)
		if !goOn {
			return err
		}
		if x.Holds(offset) && finished.Contains(offset) {
			take(offset, entry)
		}
		x.passOver(offset, entry)
	}
	return err
}

// passOver moves the first entry that is in a file to the KV store, or drops it if its message
// is gone.
func (x *Index) passOver(offset uint64, entry Entry) {
	if x.kept == nil {
		x.kept = roaring64.New()
	}
	if x.Holds(offset) {
		x.shared.kv.Set(keptKey(x.topic, offset), entry.AppendTo(nil, offset))
		x.kept.Add(offset)
	} else {
		x.dropEntry(offset, entry)
	}
	x.state.KeptEnd = offset + 1
	x.touch()
}
