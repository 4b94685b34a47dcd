// Package draft writes a file atomically: the file gets its final name only once it is complete
// and synced. Only its owner may read it. A File is not safe for concurrent use.
package draft

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/disk"
)

// File is a temporary file in the same folder as its final path.
type File struct {
	file    *os.File
	path    string
	replace bool
}

// Create opens a temporary file for path. Unless replace is set, Create and Commit fail with
// fs.ErrExist if path exists.
func Create(path string, replace bool) (*File, error) {
	f := &File{path: path, replace: replace}
	if err := f.checkPath(); err != nil {
		return nil, err
	}
	// Truncate the name, which may already be as long as the file system allows.
	name := filepath.Base(path)
	var err error
	if f.file, err = os.CreateTemp(filepath.Dir(path), name[:min(len(name), 200)]+".*.part"); err != nil {
		return nil, f.wrapError(err)
	}
	return f, nil
}

func (f *File) checkPath() error {
	info, err := os.Lstat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !os.IsPathSeparator(f.path[len(f.path)-1]):
		return nil
	case err != nil:
		return f.wrapError(err)
	case info.IsDir():
		return fmt.Errorf("%s is a folder; give the name of a file in it", f.path)
	case !info.Mode().IsRegular():
		// A rename would replace the link, device or pipe with a regular file.
		return fmt.Errorf("%s is not a regular file; to write into it, give - and redirect stdout", f.path)
	case !f.replace:
		return f.wrapError(fs.ErrExist)
	}
	return nil
}

// wrapError names the final path in an error, in place of the temporary one.
func (f *File) wrapError(err error) error {
	if err == nil {
		return nil
	}
	if onPath, ok := errors.AsType[*fs.PathError](err); ok {
		err = onPath.Err
	}
	return fmt.Errorf("cannot write %s: %w", f.path, err)
}

// Write implements io.Writer.
func (f *File) Write(data []byte) (int, error) {
	count, err := f.file.Write(data)
	return count, f.wrapError(err)
}

// Commit syncs the file and gives it its final name.
func (f *File) Commit() error {
	if err := errors.Join(f.file.Sync(), f.file.Close()); err != nil {
		return f.wrapError(err)
	}
	// A hard link, unlike a rename, never replaces a file that appeared meanwhile. Fall back to a
	// rename on file systems without links.
	if f.replace || os.Link(f.file.Name(), f.path) != nil {
		if err := f.checkPath(); err != nil {
			return err
		}
		if err := os.Rename(f.file.Name(), f.path); err != nil {
			return f.wrapError(err)
		}
	}
	f.Discard()
	return f.wrapError(disk.SyncDir(filepath.Dir(f.path)))
}

// Discard removes the temporary file. After Commit it does nothing.
func (f *File) Discard() {
	_ = f.file.Close()
	_ = os.Remove(f.file.Name())
}
