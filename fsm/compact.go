package fsm

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// Compaction is each node's own business. It changes files, never the state, so
// it runs outside apply and replicas need not agree on it.

const (
	// A segment is rewritten once half of it is dead. A pack that has stopped
	// dying would then keep up to twice its live bytes for good, so an eighth does.
	busyShare    = 2
	settledShare = 8
	// Packs of up to smallPackBytes are joined, joinedPacks at a time, so that
	// far timers do not each keep a file.
	smallPackBytes = 256 << 10
	joinedPacks    = 128
	// pinnedBytes of replaced keyed files are worth a checkpoint to free.
	pinnedBytes = 8 << 20
	// retryAfter keeps a segment that cannot be rewritten from holding up the rest.
	retryAfter = 30 * time.Second
)

// garbage guides compaction to the segments that are mostly dead.
type garbage struct {
	// bySegment is keyed by a segment's first position.
	bySegment map[uint64]*statepb.Garbage
	unplaced  int64
	// lastSeen has each pack's dead bytes when there was last nothing to rewrite.
	lastSeen map[uint64]int64
	// These two are guarded by files, and the rest by mu. lookedAt is a log index.
	failedAt map[uint64]time.Time
	lookedAt uint64
}

func (g *garbage) of(start uint64) *statepb.Garbage {
	if g.bySegment[start] == nil {
		g.bySegment[start] = &statepb.Garbage{}
	}
	return g.bySegment[start]
}

func (g *garbage) noteSeen(extents []commitlog.Extent) {
	g.lastSeen = make(map[uint64]int64)
	for _, extent := range extents {
		if extent.Packed {
			g.lastSeen[extent.Start] = g.of(extent.Start).DeadBytes
		}
	}
}

func loadGarbage(manifest *statepb.Manifest, log *commitlog.Log) garbage {
	g := garbage{bySegment: make(map[uint64]*statepb.Garbage), unplaced: manifest.UnplacedGarbage, failedAt: make(map[uint64]time.Time)}
	files := filesIn(manifest, commitLogDir)
	for _, extent := range log.Extents() {
		g.bySegment[extent.Start] = files[extent.Name].GetGarbage().CloneVT()
	}
	return g
}

func (f *FSM) addGarbage(position uint64, length uint32) {
	f.garbage.of(f.log.Load().SegmentStart(position)).DeadBytes += int64(length)
}

// placeGarbage has every segment looked at once deleted topics, whose records
// apply has no time to visit, add up to a share of the log that repays it.
func (f *FSM) placeGarbage(extents []commitlog.Extent) {
	var total int64
	for _, extent := range extents {
		total += extent.Length
	}
	if f.garbage.unplaced > total/16 {
		f.garbage.unplaced = 0
		for _, extent := range extents {
			f.garbage.of(extent.Start).Suspect = true
		}
	}
}

// Upkeep rewrites at most one mostly dead segment as its live records. It says
// whether to call it again, and whether a checkpoint would free disk, by letting
// it go on or by letting go of replaced files. An error leaves the state sound.
// Persist waits for it, so capture no checkpoint meanwhile.
func (f *FSM) Upkeep() (again, wantsCheckpoint bool, err error) {
	f.files.Lock()
	defer f.files.Unlock()
	job, err := query(f, func() (job *compaction, err error) {
		f.unread.report(f.logger)
		f.forgottenLog.report(f.logger, "a group has forgotten a filter, and passes over what only that matched")
		f.silentLog.report(f.logger, "a broadcast client was silent for too long, and has lost its place")
		job, wantsCheckpoint, err = f.planCompaction()
		return job, err
	})
	if job == nil {
		return false, err == nil && (wantsCheckpoint || f.pinsKeyedFiles()), err
	}
	if err = errors.Join(f.compact(job), job.view.Close()); err != nil {
		f.garbage.failedAt[job.chosen.Start] = time.Now()
	}
	if disk.IsDamage(err) {
		f.config.Suspect("")
	}
	return err == nil, err == nil || wantsCheckpoint, err
}

// pinsKeyedFiles reports whether the last checkpoint alone keeps much of the
// keyed store's past on disk. Under writes that takes more, since a checkpoint's
// flush starts the next merge, which would call for the next checkpoint.
func (f *FSM) pinsKeyedFiles() bool {
	var pinned, total int64
	for name, file := range filesIn(f.manifest, f.manifest.KeyedDir) {
		if _, err := os.Stat(f.path(keyedDir, name)); err != nil {
			pinned += file.Length
		}
		total += file.Length
	}
	quiet := f.garbage.lookedAt == f.Applied()
	f.garbage.lookedAt = f.Applied()
	return pinned >= pinnedBytes && (quiet || pinned >= 8*pinnedBytes && pinned >= total/2)
}

// compaction is one rewrite, with the state as it was when that was planned.
// What was dead then stays dead.
type compaction struct {
	chosen commitlog.Extent
	share  int64
	// run is the chosen segment with the small packs around it.
	run []commitlog.Extent
	// guessed is what each one's garbage said at the time.
	guessed   map[uint64]int64
	view      *kv.View
	indexes   map[uint64]queue.Reader
	dedupFrom uint64
	// needed has the timers that must stay by topic, and the half messages under 0.
	needed map[uint64][]uint64
}

func isSmallPack(extent commitlog.Extent) bool {
	return extent.Packed && extent.Length <= smallPackBytes
}

func (f *FSM) planCompaction() (job *compaction, wantsCheckpoint bool, err error) {
	f.trimDedup()
	extents, saved, dedupFrom := f.log.Load().Extents(), filesIn(f.manifest, commitLogDir), f.dedupFrom()
	f.placeGarbage(extents)
	// Only what a checkpoint holds may be replaced. Its file then stays for any
	// checkpoint that was captured before the rewrite and persisted after.
	replaceable := func(i int) bool {
		return i >= 0 && i < len(extents)-1 && saved[extents[i].Name].GetLength() == extents[i].Length
	}
	small := func(i int) bool { return replaceable(i) && isSmallPack(extents[i]) }
	chosen, chosenShare := -1, int64(0)
	for i, extent := range extents[:max(len(extents)-1, 0)] {
		hint := f.garbage.of(extent.Start)
		gain := hint.DeadBytes
		if extent.End <= dedupFrom {
			gain += hint.StubBytes
		}
		share := int64(busyShare)
		if last, seen := f.garbage.lastSeen[extent.Start]; seen && last == hint.DeadBytes {
			share = settledShare
		}
		worthwhile := (hint.Suspect || share*gain >= extent.Length || small(i) && small(i+1)) &&
			time.Since(f.garbage.failedAt[extent.Start]) > retryAfter
		if worthwhile && replaceable(i) && chosen < 0 {
			chosen, chosenShare = i, share
		}
		wantsCheckpoint = wantsCheckpoint || !replaceable(i) && (worthwhile || extent.Packed)
	}
	if chosen < 0 {
		f.garbage.noteSeen(extents)
	}
	// A running hash reads records that may have died since its index.
	if chosen < 0 || f.hashing() {
		return nil, wantsCheckpoint, nil
	}

	first, last := chosen, chosen
	for small(first-1) && last-first < joinedPacks {
		first--
	}
	for small(last+1) && last-first < joinedPacks {
		last++
	}
	job = &compaction{
		chosen: extents[chosen], share: chosenShare, run: extents[first : last+1], dedupFrom: dedupFrom,
		guessed: make(map[uint64]int64), indexes: make(map[uint64]queue.Reader), needed: make(map[uint64][]uint64),
	}
	for _, extent := range job.run {
		job.guessed[extent.Start] = f.garbage.of(extent.Start).DeadBytes
	}
	for id := range f.catalog.topicsByID {
		job.indexes[id] = f.queues.Index(id).Snapshot(nil)
	}
	if job.view, err = f.keyed.View(); err != nil {
		return nil, false, err
	}
	return job, wantsCheckpoint, nil
}

// keep returns what must stay of a record: all of it, a stub for dedup, or nil.
func (c *compaction) keep(position uint64, payload []byte) (kept []byte, stub bool, err error) {
	var record statepb.Record
	if err := record.UnmarshalVTUnsafe(payload); err != nil {
		return nil, false, err
	}
	index, live := c.indexes[record.TopicId]
	if live && record.Offset != nil {
		live = index.Holds(*record.Offset)
	} else if live {
		live, err = c.needs(&record, position)
	}
	switch {
	case live || err != nil:
		return payload, false, err
	case position < c.dedupFrom || isCopy(&record):
		return nil, false, nil
	}
	record.Message = nil
	kept, err = record.MarshalVT()
	return kept, true, err
}

// needs is for a timer or a half message. It reads the rows for the whole run at
// once: a look-up for each record would pass the deleted rows again and again.
func (c *compaction) needs(record *statepb.Record, position uint64) (needed bool, err error) {
	topic, from, to := record.TopicId, c.run[0].Start, c.run[len(c.run)-1].End
	if record.Half {
		topic = 0
	}
	positions, known := c.needed[topic]
	if !known {
		if record.Half {
			positions, err = txn.Needed(c.view, from, to)
		} else {
			positions, err = timer.Needed(c.view, topic, from, to)
		}
		c.needed[topic] = positions
	}
	_, needed = slices.BinarySearch(positions, position)
	return needed, err
}

// gain measures what rewriting the chosen segment would save, now and once its
// stubs can go, since its garbage is only a guide.
func (c *compaction) gain(log *commitlog.Log) (now, later int64, err error) {
	err = log.Scan(c.chosen.Start, c.chosen.End, func(position uint64, payload []byte) error {
		if c.chosen.Packed {
			now += int64(commitlog.PackedBytes(len(payload)))
		} else {
			now += int64(commitlog.RecordBytes(len(payload)))
		}
		kept, stub, err := c.keep(position, payload)
		if kept != nil {
			now -= int64(commitlog.PackedBytes(len(kept)))
		}
		if stub {
			later += int64(commitlog.PackedBytes(len(kept)))
		}
		return err
	})
	return now, later, err
}

func (f *FSM) compact(c *compaction) error {
	log := f.log.Load()
	gain, stubBytes, err := c.gain(log)
	if err != nil {
		return err
	}
	if joining := isSmallPack(c.chosen) && len(c.run) > 1; c.share*gain < c.chosen.Length && !joining {
		f.revise(c, []commitlog.Extent{c.chosen}, &statepb.Garbage{DeadBytes: gain, StubBytes: stubBytes})
		return nil
	}
	left := &statepb.Garbage{}
	packed, err := log.Pack(c.run[0].Start, c.run[len(c.run)-1].End, func(position uint64, payload []byte) ([]byte, error) {
		kept, stub, err := c.keep(position, payload)
		if stub {
			left.StubBytes += int64(commitlog.PackedBytes(len(kept)))
		}
		return kept, err
	})
	if err != nil {
		return err
	}
	f.revise(c, c.run, left)
	f.metrics.Compactions.Inc()
	f.logger.Debug("compacted the commit log", "from", packed.Start, "to", packed.End, "bytes_before", c.chosen.Length, "bytes_after", packed.Length)
	return nil
}

// revise replaces some segments' garbage with what was measured, plus what
// apply has added since.
func (f *FSM) revise(c *compaction, segments []commitlog.Extent, measured *statepb.Garbage) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, extent := range segments {
		measured.DeadBytes += f.garbage.of(extent.Start).DeadBytes - c.guessed[extent.Start]
		delete(f.garbage.bySegment, extent.Start)
	}
	f.garbage.bySegment[segments[0].Start] = measured
}
