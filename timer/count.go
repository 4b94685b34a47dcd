package timer

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
)

// Counter counts one topic's timers as they were at one moment. One goroutine may use it while the
// store goes on, and must close it.
type Counter struct {
	rows   *kv.View
	topic  uint64
	chunks chunks
}

// Counter captures a topic's timers.
func (s *Store) Counter(topic uint64) (*Counter, error) {
	rows, err := s.kv.AwaitedView()
	if err != nil {
		return nil, err
	}
	c := &Counter{rows: rows, topic: topic}
	if l := s.lanes[topic]; l != nil && l.Pending > 0 {
		c.chunks = slices.Clone(l.chunks)
		c.chunks[0].first = l.first
	}
	return c, nil
}

// Close frees the files that the counter pins.
func (c *Counter) Close() error { return c.rows.Close() }

// Span returns the due times of the first and the last timer, or nils if there is none.
func (c *Counter) Span() (first, last *int64, err error) {
	if len(c.chunks) == 0 {
		return nil, nil, nil
	}
	final := c.chunks[len(c.chunks)-1]
	key, err := c.rows.Last(timerKey(c.topic, final.first), timerKey(c.topic, final.last.successor()))
	if key == nil {
		return nil, nil, cmp.Or(err, errMissingTimers(c.topic))
	}
	return new(c.chunks[0].first.due), new(dueKeyOf(key).due), err
}

// Before returns, for each of some ascending times, how many timers are due before it.
func (c *Counter) Before(ctx context.Context, times []int64) ([]uint64, error) {
	counts := make([]uint64, len(times))
	// The timers that are counted so far are those of whole chunks, and those of the next before from.
	var whole, part uint64
	var from dueKey
	left := c.chunks
	for i, due := range times {
		edge := dueKey{due: due}
		for ; len(left) > 0 && left[0].last.before(edge); left = left[1:] {
			whole, part = whole+left[0].count, 0
		}
		if len(left) > 0 && left[0].first.before(edge) {
			err := c.rows.Scan(timerKey(c.topic, later(from, left[0].first)), timerKey(c.topic, edge), func(kv.Key, []byte) bool {
				part++
				return part%chunkTimers != 0 || ctx.Err() == nil
			})
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, err
			}
			from = edge
		}
		counts[i] = whole + part
	}
	return counts, nil
}
