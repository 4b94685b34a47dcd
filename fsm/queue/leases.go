package queue

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Never is the time of an event that is not coming.
const Never = math.MaxInt64

// class says what happens when a lease runs out.
type class int

const (
	retry class = iota
	lastAttempt
	// follower does nothing: it is behind another message of its run.
	follower
	// parked has run out already, and waits for a poll with another filter.
	parked
	classes
)

func classOf(lease *statepb.LeaseState) class {
	switch {
	case lease.Parked:
		return parked
	case isFollower(lease):
		return follower
	case lease.LastAttempt:
		return lastAttempt
	}
	return retry
}

type deadline struct {
	until  int64
	offset uint64
}

func (d deadline) compare(other deadline) int {
	if d.until != other.until {
		return cmp.Compare(d.until, other.until)
	}
	return cmp.Compare(d.offset, other.offset)
}

// leases is one cursor's leases, indexed by offset and by deadline. A new lease is hot: in
// memory only. Most are acked while hot, and never cost a write. Spill moves the others to the
// KV store, where they are cold.
type leases struct {
	shared *shared
	prefix kv.Key
	count  [classes]uint64

	hot      map[uint64]*statepb.LeaseState
	hotCount [classes]uint64
	// hotOrder leaves out the endless leases, which no scan would return.
	hotOrder [classes]*btree.BTreeG[deadline]
	// The leases of one poll are neighbours, so each search starts where the last ended.
	addedAt, removedAt btree.PathHint
	// No cold lease ends before coldFloor. Scans start there, so they do not pass the same
	// tombstones again and again.
	coldFloor [classes]deadline
	// holders has, hot or cold, the offsets that each push consumer holds.
	holders map[string]*roaring64.Bitmap
	// pulled has, hot or cold, the leases that pulls have taken, by holder.
	pulled map[string]*pulledSet
}

func (l *leases) leaseKey(offset uint64) kv.Key { return l.prefix.Byte('l').Uint(offset) }

func (l *leases) orderPrefix(kind class) kv.Key { return l.prefix.Byte("rxgp"[kind]) }

func (l *leases) orderKey(kind class, d deadline) kv.Key {
	return l.orderPrefix(kind).Uint(uint64(d.until), d.offset)
}

func (l *leases) total() uint64 {
	return l.count[retry] + l.count[lastAttempt] + l.count[follower] + l.count[parked]
}

func isEndless(lease *statepb.LeaseState) bool {
	return lease.UntilClock == Never && classOf(lease) == retry
}

func (l *leases) get(offset uint64) *statepb.LeaseState {
	if lease := l.hot[offset]; lease != nil {
		return lease
	}
	if l.total() == uint64(len(l.hot)) {
		return nil
	}
	lease := &statepb.LeaseState{}
	if !l.shared.kv.Read(l.leaseKey(offset), lease) {
		return nil
	}
	return lease
}

// listed is get for an offset that must have a lease. It fails the KV store if there is none.
func (l *leases) listed(offset uint64) *statepb.LeaseState {
	lease := l.get(offset)
	if lease == nil {
		l.shared.kv.Fail(fmt.Errorf("damaged state: offset %d has the end of a lease, but no lease", offset))
	}
	return lease
}

// add takes a lease for an offset that has none.
func (l *leases) add(offset uint64, lease *statepb.LeaseState) {
	kind := classOf(lease)
	if l.hot == nil {
		l.hot = make(map[uint64]*statepb.LeaseState)
	}
	if !isEndless(lease) {
		if l.hotOrder[kind] == nil {
			l.hotOrder[kind] = btree.NewBTreeGOptions(
				func(a, b deadline) bool { return a.compare(b) < 0 }, btree.Options{NoLocks: true})
		}
		l.hotOrder[kind].SetHint(deadline{lease.UntilClock, offset}, &l.addedAt)
	}
	l.hot[offset] = lease
	l.hotCount[kind]++
	l.count[kind]++
	l.shared.hotLeases++
	if lease.Held {
		l.addHolder(lease.Holder, offset)
	}
	if isPulled(lease) {
		l.addPulled(lease.Holder, *lease.QueueOffset, offset)
	}
}

// remove drops a lease that get returned and that has not been changed since.
func (l *leases) remove(offset uint64, lease *statepb.LeaseState) {
	kind, end := classOf(lease), deadline{lease.UntilClock, offset}
	l.count[kind]--
	if lease.Held {
		l.removeHolder(lease.Holder, offset)
	}
	if isPulled(lease) {
		l.removePulled(lease.Holder, *lease.QueueOffset)
	}
	if l.hot[offset] != nil {
		delete(l.hot, offset)
		if !isEndless(lease) {
			l.hotOrder[kind].DeleteHint(end, &l.removedAt)
		}
		l.hotCount[kind]--
		l.shared.hotLeases--
		return
	}
	l.shared.kv.Delete(l.leaseKey(offset))
	l.shared.kv.Delete(l.orderKey(kind, end))
	if lease.Held {
		l.shared.kv.Delete(l.holderKey(offset))
	}
	if isPulled(lease) {
		l.shared.kv.Delete(l.pulledKey(offset))
	}
}

func (l *leases) spill() {
	for offset, lease := range l.hot {
		kind, end := classOf(lease), deadline{lease.UntilClock, offset}
		l.shared.kv.Write(l.leaseKey(offset), lease)
		l.shared.kv.Set(l.orderKey(kind, end), nil)
		if lease.Held {
			l.shared.kv.Set(l.holderKey(offset), []byte(lease.Holder))
		}
		if isPulled(lease) {
			l.shared.kv.Set(l.pulledKey(offset), append(kv.Varints(*lease.QueueOffset), lease.Holder...))
		}
		if end.compare(l.coldFloor[kind]) < 0 {
			l.coldFloor[kind] = end
		}
	}
	l.shared.hotLeases -= len(l.hot)
	l.hot, l.hotCount, l.hotOrder = nil, [classes]uint64{}, [classes]*btree.BTreeG[deadline]{}
}

// expired returns the first leases of a class that have run out, and a time
// before which no other runs out.
func (l *leases) expired(kind class, clock int64, limit int) (found []deadline, next int64) {
	next = Never
	collect := func() func(deadline) bool {
		room := limit
		return func(d deadline) bool {
			if d.until > clock || room == 0 {
				next = min(next, d.until)
				return false
			}
			found = append(found, d)
			room--
			return true
		}
	}
	if l.hotOrder[kind] != nil {
		l.hotOrder[kind].Scan(collect())
	}
	switch {
	case l.count[kind] == l.hotCount[kind]:
		l.coldFloor[kind] = deadline{until: Never}
	case l.coldFloor[kind].until > clock:
		next = min(next, l.coldFloor[kind].until)
	default:
		l.scanCold(kind, collect())
		slices.SortFunc(found, deadline.compare)
	}
	if len(found) > limit {
		found, next = found[:limit], found[limit].until
	}
	return found, next
}

// running counts the leases of a class that have not run out. Its cost follows the fewer of
// those and the others, since a group that is away may have millions of either.
func (l *leases) running(kind class, clock int64) uint64 {
	for limit := 256; ; limit *= 4 {
		if due, _ := l.expired(kind, clock, limit); len(due) < limit {
			return l.count[kind] - uint64(len(due))
		}
		cold := 0
		l.shared.kv.Scan(l.orderKey(kind, deadline{until: clock + 1}), l.orderPrefix(kind).End(), func(kv.Key, []byte) bool {
			cold++
			return cold < limit
		})
		if cold < limit {
			return uint64(cold) + l.hotRunning(kind, clock)
		}
	}
}

func (l *leases) hotRunning(kind class, clock int64) uint64 {
	count := l.hotCount[kind]
	if l.hotOrder[kind] != nil {
		l.hotOrder[kind].Scan(func(d deadline) bool {
			if d.until <= clock {
				count--
			}
			return d.until <= clock
		})
	}
	return count
}

func (l *leases) scanCold(kind class, visit func(deadline) bool) {
	prefix, first := l.orderPrefix(kind), true
	l.shared.kv.Scan(l.orderKey(kind, l.coldFloor[kind]), prefix.End(), func(key kv.Key, _ []byte) bool {
		until, rest := key[len(prefix):].CutUint()
		offset, _ := rest.CutUint()
		d := deadline{int64(until), offset}
		if first {
			l.coldFloor[kind], first = d, false
		}
		return visit(d)
	})
}
