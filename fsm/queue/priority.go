package queue

import "github.com/ferrymq/ferry/fsm/kv"

// A message above the lowest priority is also listed under its priority, and a
// cursor has a place in each list. So a poll finds it behind any backlog.

func (x *Index) priorityKey(level uint8, offset uint64) kv.Key {
	return kv.TablePriorities.Key().Uint(x.topic).Byte(level).Uint(offset)
}

// slot returns a level's element of a list that starts at level 1.
func slot(list *[]uint64, level uint8) *uint64 {
	for len(*list) < int(level) {
		*list = append(*list, 0)
	}
	return &(*list)[level-1]
}

func (x *Index) rank(level uint8, offset uint64) {
	x.shared.kv.Set(x.priorityKey(level, offset), nil)
	*slot(&x.state.PriorityEnds, level) = offset + 1
}

func (b *Batch) scanPriority(level uint8) {
	c := b.cursor
	next, end := slot(&c.state.PriorityNext, level), c.index.state.PriorityEnds[level-1]
	if *next = max(*next, c.finished.floor); *next >= end || b.Full() {
		return
	}
	c.shared.kv.Scan(c.index.priorityKey(level, *next), c.index.priorityKey(level, end), func(key kv.Key, _ []byte) bool {
		offset, _ := key[len(key)-8:].CutUint()
		if entry, ok := b.entry(offset); !ok || !b.look(offset, entry) {
			return false
		}
		*next = offset + 1
		return !b.Full()
	})
}
