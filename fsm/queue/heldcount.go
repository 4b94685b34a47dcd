package queue

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// CountHeld counts, by holder, the messages that a cursor has handed out and had no answer for. A pull's
// holder is its queue. Only a simple consumer's leases must be looked at one by one, which
// spends the budget: 1 in memory, and coldCost in the KV store. The count is not whole if that runs out.
func CountHeld(c *Cursor, clock int64, budget *int) (held map[string]uint64, whole bool) {
	const coldCost = 16
	l := &c.leases
	held = make(map[string]uint64, len(l.holders)+len(l.pulled))
	for holder, offsets := range l.holders {
		held[holder] += offsets.GetCardinality()
	}
	for holder, set := range l.pulled {
		held[holder] += uint64(set.len())
	}
	if l.total()-l.count[parked] == l.heldCount()+l.pulledCount() {
		return held, true
	}
	whole = true
	count := func(cost int, lease *statepb.LeaseState) bool {
		if lease != nil && !lease.Push && !lease.Held && !lease.Parked && !isPulled(lease) && !waits(lease) && lease.UntilClock > clock {
			held[lease.Holder]++
		}
		whole = *budget >= cost
		*budget -= cost
		return whole
	}
	for _, lease := range l.hot {
		if !count(1, lease) {
			break
		}
	}
	for kind := range parked {
		if whole && l.count[kind] > l.hotCount[kind] {
			l.shared.kv.Scan(l.orderKey(kind, deadline{until: clock + 1}), l.orderKey(kind, deadline{until: Never}), func(key kv.Key, _ []byte) bool {
				_, rest := key[len(l.orderPrefix(kind)):].CutUint()
				offset, _ := rest.CutUint()
				return count(coldCost, l.get(offset))
			})
		}
	}
	return held, whole
}
