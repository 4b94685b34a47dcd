package query

import (
	"cmp"
	"errors"
	"sort"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/refusal"
)

// errJustFired says that a timer fired after its offset was looked for.
var errJustFired = errors.New("the timer has just fired")

// firedAt returns the offset of a timer's message, or nil if the message is not in its topic.
func (r *Reader) firedAt(topic, position uint64) (*uint64, error) {
	var (
		index queue.Reader
		near  uint64
		due   int64
	)
	rows, err := state.Read(r.state, func(v *state.View) (_ *kv.View, err error) {
		var pending, known bool
		if due, pending, known = v.Timers.Due(topic, position); pending || !known {
			return nil, nil
		}
		// The message became visible when it was due or later, and usually at once.
		if near, err = v.Queues.Index(topic).Search(due); err != nil {
			return nil, v.Damage.Report(err)
		}
		rows, err := v.KVSnapshot()
		index = v.Queues.Index(topic).Snapshot(queue.NewBlockCache(rows))
		return rows, err
	})
	if rows == nil {
		return nil, err
	}
	offset, err := index.Find(rows, skipEarlierTimers(index, near, due, position), position)
	if err = errors.Join(err, rows.Close()); offset == nil {
		return nil, refusal.FiredTimerNotIndexed(err)
	}
	return offset, nil
}

// skipEarlierTimers returns an offset near a timer's in a burst that starts at from. Timers fire in
// order of due time and position. The result is only a hint, so errors are left to the search.
func skipEarlierTimers(index queue.Reader, from uint64, due int64, position uint64) uint64 {
	const step = 128
	isEarlier := func(steps int) bool {
		start := from + uint64(steps)*step
		for offset := start; offset < start+step; offset++ {
			entry, err := index.Get(offset)
			if err != nil {
				break
			} else if entry.Due != 0 {
				return cmp.Or(cmp.Compare(entry.Due, due), cmp.Compare(entry.Position, position)) < 0
			}
		}
		return false
	}
	bound := 1
	for isEarlier(bound) {
		bound *= 2
	}
	steps := bound/2 + sort.Search(bound-bound/2-1, func(i int) bool { return !isEarlier(bound/2 + 1 + i) })
	return from + uint64(steps)*step
}
