package keyindex

import (
	"context"
	"errors"
	"math/bits"
	"slices"
)

// sizes are variables so that tests can fill many runs with few records.
type sizes struct {
	tailBytes int64
	// A new run is sorted in memory. It ends at newEntries, or after newBytes of the log.
	newEntries int
	newBytes   int64
	// A run of over fullEntries is merged no more, which bounds the disk and time of a merge.
	fullEntries int64
	// A search scans up to scanBytes of unindexed log. With more, it builds the index first.
	scanBytes int64
	// A search that has to scan more, as on a full disk, keeps up to scanEntries. No scanBytes have so many.
	scanEntries int
}

var defaultSizes = sizes{tailBytes: 512 << 10, newEntries: 1 << 16, newBytes: 64 << 20, fullEntries: 2 << 20, scanBytes: 32 << 20, scanEntries: 4 << 20}

const (
	// mergeWidth runs of one level are merged. A level spans a factor of 1<<levelBits in size.
	levelBits  = 3
	mergeWidth = 1 << levelBits
	// The smallest level ends at smallEntries.
	smallEntries = 1 << 9
)

// Step does the next piece of work, if there is any, and reports whether there was: it indexes
// some of the log, merges runs, or rewrites a stale one. It yields to a log that is being written.
func (x *Index) Step(ctx context.Context) (worked bool, err error) {
	if err := x.writing.Acquire(ctx, 1); err != nil {
		return false, err
	}
	defer x.writing.Release(1)
	runs := x.acquire()
	defer release(runs)
	gaps := x.gapsIn(runs)
	pace := newPacer(ctx, x, x.bytesIn(gaps))
	defer func() { _ = pace.rest() }() // The next step reports an end.

	// Merging comes first, so that a long rebuild does not keep thousands of files open. It is
	// given up for want of disk, which may still have room for a new run.
	if inputs := x.pickMerge(runs); inputs != nil {
		if err = x.merge(inputs, pace); err == nil || x.dropIfDamaged(err) {
			return true, nil
		} else if len(inputs) == 1 && ctx.Err() == nil { // A stale run must not keep a disk full.
			x.drop(inputs[0])
			return true, nil
		}
	}
	for _, gap := range slices.Backward(gaps) {
		isTail := len(runs) == 0 || gap.From == runs[len(runs)-1].Span.To
		if !isTail || x.log.BytesBetween(gap.From, gap.To) >= x.sizes.tailBytes {
			err = x.build(gap, pace)
			return err == nil, err
		}
	}
	return false, err
}

var errRunFull = errors.New("the run is full")

// build indexes the start of a gap.
func (x *Index) build(gap span, pace *pacer) error {
	var (
		entries []Entry
		read    int64
	)
	err := x.log.Scan(gap.From, gap.To, func(position uint64, payload []byte) (err error) {
		if len(entries) >= x.sizes.newEntries || read >= x.sizes.newBytes {
			gap.To = position
			return errRunFull
		}
		read += int64(len(payload))
		if entries, err = appendEntries(entries, position, payload); err != nil {
			return err
		}
		return pace.spend(1 + len(payload)>>10)
	})
	if err != nil && !errors.Is(err, errRunFull) {
		return err
	}
	w, err := x.createRun(gap, int64(len(entries)))
	if err != nil {
		return err
	}
	for _, entry := range sorted(entries) {
		w.add(entry)
	}
	return x.publish(w)
}

// pickMerge returns the runs to rewrite as one: a stale one alone, or else some neighbours.
func (x *Index) pickMerge(runs []*run) []*run {
	for i, r := range runs {
		if !r.measured.Swap(true) && r.isStale(x.log) {
			r.measured.Store(false)
			return runs[i : i+1]
		}
	}
	for len(runs) > 0 {
		// A series has no gap and no full run. Its head ends with the last run of its highest level.
		head, highest := 1, 0
		for i, r := range runs {
			if r.Count > x.sizes.fullEntries || i > 0 && r.Span.From != runs[i-1].Span.To {
				break
			}
			if level := (bits.Len64(uint64(r.Count/smallEntries)) + levelBits - 1) / levelBits; level >= highest {
				head, highest = i+1, level
			}
		}
		if head >= mergeWidth {
			return runs[:mergeWidth]
		}
		runs = runs[head:]
	}
	return nil
}

// merge rewrites adjacent runs as one. A run alone loses the entries of dropped records.
func (x *Index) merge(inputs []*run, pace *pacer) error {
	var (
		total   int64
		cursors []*cursor
		heads   []Entry
	)
	for _, r := range inputs {
		c := &cursor{run: r}
		if head, ok := c.next(); ok {
			total, cursors, heads = total+r.Count, append(cursors, c), append(heads, head)
		} else if c.err != nil {
			return c.err
		}
	}
	w, err := x.createRun(span{inputs[0].Span.From, inputs[len(inputs)-1].Span.To}, total)
	if err != nil {
		return err
	}
	for len(heads) > 0 && err == nil {
		least := 0
		for i, head := range heads {
			if head.hash() <= heads[least].hash() { // Of equal hashes, the later run's are newer.
				least = i
			}
		}
		if len(inputs) > 1 || x.log.Holds(heads[least].Position) {
			w.add(heads[least])
		}
		var ok bool
		if heads[least], ok = cursors[least].next(); ok {
			err = pace.spend(1)
		} else {
			err = cursors[least].err
			cursors, heads = slices.Delete(cursors, least, least+1), slices.Delete(heads, least, least+1)
		}
	}
	if err != nil {
		w.discard()
		return err
	}
	return x.publish(w)
}
