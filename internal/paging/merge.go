// Package paging pages through a list that several shards hold, as if one held it. A page has the
// shards' next rows in order, within the limits of one shard's page. Its token has each shard's own
// token, for the first row that the page did not take, so no row is repeated or missed.
//
// A list of one shard passes through, with that shard's tokens. The package has no state, and does
// no I/O but through the functions that it is given.
package paging

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// leastShare is the fewest rows that a shard is asked for at first, if the page has room for them.
const leastShare = 16

// key orders rows, the least first.
type key struct {
	number int64
	text   string
}

// part is a page of one shard.
type part[Value any] struct {
	values []Value
	// starts has, for each value, the page that starts with it.
	starts []string
	// next is empty at the end of the shard's list.
	next string
	// end, if set, keeps the shard in the token after that, at this page.
	end string
}

// list says how to read and merge the shards' pages.
type list[Value any] struct {
	// topic may be empty. A dead-letter queue is only on the shards that have had a letter.
	topic string
	limit int
	// descending breaks ties by the greater shard, so that going back reverses the order exactly.
	descending bool
	fetch      func(at cursor, limit uint32) (part[Value], error)
	key        func(Value) key
	// keep returns a copy that shares no memory with its shard's reply, and its size.
	keep func(Value) (Value, int, error)
}

type row[Value any] struct {
	value Value
	from  *source
	start string
	key   key
	bytes int
}

// source is a shard during a merge. Its cursor is just past its rows in the page.
type source struct {
	cursor
	ended, kept bool
	// reached, unless it is nil, is at or before the key of every row from the cursor on.
	reached *key
	// generous says that it gave all the rows that it was asked for, so more are cheap to get.
	generous bool
}

// merger collects one page.
type merger[Value any] struct {
	list[Value]
	sources []*source
	rows    []row[Value]
}

// merge returns the rows of a page, and the cursors of the next, which are none at the end. It reads
// the shards one after another, so that it holds no more than the page and one reply.
func (l list[Value]) merge(from []cursor) ([]row[Value], []cursor, error) {
	m := &merger[Value]{list: l}
	var absent error
	for _, at := range from {
		s := &source{cursor: at}
		if err := m.read(s, min(l.limit, max(leastShare, 2*l.limit/len(from)))); lacksQueue(l.topic, err) {
			absent = err
		} else if err != nil {
			return nil, nil, err
		} else {
			m.sources = append(m.sources, s)
		}
	}
	if len(m.sources) == 0 {
		return nil, nil, absent
	}
	for {
		certain, laggard := m.certain()
		if laggard == nil || !laggard.generous || certain == l.limit {
			m.cut(certain)
			return m.rows, m.next(), nil
		}
		if err := m.read(laggard, l.limit-certain); err != nil {
			return nil, nil, err
		}
	}
}

func lacksQueue(topic string, err error) bool {
	return strings.HasPrefix(topic, limits.DeadLetterPrefix) && fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND
}

// read adds a shard's next rows, and drops those that no longer fit.
func (m *merger[Value]) read(s *source, limit int) error {
	got, err := m.fetch(s.cursor, uint32(limit))
	if err != nil {
		return err
	} else if len(got.starts) != len(got.values) {
		return fault.New(apipb.Code_INTERNAL, "shard %d gave %d rows and %d page tokens", s.shard, len(got.values), len(got.starts))
	}
	s.page, s.ended, s.kept, s.generous = strings.Clone(cmp.Or(got.next, got.end)), got.next == "", got.end != "", len(got.values) >= limit
	for i, value := range got.values {
		value, bytes, err := m.keep(value)
		if err != nil {
			return err
		}
		// A shard's own order wins over its keys, which fall where its clock has stepped back.
		if own := m.key(value); s.reached == nil || compareKeys(own, *s.reached) > 0 {
			s.reached = &own
		}
		m.rows = append(m.rows, row[Value]{value, s, strings.Clone(got.starts[i]), *s.reached, bytes})
	}
	slices.SortStableFunc(m.rows, func(a, b row[Value]) int { return m.compare(a.key, a.from, b.key, b.from) })
	bytes := 0
	for i, r := range m.rows {
		if bytes += r.bytes; i == m.limit || i > 0 && bytes > limits.ReplyBytes {
			m.cut(i)
			break
		}
	}
	return nil
}

// cut leaves some rows in the page, and gives the rest back to their shards.
func (m *merger[Value]) cut(rows int) {
	for _, r := range slices.Backward(m.rows[rows:]) {
		r.from.page, r.from.reached, r.from.ended, r.from.generous = r.start, &r.key, false, false
	}
	m.rows = slices.Delete(m.rows, rows, len(m.rows))
}

// certain counts the rows that no unread row can precede. It also returns the shard that has been
// read the least far, unless all have ended.
func (m *merger[Value]) certain() (rows int, laggard *source) {
	for _, s := range m.sources {
		switch {
		case s.ended:
		case s.reached == nil:
			return 0, s
		case laggard == nil || m.compare(*s.reached, s, *laggard.reached, laggard) < 0:
			laggard = s
		}
	}
	for rows < len(m.rows) && (laggard == nil || m.compare(m.rows[rows].key, m.rows[rows].from, *laggard.reached, laggard) <= 0) {
		rows++
	}
	return rows, laggard
}

func (m *merger[Value]) next() (cursors []cursor) {
	if !slices.ContainsFunc(m.sources, func(s *source) bool { return !s.ended }) {
		return nil
	}
	for _, s := range m.sources {
		if !s.ended || s.kept {
			cursors = append(cursors, s.cursor)
		}
	}
	return cursors
}

func (m *merger[Value]) compare(a key, ofA *source, b key, ofB *source) int {
	if m.descending {
		ofA, ofB = ofB, ofA
	}
	return cmp.Or(compareKeys(a, b), cmp.Compare(ofA.shard, ofB.shard))
}

func compareKeys(a, b key) int {
	return cmp.Or(cmp.Compare(a.number, b.number), strings.Compare(a.text, b.text))
}

// page is merge for a list that goes one way.
func (l list[Value]) page(page string, shards []uint32, giver string) (values []Value, nextPage string, _ error) {
	from, err := parseToken(page, shards, giver)
	if err != nil {
		return nil, "", err
	}
	rows, next, err := l.merge(from.cursors)
	return valuesOf(rows), token{cursors: next}.unlessEnded(), err
}

func valuesOf[Value any](rows []row[Value]) (values []Value) {
	for _, r := range rows {
		values = append(values, r.value)
	}
	return values
}

type message[T any] interface {
	*T
	MarshalVT() ([]byte, error)
	UnmarshalVTUnsafe([]byte) error
}

// detach is keep for a message. A clone would share its strings.
func detach[T any, Message message[T]](value Message) (Message, int, error) {
	encoded, err := value.MarshalVT()
	copied := Message(new(T))
	return copied, len(encoded), cmp.Or(err, copied.UnmarshalVTUnsafe(encoded))
}
