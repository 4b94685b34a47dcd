// Package disk makes files durable, and holds disk space in reserve for them. Its
// functions are safe for concurrent use on different paths.
package disk

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

// Messages are private, so only their owner reads a data folder.
const (
	DirMode  os.FileMode = 0o700
	FileMode os.FileMode = 0o600
)

// Unfinished ends the name of a file until it is whole.
const Unfinished = ".tmp"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum extends the CRC-32C of some bytes over the bytes that follow them.
// The checksum of nothing is 0.
func Checksum(sum uint32, data []byte) uint32 {
	return crc32.Update(sum, castagnoli, data)
}

// ChecksumFile returns the length and CRC-32C of a whole file.
func ChecksumFile(path string) (length int64, sum uint32, err error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, 0, err
	}
	hash := crc32.New(castagnoli)
	length, err = io.Copy(hash, file)
	return length, hash.Sum32(), errors.Join(err, file.Close())
}

// SyncDir makes the names in a folder durable.
func SyncDir(path string) error { return SyncFile(path) }

// SyncFile makes a file's content durable.
func SyncFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// noReserve serves the files outside an open data folder.
var noReserve *Reserve

// MkdirDurable is Reserve.MkdirDurable with no reserve to draw on.
func MkdirDurable(path string) error { return noReserve.MkdirDurable(path) }

// WriteFileAtomic is Reserve.WriteFileAtomic with no reserve to draw on.
func WriteFileAtomic(path string, data []byte) error { return noReserve.WriteFileAtomic(path, data) }

// Allocate grows a file to size with real blocks, so that a full disk is an error
// here and never a SIGBUS in a mapping.
func Allocate(file *os.File, size int64) error { return allocate(file, size) }

// MkdirDurable makes a folder and its missing parents, so that they survive
// power loss.
func (r *Reserve) MkdirDurable(path string) error {
	path = filepath.Clean(path)
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return fmt.Errorf("%s is a file, and a folder is needed there", path)
	}
	if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := r.MkdirDurable(parent); err != nil {
		return err
	}
	if err := r.WithRoom(func() error { return os.Mkdir(path, DirMode) }); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return SyncDir(parent)
}

// WriteFileAtomic replaces a file. After power loss it holds the old content or
// the new, whole.
func (r *Reserve) WriteFileAtomic(path string, data []byte) error {
	if err := r.writeDurable(path+Unfinished, os.O_TRUNC, 0, data); err != nil {
		return err
	}
	return r.finish(path)
}

// CreateAllocated makes a file of real blocks that starts with some bytes. After
// power loss it is whole, or lacks its name.
func (r *Reserve) CreateAllocated(path string, start []byte, size int64) error {
	err := r.WithRoom(func() error {
		file, err := os.OpenFile(path+Unfinished, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, FileMode)
		if err != nil {
			return err
		}
		if _, err = file.Write(start); err == nil {
			err = allocate(file, size)
		}
		if err == nil {
			err = file.Sync()
		}
		return errors.Join(err, file.Close())
	})
	if err != nil {
		return err
	}
	return r.finish(path)
}

func (r *Reserve) finish(path string) error {
	if err := r.WithRoom(func() error { return os.Rename(path+Unfinished, path) }); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteAtDurable writes into a file, which it makes if need be, and syncs it.
// The caller syncs the folder.
func WriteAtDurable(path string, offset int64, data []byte) error {
	return noReserve.writeDurable(path, 0, offset, data)
}

func (r *Reserve) writeDurable(path string, flags int, offset int64, data []byte) error {
	return r.WithRoom(func() error {
		file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flags, FileMode)
		if err != nil {
			return err
		}
		if _, err = file.WriteAt(data, offset); err == nil {
			err = file.Sync()
		}
		return errors.Join(err, file.Close())
	})
}

// RemoveAllBut empties a folder of everything that keep does not claim. A
// missing folder is empty already.
func RemoveAllBut(dir string, keep func(name string) bool) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if !keep(entry.Name()) {
			err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// fillWithZeros reserves space by writing it, where the system has no call
// for that.
func fillWithZeros(file *os.File, size int64) error {
	end, err := file.Seek(0, io.SeekEnd)
	zeros := make([]byte, 1<<20)
	for err == nil && end < size {
		var written int
		written, err = file.Write(zeros[:min(int64(len(zeros)), size-end)])
		end += int64(written)
	}
	return err
}
