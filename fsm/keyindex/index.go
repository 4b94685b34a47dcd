package keyindex

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
)

// Config says what to index, and where.
type Config struct {
	Dir    string
	Log    *commitlog.Log
	Logger hclog.Logger
	// TailBytes at the log's end are left for searches to scan. It is 512 KiB if zero.
	TailBytes int64
}

// Index is the index of one open commit log.
type Index struct {
	dir    string
	log    *commitlog.Log
	logger hclog.Logger
	sizes  sizes
	// measure returns the volume that has dir.
	measure func() (disk.Volume, error)

	// writing is held by whoever makes a run. Searches count the ones that wait for it.
	writing  *semaphore.Weighted
	searches atomic.Int32

	// mu guards the list of runs, and the names in the folder.
	mu     sync.Mutex
	loaded bool
	closed atomic.Bool
	// runs are in order of position, and do not overlap. The slice is replaced, never changed.
	runs []*run
}

// Open reads nothing yet, so that a start does not wait for the index.
func Open(config Config) *Index {
	x := &Index{dir: config.Dir, log: config.Log, logger: config.Logger, sizes: defaultSizes, writing: semaphore.NewWeighted(1)}
	x.sizes.tailBytes = cmp.Or(config.TailBytes, x.sizes.tailBytes)
	x.measure = func() (disk.Volume, error) { return disk.MeasureVolume(x.dir) }
	return x
}

// Close leaves the folder to another Index at once. Work under way fails soon.
func (x *Index) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed.Store(true)
	release(x.runs)
	x.runs = nil
}

// Compacted says that the log has dropped some records between two positions.
func (x *Index) Compacted(from, to uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, r := range x.runs {
		if r.Span.overlaps(span{from, to}) {
			r.measured.Store(false)
		}
	}
}

// Usage returns the size of the index's files, and how much of the log they do not cover.
func (x *Index) Usage() (bytes, unindexed int64) {
	runs := x.acquire()
	defer release(runs)
	for _, r := range runs {
		bytes += fileBytes(r.Count)
	}
	return bytes, x.bytesIn(x.gapsIn(runs))
}

// acquire returns the runs, which stay readable until they are released.
func (x *Index) acquire() []*run {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.loaded && !x.closed.Load() {
		x.loaded = true
		x.load()
	}
	for _, r := range x.runs {
		r.acquire()
	}
	return x.runs
}

func release(runs []*run) {
	for _, r := range runs {
		r.release()
	}
}

// load keeps the sound runs, and deletes everything else.
func (x *Index) load() {
	files, _ := os.ReadDir(x.dir) // What cannot be listed is built again.
	var sound []*run
	for _, file := range files {
		r, err := openRun(filepath.Join(x.dir, file.Name()), x.log)
		if err == nil {
			sound = append(sound, r)
		} else if !errors.Is(err, errOtherLog) && !strings.HasSuffix(file.Name(), disk.Unfinished) {
			x.warnOfDamage(file.Name(), err)
		}
	}
	// A crash may have left a merged run beside its parts.
	slices.SortFunc(sound, func(a, b *run) int {
		return cmp.Or(cmp.Compare(a.Span.From, b.Span.From), cmp.Compare(b.Span.To, a.Span.To))
	})
	kept, end := make(map[string]bool), uint64(0)
	for _, r := range sound {
		if r.Span.From < end {
			r.release()
			continue
		}
		x.runs, end, kept[r.Span.fileName()] = append(x.runs, r), r.Span.To, true
	}
	if err := disk.RemoveAllBut(x.dir, func(name string) bool { return kept[name] }); err != nil {
		x.logger.Warn("cannot clean the folder of the look-up index", "error", err)
	}
}

func (x *Index) warnOfDamage(name string, cause error) {
	x.logger.Warn("a file of the look-up index is damaged, and will be built again", "file", name, "error", cause)
}

// publish puts a new run in place of those that it overlaps.
func (x *Index) publish(w *writer) error {
	err := w.finish(x.log)
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.closed.Load() {
		err = commitlog.ErrClosed
	}
	if err == nil {
		err = os.Rename(w.run.file.Name(), filepath.Join(x.dir, w.run.Span.fileName()))
	}
	if err != nil {
		w.discard()
		return err
	}
	runs := []*run{w.run}
	for _, r := range x.runs {
		switch {
		case r.Span == w.run.Span: // The new file has taken its name.
			r.release()
		case r.Span.overlaps(w.run.Span):
			x.remove(r)
		default:
			runs = append(runs, r)
		}
	}
	slices.SortFunc(runs, func(a, b *run) int { return cmp.Compare(a.Span.From, b.Span.From) })
	x.runs = runs
	return nil
}

// dropIfDamaged reports whether an error came from a damaged run, and drops that run.
func (x *Index) dropIfDamaged(err error) bool {
	d, damaged := errors.AsType[*damage](err)
	if damaged && x.drop(d.run) {
		x.warnOfDamage(d.run.Span.fileName(), d.cause)
	}
	return damaged
}

// drop leaves a gap in place of a run, and reports whether the index still had the run.
func (x *Index) drop(r *run) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	i := slices.Index(x.runs, r)
	if i >= 0 {
		x.runs = slices.Concat(x.runs[:i], x.runs[i+1:])
		x.remove(r)
	}
	return i >= 0
}

func (x *Index) remove(r *run) {
	_ = os.Remove(filepath.Join(x.dir, r.Span.fileName())) // The next start removes it if this fails.
	r.release()
}

// gapsIn returns the parts of the log that some runs do not cover.
func (x *Index) gapsIn(runs []*run) (gaps []span) {
	var from uint64
	for _, r := range runs {
		if from < r.Span.From {
			gaps = append(gaps, span{from, r.Span.From})
		}
		from = r.Span.To
	}
	if end := x.log.End(); from < end {
		gaps = append(gaps, span{from, end})
	}
	return gaps
}

func (x *Index) bytesIn(gaps []span) (bytes int64) {
	for _, gap := range gaps {
		bytes += x.log.BytesBetween(gap.From, gap.To)
	}
	return bytes
}
