package keyindex

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"iter"
	"math"
	"slices"
	"time"
)

// ErrBuilding says that the index still lacks too much of the log. The search has added to it, and
// should be repeated.
var ErrBuilding = errors.New("the look-up index is being built")

// ErrTooCommon says that the index cannot be written, and that too many records have the term to do without it.
var ErrTooCommon = errors.New("too many unindexed records have the term")

// buildTime is how long one search works on the index.
const buildTime = time.Second

// Search is the index as of one moment, for the records that have one term.
type Search struct {
	term Term
	runs []*run
	// scanned has the entries of the unindexed records that may have the term, in the order of a run.
	scanned []Entry
}

// Search calls read with the entries of every record that was in the log at the call. If the index
// proves damaged, read must return that error, and is then called again.
func (x *Index) Search(ctx context.Context, term Term, read func(*Search) error) error {
	for {
		if err := x.catchUp(ctx); err != nil {
			return err
		}
		if err := x.search(ctx, term, read); !x.dropIfDamaged(err) {
			return err
		}
	}
}

// catchUp builds the index until what it lacks is quick to scan. If that fails, as on a full disk,
// the search scans it all.
func (x *Index) catchUp(ctx context.Context) error {
	x.searches.Add(1)
	defer x.searches.Add(-1)
	for started := time.Now(); ; {
		if _, unindexed := x.Usage(); unindexed <= x.sizes.scanBytes {
			return nil
		}
		if time.Since(started) > buildTime {
			return ErrBuilding
		}
		if worked, _ := x.Step(ctx); !worked {
			return ctx.Err()
		}
	}
}

func (x *Index) search(ctx context.Context, term Term, read func(*Search) error) error {
	s := &Search{term: term, runs: x.acquire()}
	defer release(s.runs)
	text, hash := []byte(term.Text), term.hash()
	for _, gap := range x.gapsIn(s.runs) {
		err := x.log.Scan(gap.From, gap.To, func(position uint64, payload []byte) (err error) {
			if !bytes.Contains(payload, text) {
				return ctx.Err()
			}
			before := len(s.scanned)
			if before >= x.sizes.scanEntries {
				return ErrTooCommon
			}
			s.scanned, err = appendEntries(s.scanned, position, payload)
			// The first is for the record's id.
			if added := s.scanned[before:]; slices.ContainsFunc(added, func(entry Entry) bool { return entry.hash() == hash }) {
				s.scanned = append(s.scanned[:before+1], Entry{hash<<scopeBits | uint64(uint16(added[0].label)), position})
			} else {
				s.scanned = s.scanned[:before]
			}
			return cmp.Or(err, ctx.Err())
		})
		if err != nil {
			return err
		}
	}
	s.scanned = sorted(s.scanned)
	return read(s)
}

// Before yields the term's entries below a position, newest first.
func (s *Search) Before(position uint64) iter.Seq2[Entry, error] {
	return s.entries(s.term.hash(), position)
}

// WithID yields entries for a message id, newest first. They include every record that has both
// the id and the term.
func (s *Search) WithID(id string) iter.Seq2[Entry, error] {
	return s.entries(Term{id, true}.hash(), math.MaxUint64)
}

func (s *Search) entries(hash, before uint64) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if before == 0 {
			return
		}
		first := Entry{hash << scopeBits, before - 1}
		next, _ := slices.BinarySearchFunc(s.scanned, first, compare)
		yieldScanned := func(from uint64) bool {
			for ; next < len(s.scanned) && s.scanned[next].hash() == hash && s.scanned[next].Position >= from; next++ {
				if !yield(s.scanned[next], nil) {
					return false
				}
			}
			return true
		}
		c := &cursor{}
		for _, r := range slices.Backward(s.runs) {
			if r.Span.From >= before {
				continue
			}
			if !yieldScanned(r.Span.To) {
				return
			}
			c.seek(r, first)
			for entry, ok := c.next(); ok && entry.hash() == hash; entry, ok = c.next() {
				if !yield(entry, nil) {
					return
				}
			}
			if c.err != nil {
				yield(Entry{}, c.err)
				return
			}
		}
		yieldScanned(0)
	}
}
