package timer

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
)

const (
	// chunkTimers is the size above which SplitChunks splits a chunk. Neighbours that hold half of it
	// between them are joined.
	chunkTimers = 1024
	// chunksPerRow keeps rows small, since a seek beside a large row reads all of it.
	chunksPerRow = 256
)

// chunk counts a lane's timers from first to last. Those are bounds, and need not be pending.
type chunk struct {
	first, last dueKey
	count       uint64
}

// oversized is never true of timers that share a due time, since a count takes all of them or none.
func (c chunk) oversized(most uint64) bool { return c.count > most && c.first.due != c.last.due }

// chunks are in order and disjoint, and hold every timer of a lane. A count up to any time is then a
// sum of whole chunks, and a scan of at most one. Changing a timer costs no read and no write.
type chunks []chunk

// reaching returns the index of the first chunk that does not end before m.
func (c chunks) reaching(m dueKey) int {
	low, high := 0, len(c)
	for low < high {
		if middle := (low + high) / 2; c[middle].last.before(m) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// add reports whether it has left a chunk oversized. Timers that come in order never do.
func (c *chunks) add(m dueKey, most uint64) (oversized bool) {
	all, i := *c, c.reaching(m)
	switch {
	case i < len(all) && !m.before(all[i].first):
	case i > 0 && (all[i-1].count < most || all[i-1].first.due == m.due):
		i--
		all[i].last = m
	case i < len(all) && (all[i].count < most || all[i].last.due == m.due):
		all[i].first = m
	default:
		all = slices.Insert(all, i, chunk{first: m, last: m})
	}
	all[i].count++
	*c = all
	return all[i].oversized(most)
}

func (c *chunks) remove(m dueKey, most uint64) {
	all, i := *c, c.reaching(m)
	if all[i].count--; all[i].count == 0 {
		c.drop(i)
		return
	}
	for left := max(i-1, 0); left <= i && left+1 < len(all); left++ {
		if sum := all[left].count + all[left+1].count; sum <= most/2 {
			all[left+1].first, all[left+1].count = all[left].first, sum
			c.drop(left)
			return
		}
	}
}

func (c *chunks) drop(i int) {
	switch {
	case len(*c) == 1:
		*c = nil
	case i == 0: // Firing drops the first, which so costs no copy.
		*c = (*c)[1:]
	default:
		*c = slices.Delete(*c, i, i+1)
	}
}

// SplitChunks does a bounded step of the upkeep that makes counting cheap, and reports whether more
// is left. It changes nothing that is replicated, so each replica calls it when it likes.
func (s *Store) SplitChunks() (more bool) {
	for l := range s.oversized {
		if i := slices.IndexFunc(l.chunks, func(c chunk) bool { return c.oversized(s.chunkTimers) }); i >= 0 {
			s.split(l, i)
		} else {
			delete(s.oversized, l)
		}
		break
	}
	return len(s.oversized) > 0
}

// split moves the first timers of a chunk to a new one.
func (s *Store) split(l *lane, i int) {
	rest, front := l.chunks[i], chunk{}
	size, looked := min(rest.count/2, s.chunkTimers*3/4), uint64(0)
	look := size + 1
	if rest.last == endOfTime && rest.count <= 2*s.chunkTimers {
		look = rest.count // Once its end is known, later timers start chunks of their own.
	}
	s.scanDue(l.topic, later(rest.first, l.first), rest.last.successor(), func(m dueKey) bool {
		switch looked++; {
		case looked == 1:
			front = chunk{m, m, size}
		case looked <= size:
			front.last = m
		case looked == size+1:
			rest.first = m
		}
		if looked == rest.count {
			rest.last = m
		}
		return looked < look
	})
	if looked < look {
		s.kv.Fail(errMissingTimers(l.topic))
		return
	}
	rest.count -= size
	l.chunks[i] = rest
	l.chunks = slices.Insert(l.chunks, i, front)
	s.changed[l] = struct{}{}
}

func chunksKey(topic uint64, row int) kv.Key {
	return kv.TableTimerChunks.Key().Uint(topic, uint64(row))
}

// flushChunks stores nothing below feature level 3, since an older program would take the rows
// with a snapshot and let them go stale. A single chunk is not worth a row.
func (s *Store) flushChunks(l *lane) {
	rows := 0
	if s.level >= 3 && len(l.chunks) > 1 {
		var value []byte
		for part := range slices.Chunk(l.chunks, chunksPerRow) {
			value = value[:0]
			for _, c := range part {
				value = append(value, kv.Varints(uint64(c.first.due), c.first.position, uint64(c.last.due-c.first.due), c.last.position, c.count)...)
			}
			s.kv.Set(chunksKey(l.topic, rows), value)
			rows++
		}
	}
	for row := rows; row < l.chunkRows; row++ {
		s.kv.Delete(chunksKey(l.topic, row))
	}
	l.chunkRows = rows
}

// loadChunks gives a lane that has none stored a single chunk, however large.
func (s *Store) loadChunks() {
	clear(s.oversized)
	s.kv.ScanPrefix(kv.TableTimerChunks.Key(), func(key kv.Key, value []byte) bool {
		topic, _ := key.CutUint()
		l := s.lane(topic)
		for l.chunkRows++; len(value) > 0; {
			var c chunk
			var due, width uint64
			value = kv.CutVarints(value, &due, &c.first.position, &width, &c.last.position, &c.count)
			c.first.due, c.last.due = int64(due), int64(due+width)
			l.chunks = append(l.chunks, c)
		}
		return true
	})
	for _, l := range s.lanes {
		if len(l.chunks) == 0 && l.Pending > 0 {
			l.chunks = chunks{{l.first, endOfTime, l.Pending}}
		}
		var sum uint64
		for _, c := range l.chunks {
			if sum += c.count; c.oversized(s.chunkTimers) {
				s.oversized[l] = struct{}{}
			}
		}
		if sum != l.Pending {
			s.kv.Fail(fmt.Errorf("damaged state: topic %d has %d timers, and its chunks count %d", l.topic, l.Pending, sum))
		}
	}
}
