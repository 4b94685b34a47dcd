package disk

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// A reserve is small until the volume has less than nearlyFull left.
	smallReserve = 32 << 20
	largeReserve = 256 << 20
	nearlyFull   = 4 << 30
	// firstSlice is given up for a write that found no space, and twice as much
	// each time that it still finds none.
	firstSlice = 256 << 10
	// A refill leaves refillSlack free, and a slice alone for refillAfter.
	refillSlack = 1 << 20
	refillAfter = time.Second
)

// reserves holds each open *Reserve, so that a write finds its own by its path.
var reserves sync.Map

// Reserve is a file that holds disk space for the other files in and under its
// folder. It gives the space up a slice at a time, and only to a write that has
// just failed: whatever filled the volume would take anything freed earlier.
type Reserve struct {
	folder string
	wait   func(error) bool

	mu      sync.Mutex
	file    *os.File
	held    int64
	drawnAt time.Time
}

// OpenReserve opens the reserve at an absolute path. Wait is called for a write
// that finds no space once all is spent. It pauses, and says whether to try again.
func OpenReserve(path string, wait func(error) bool) (*Reserve, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, FileMode)
	if err != nil {
		return nil, err
	}
	r := &Reserve{folder: filepath.Dir(path) + string(filepath.Separator), wait: wait, file: file}
	info, err := file.Stat()
	if err == nil {
		// A copy of the folder may have made the file sparse.
		if r.held = info.Size(); info.Sys().(*syscall.Stat_t).Blocks*512 < r.held/2 {
			err = r.shrink(0)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	reserves.Store(r, nil)
	return r, nil
}

// Close leaves the space held, for the next start.
func (r *Reserve) Close() error {
	reserves.Delete(r)
	return r.file.Close()
}

// ReserveFor returns the size of a whole reserve on a volume that has none yet.
func ReserveFor(v Volume) int64 {
	size := int64(smallReserve)
	if v.Available < nearlyFull {
		size = min(max(v.Capacity()/16, smallReserve), largeReserve)
	}
	return min(size, v.Capacity()/8)
}

// Floor is the last of a reserve. It is kept for finishing what has been begun,
// and for a restart.
func Floor(v Volume) int64 { return min(v.Capacity()/32, smallReserve/4) }

// Measure returns the volume as it would be with the reserve whole, and the
// reserve's size then. So spending it never passes for having room, and Available
// can be negative.
func (r *Reserve) Measure() (v Volume, whole int64, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.measure()
}

func (r *Reserve) measure() (v Volume, whole int64, err error) {
	if v, err = MeasureVolume(r.folder); err != nil {
		return Volume{}, 0, err
	}
	whole = max(ReserveFor(Volume{v.Used - r.held, v.Available + r.held}), r.held)
	missing := whole - r.held
	return Volume{v.Used + missing, v.Available - missing}, whole, nil
}

// Refill takes back as much as there is room for.
func (r *Reserve) Refill() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	v, whole, err := r.measure()
	// In steps, since writes and heartbeats wait for the lock.
	size := min(whole, whole+v.Available-refillSlack, r.held+smallReserve)
	if err != nil || size <= r.held || time.Since(r.drawnAt) < refillAfter {
		return err
	}
	if err = allocate(r.file, size); err == nil {
		r.held = size
		return nil
	}
	if IsFull(err) {
		err = nil // Another writer was quicker.
	}
	return errors.Join(err, r.shrink(r.held))
}

func (r *Reserve) shrink(size int64) error {
	if err := r.file.Truncate(size); err != nil {
		return err
	}
	r.held = size
	// A journalling file system hands out freed blocks only after a commit.
	return r.file.Sync()
}

// draw gives up some bytes, and reports whether there were any to give.
func (r *Reserve) draw(bytes int64, keepFloor bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var kept int64
	if keepFloor {
		v, _, err := r.measure()
		if err != nil {
			return false
		}
		// Twice the floor, so that the node can still take entries.
		kept = 2 * Floor(v)
	}
	r.drawnAt = time.Now()
	return r.held > kept && r.shrink(max(r.held-bytes, kept)) == nil
}

// IsFull reports whether a write failed for want of space, and may be repeated. A
// failed sync never may: the system can have dropped the pages.
func IsFull(err error) bool {
	if !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return false
	}
	if failed, ok := errors.AsType[*os.PathError](err); ok {
		return failed.Op != "sync"
	}
	_, linking := errors.AsType[*os.LinkError](err)
	return linking
}

// WithRoom runs a write that can be repeated. While the volume is full it spends
// the reserve that covers the path, if there is one, and after that it waits.
func WithRoom(path string, write func() error) error { return withRoom(path, true, write) }

// WithSpareRoom is WithRoom for work that can be put off. It leaves the last of
// the reserve, and fails instead of waiting.
func WithSpareRoom(path string, write func() error) error { return withRoom(path, false, write) }

func withRoom(path string, vital bool, write func() error) error {
	for slice := int64(firstSlice); ; slice = min(2*slice, largeReserve) {
		err := write()
		if !IsFull(err) {
			return err
		}
		r := reserveOf(path)
		if again := r != nil && (r.draw(slice, !vital) || vital && r.wait(err)); !again {
			return err
		}
	}
}

func reserveOf(path string) (found *Reserve) {
	reserves.Range(func(key, _ any) bool {
		if r := key.(*Reserve); strings.HasPrefix(path, r.folder) {
			found = r
		}
		return found == nil
	})
	return found
}

// Allocate grows a file to size with real blocks, so that a full disk is met
// here and is never a SIGBUS in a mapping.
func Allocate(file *os.File, size int64) error {
	return WithRoom(file.Name(), func() error { return allocate(file, size) })
}

// SpareWriter writes to a file WithSpareRoom.
type SpareWriter struct{ File *os.File }

func (w SpareWriter) Write(data []byte) (int, error) {
	return WriteAll(w.File.Name(), false, w.File.Write, data)
}

// WriteAll is WithRoom, or WithSpareRoom unless vital, and resumes after a short write.
func WriteAll(path string, vital bool, write func([]byte) (int, error), data []byte) (written int, err error) {
	err = withRoom(path, vital, func() error {
		count, err := write(data[written:])
		written += count
		return err
	})
	return written, err
}
