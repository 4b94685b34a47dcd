package kv

import (
	"os"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/ferrymq/ferry/internal/disk"
)

// compactionPause slows Pebble, which starts a failed compaction again at once.
const compactionPause = time.Second

// storeFS lets Pebble's writes draw on the reserve. Without it a full disk hangs
// a flush, and ends the process at a write to Pebble's manifest.
type storeFS struct {
	vfs.FS
	checksums *checksums
	reserve   *disk.Reserve
	// background is set in the copy that Pebble has.
	background *background
	// beforeWrite may be nil.
	beforeWrite func(path string) error
}

func (fs storeFS) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	fs.background.pauseAfterFailure()
	compacting := category == "pebble-compaction"
	if compacting {
		fs.background.awaitCompactionTime()
	}
	file := &storeFile{name: name, checksums: fs.checksums, reserve: fs.reserve, before: fs.beforeWrite, vital: !compacting}
	err := fs.reserve.WithRoom(func() (err error) {
		file.File, err = fs.FS.Create(name, category)
		return err
	})
	if err != nil {
		return nil, err
	}
	return file, nil
}

func (fs storeFS) Link(from, to string) error {
	return fs.reserve.WithRoom(func() error { return fs.FS.Link(from, to) })
}

func (fs storeFS) Rename(from, to string) error {
	content, known := fs.checksums.forget(from)
	err := fs.reserve.WithRoom(func() error { return fs.FS.Rename(from, to) })
	if known && err == nil {
		fs.checksums.set(to, content)
	}
	return err
}

func (fs storeFS) Remove(name string) error {
	fs.checksums.forget(name)
	return fs.FS.Remove(name)
}

func (fs storeFS) MkdirAll(dir string, mode os.FileMode) error {
	return fs.reserve.WithRoom(func() error { return fs.FS.MkdirAll(dir, mode) })
}

type storeFile struct {
	vfs.File
	name      string
	vital     bool
	checksums *checksums
	reserve   *disk.Reserve
	before    func(path string) error
	content   written
}

func (f *storeFile) Write(data []byte) (int, error) {
	if f.before != nil {
		if err := f.before(f.name); err != nil {
			return 0, err
		}
	}
	// The checksum comes first, since a vfs.File may change the bytes that it is given.
	next := written{f.content.length + int64(len(data)), disk.Checksum(f.content.sum, data)}
	count, err := f.reserve.WriteAll(f.vital, f.File.Write, data)
	if err == nil {
		f.content = next
		f.checksums.set(f.name, next)
	} else if disk.IsFull(err) {
		time.Sleep(compactionPause)
	}
	return count, err
}
