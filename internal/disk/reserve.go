package disk

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

const (
	// A reserve is small until the volume has less than nearlyFull left.
	smallReserve = 32 << 20
	largeReserve = 256 << 20
	nearlyFull   = 4 << 30
	// firstSlice is released for a write that found no space, and twice as much each time that the
	// write still finds none.
	firstSlice = 256 << 10
	// A refill leaves refillSlack free, and waits refillAfter since the last release.
	refillSlack = 1 << 20
	refillAfter = time.Second
)

// Reserve is a file that holds disk space for the other files of a data folder. It
// releases the space a slice at a time, and only to a write that has just failed,
// because whatever filled the volume would take anything freed earlier.
//
// Writes go through its methods. A nil or closed Reserve runs each write once.
type Reserve struct {
	*reserveFile
	// wait is nil while the reserve is closed. It needs mu.
	wait func(error) bool
}

// reserveFile is what a Reserve shares with its siblings.
type reserveFile struct {
	path, folder string

	mu sync.Mutex
	// file is nil while users, the number of open siblings, is 0.
	file    *os.File
	users   int64
	held    int64
	drawnAt time.Time
}

// NewReserve returns a closed reserve whose file is at path.
func NewReserve(path string) *Reserve {
	return &Reserve{reserveFile: &reserveFile{path: path, folder: filepath.Dir(path) + string(filepath.Separator)}}
}

// Sibling returns a closed reserve on the same file, for another replica in the folder. Each
// is opened and closed by itself, and waits for room in its own way.
func (r *Reserve) Sibling() *Reserve { return &Reserve{reserveFile: r.reserveFile} }

// Users is how many siblings are open, and at least 1.
func (r *Reserve) Users() int64 {
	if r == nil {
		return 1
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(r.users, 1)
}

// Open lets writes draw on the reserve. A write that finds no space once the reserve is
// spent calls wait, which pauses and reports whether to retry.
func (r *Reserve) Open(wait func(error) bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wait != nil {
		return errors.New("the disk reserve is open already")
	}
	if r.users == 0 {
		if err := r.open(); err != nil {
			return err
		}
	}
	r.users, r.wait = r.users+1, wait
	return nil
}

func (r *reserveFile) open() error {
	file, err := os.OpenFile(r.path, os.O_RDWR|os.O_CREATE, FileMode)
	if err != nil {
		return err
	}
	r.file, r.drawnAt = file, time.Time{}
	info, err := file.Stat()
	if err == nil {
		// A copy of the folder may have made the file sparse.
		if r.held = info.Size(); info.Sys().(*syscall.Stat_t).Blocks*512 < r.held/2 {
			err = r.shrink(0)
		}
	}
	if err != nil {
		r.file = nil
		return errors.Join(err, file.Close())
	}
	return nil
}

// Close keeps the space allocated, for the next Open.
func (r *Reserve) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wait == nil {
		return os.ErrClosed
	}
	if r.users, r.wait = r.users-1, nil; r.users > 0 {
		return nil
	}
	file := r.file
	r.file = nil
	return file.Close()
}

// ReserveFor returns the size of a whole reserve on a volume that has none yet.
func ReserveFor(v Volume) int64 {
	size := int64(smallReserve)
	if v.Available < nearlyFull {
		size = min(max(v.Capacity()/16, smallReserve), largeReserve)
	}
	return min(size, v.Capacity()/8)
}

// Floor is the last part of a reserve. It is kept for finishing the writes under way, and for
// a restart.
func Floor(v Volume) int64 { return min(v.Capacity()/32, smallReserve/4) }

// Measure returns the volume as it would be with the reserve full, and the reserve's size
// then. So spending the reserve never looks like free space, and Available can be negative.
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

func (r *reserveFile) shrink(size int64) error {
	if err := r.file.Truncate(size); err != nil {
		return err
	}
	r.held = size
	// A journalling file system hands out freed blocks only after a commit.
	return r.file.Sync()
}

// draw releases some bytes, and reports whether the reserve had any.
func (r *Reserve) draw(bytes int64, keepFloor bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wait == nil {
		return false
	}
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

// WithRoom runs an idempotent write. While the volume is full it spends the reserve
// and retries, and once the reserve is spent it waits for space.
func (r *Reserve) WithRoom(write func() error) error { return r.withRoom(true, write) }

// WithSpareRoom is WithRoom for work that can be deferred. It leaves the last of
// the reserve, and fails instead of waiting.
func (r *Reserve) WithSpareRoom(write func() error) error { return r.withRoom(false, write) }

func (r *Reserve) withRoom(vital bool, write func() error) error {
	for slice := int64(firstSlice); ; slice = min(2*slice, largeReserve) {
		err := write()
		if r == nil || !IsFull(err) {
			return err
		}
		if retry := r.draw(slice, !vital) || vital && r.awaitRoom(err); !retry {
			return err
		}
	}
}

func (r *Reserve) awaitRoom(cause error) (retry bool) {
	r.mu.Lock()
	wait := r.wait
	r.mu.Unlock()
	return wait != nil && wait(cause)
}

// SpareWriter writes to a file under WithSpareRoom.
type SpareWriter struct {
	File    *os.File
	Reserve *Reserve
}

func (w SpareWriter) Write(data []byte) (int, error) {
	return w.Reserve.WriteAll(false, w.File.Write, data)
}

// WriteAll is WithRoom, or WithSpareRoom unless vital, and resumes after a short write.
func (r *Reserve) WriteAll(vital bool, write func([]byte) (int, error), data []byte) (written int, err error) {
	err = r.withRoom(vital, func() error {
		count, err := write(data[written:])
		written += count
		return err
	})
	return written, err
}
