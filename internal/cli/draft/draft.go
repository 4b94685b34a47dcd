// Package draft writes a file that gets its name only once it is whole and durable,
// and that only its owner may read. A File is for one goroutine.
package draft

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/disk"
)

// File is a draft, beside the path that it is for.
type File struct {
	file    *os.File
	path    string
	replace bool
}

// Create starts a draft. Unless replace is set, it and Commit refuse a path that exists,
// with fs.ErrExist.
func Create(path string, replace bool) (*File, error) {
	f := &File{path: path, replace: replace}
	if err := f.checkPath(); err != nil {
		return nil, err
	}
	// A name may be as long as the system allows already.
	name := filepath.Base(path)
	var err error
	if f.file, err = os.CreateTemp(filepath.Dir(path), name[:min(len(name), 200)]+".*.part"); err != nil {
		return nil, f.explain(err)
	}
	return f, nil
}

func (f *File) checkPath() error {
	info, err := os.Lstat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && !os.IsPathSeparator(f.path[len(f.path)-1]):
		return nil
	case err != nil:
		return f.explain(err)
	case info.IsDir():
		return fmt.Errorf("%s is a folder; give the name of a file in it", f.path)
	case !info.Mode().IsRegular():
		// A rename would put a file in the place of the link, device or pipe.
		return fmt.Errorf("%s is not a regular file; to write into it, give - and redirect stdout", f.path)
	case !f.replace:
		return f.explain(fs.ErrExist)
	}
	return nil
}

// explain names the path that the user gave, and not the draft's.
func (f *File) explain(err error) error {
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
	return count, f.explain(err)
}

// Commit gives the draft its name.
func (f *File) Commit() error {
	if err := errors.Join(f.file.Sync(), f.file.Close()); err != nil {
		return f.explain(err)
	}
	// A link never replaces a file, however late that came. Some file systems have none.
	if f.replace || os.Link(f.file.Name(), f.path) != nil {
		if err := f.checkPath(); err != nil {
			return err
		}
		if err := os.Rename(f.file.Name(), f.path); err != nil {
			return f.explain(err)
		}
	}
	f.Discard()
	return f.explain(disk.SyncDir(filepath.Dir(f.path)))
}

// Discard removes the draft. After Commit it does nothing.
func (f *File) Discard() {
	_ = f.file.Close()
	_ = os.Remove(f.file.Name())
}
