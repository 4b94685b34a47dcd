package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func allocate(file *os.File, size int64) error {
	for {
		err := unix.Fallocate(int(file.Fd()), 0, 0, size)
		switch {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EOPNOTSUPP):
			return fillWithZeros(file, size)
		case err != nil:
			return &os.PathError{Op: "allocate", Path: file.Name(), Err: err}
		default:
			return nil
		}
	}
}

// SyncData makes a file's content durable, but not its times.
func SyncData(file *os.File) error {
	for {
		switch err := unix.Fdatasync(int(file.Fd())); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return &os.PathError{Op: "sync", Path: file.Name(), Err: err}
		default:
			return nil
		}
	}
}

// OpenDirect opens a file with O_DIRECT, or returns nil if it cannot. Writes must be of whole
// blocks, and still need SyncData.
func OpenDirect(path string) *os.File {
	file, _ := os.OpenFile(path, os.O_WRONLY|unix.O_DIRECT, 0)
	return file
}

// flushVolume writes out all that is dirty on the file system that holds a folder.
func flushVolume(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(folder.Fd()))), folder.Close())
}
