// Package compact rewrites the commit log's mostly dead segments as packs of their live
// records. That changes files and never the state, so it runs outside apply, and replicas
// need not agree on it.
//
// The package has no lock. The state machine calls a Picker under its own, and runs a Job
// outside it, on a snapshot of what is live.
package compact

import (
	"time"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// A segment is compacted at 50% garbage. A cold pack, whose garbage has stopped growing,
	// would then keep up to twice its live bytes for good, so it is compacted at 12.5%.
	hotDivisor  = 2
	coldDivisor = 8
	// Packs of up to smallPackBytes are merged, mergedPacks at a time, so that distant timers
	// do not each keep a file.
	smallPackBytes = 256 << 10
	mergedPacks    = 128
	// retryAfter keeps a segment that cannot be rewritten from holding up the rest.
	retryAfter = 30 * time.Second
)

// Picker estimates each segment's garbage, and picks what to compact. Its maps are keyed by
// a segment's first position.
type Picker struct {
	garbage map[uint64]*statepb.Garbage
	// unplaced is garbage in unknown segments.
	unplaced int64
	// lastSeen has each pack's dead bytes as of the last time that nothing was picked.
	lastSeen map[uint64]int64
	failedAt map[uint64]time.Time
}

// Load starts from the estimates of a checkpoint: its segments by name, and its unplaced garbage.
func (p *Picker) Load(extents []commitlog.Extent, saved map[string]*statepb.Manifest_File, unplaced int64) {
	*p = Picker{garbage: make(map[uint64]*statepb.Garbage), unplaced: unplaced, failedAt: make(map[uint64]time.Time)}
	for _, extent := range extents {
		p.garbage[extent.Start] = saved[extent.Name].GetGarbage().CloneVT()
	}
}

// Garbage returns the estimate for the segment that starts at a position.
func (p *Picker) Garbage(start uint64) *statepb.Garbage {
	if p.garbage[start] == nil {
		p.garbage[start] = &statepb.Garbage{}
	}
	return p.garbage[start]
}

// AddUnplaced counts the records of a deleted topic, which apply has no time to visit.
func (p *Picker) AddUnplaced(bytes int64) { p.unplaced += bytes }

// Unplaced is the garbage that no segment's estimate includes.
func (p *Picker) Unplaced() int64 { return p.unplaced }

// placeGarbage has every segment measured once the unplaced garbage is enough to repay that.
func (p *Picker) placeGarbage(extents []commitlog.Extent) {
	var total int64
	for _, extent := range extents {
		total += extent.Length
	}
	if p.unplaced > total/16 {
		p.unplaced = 0
		for _, extent := range extents {
			p.Garbage(extent.Start).Suspect = true
		}
	}
}

func isSmallPack(extent commitlog.Extent) bool {
	return extent.Packed && extent.Length <= smallPackBytes
}

// Forgotten makes garbage of the stubs of removed messages, in the segments that were measured before
// the oldest cancel, or the oldest other removal, that is still remembered.
func (p *Picker) Forgotten(oldestCancel, oldestOther int64) {
	for _, estimate := range p.garbage {
		if estimate.GetCancelledBytes() > 0 && estimate.RememberedClock < oldestCancel {
			estimate.DeadBytes, estimate.CancelledBytes = estimate.DeadBytes+estimate.CancelledBytes, 0
		}
		if estimate.GetRememberedBytes() > 0 && estimate.RememberedClock < oldestOther {
			estimate.DeadBytes, estimate.RememberedBytes = estimate.DeadBytes+estimate.RememberedBytes, 0
		}
	}
}

// Pick returns the next job, or nil, and whether a checkpoint would free disk. Saved has the
// last checkpoint's segments by name, and dedupFrom is where the dedup window starts.
func (p *Picker) Pick(extents []commitlog.Extent, saved map[string]*statepb.Manifest_File, dedupFrom uint64) (job *Job, wantsCheckpoint bool) {
	p.placeGarbage(extents)
	// Only a segment that a checkpoint holds whole may be replaced. Its file then stays for any
	// checkpoint that was captured before the rewrite and is persisted after it.
	replaceable := func(i int) bool {
		return i >= 0 && i < len(extents)-1 && saved[extents[i].Name].GetLength() == extents[i].Length
	}
	small := func(i int) bool { return replaceable(i) && isSmallPack(extents[i]) }
	chosen, chosenDivisor := -1, int64(0)
	for i, extent := range extents[:max(len(extents)-1, 0)] {
		estimate := p.Garbage(extent.Start)
		gain := estimate.DeadBytes
		if extent.End <= dedupFrom {
			gain += estimate.StubBytes
		}
		divisor := int64(hotDivisor)
		if last, seen := p.lastSeen[extent.Start]; seen && last == estimate.DeadBytes {
			divisor = coldDivisor
		}
		worthwhile := (estimate.Suspect || divisor*gain >= extent.Length || small(i) && small(i+1)) &&
			time.Since(p.failedAt[extent.Start]) > retryAfter
		if worthwhile && replaceable(i) && chosen < 0 {
			chosen, chosenDivisor = i, divisor
		}
		wantsCheckpoint = wantsCheckpoint || !replaceable(i) && (worthwhile || extent.Packed)
	}
	if chosen < 0 {
		p.noteSeen(extents)
		return nil, wantsCheckpoint
	}

	first, last := chosen, chosen
	for small(first-1) && last-first < mergedPacks {
		first--
	}
	for small(last+1) && last-first < mergedPacks {
		last++
	}
	job = &Job{chosen: extents[chosen], divisor: chosenDivisor, run: extents[first : last+1], dedupFrom: dedupFrom, estimated: make(map[uint64]int64)}
	for _, extent := range job.run {
		job.estimated[extent.Start] = p.Garbage(extent.Start).DeadBytes
	}
	return job, wantsCheckpoint
}

func (p *Picker) noteSeen(extents []commitlog.Extent) {
	p.lastSeen = make(map[uint64]int64)
	for _, extent := range extents {
		if extent.Packed {
			p.lastSeen[extent.Start] = p.Garbage(extent.Start).DeadBytes
		}
	}
}

// Finish replaces the estimates with what a job has measured, plus the garbage that apply
// has added since the job was picked. A job that failed is put off.
func (p *Picker) Finish(job *Job, failure error) {
	if failure != nil {
		p.failedAt[job.chosen.Start] = time.Now()
	}
	if len(job.measured) == 0 {
		return
	}
	for _, extent := range job.measured {
		job.garbage.DeadBytes += p.Garbage(extent.Start).DeadBytes - job.estimated[extent.Start]
		delete(p.garbage, extent.Start)
	}
	p.garbage[job.measured[0].Start] = job.garbage
}
