package snapshot

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Folder is where a state lives. Its files can be checked, read and staged whether or not
// a state machine has it open.
type Folder string

// Path joins names to the folder.
func (d Folder) Path(names ...string) string {
	return filepath.Join(string(d), filepath.Join(names...))
}

// Check reads a file back, and compares it with what was written.
func (d Folder) Check(file File) error {
	return disk.CheckPrefix(d.Path(file.Name), file.Length, file.listed.Crc32C)
}

// ReadFor fills a buffer from this replica's counterpart of another replica's file. The
// counterpart must reach to end. The other replica checks whether the bytes are the same.
func (d Folder) ReadFor(name string, offset, end int64, into []byte) (err error) {
	if !plainName.MatchString(path.Base(name)) {
		return fmt.Errorf("%q is no file of a state", name)
	}
	file, err := os.Open(d.Path(counterpart(name)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err = file.ReadAt(make([]byte, 1), end-1); err == nil {
		_, err = file.ReadAt(into, offset)
	}
	return err
}

// Open reads a file of a retained checkpoint, as Checked does.
func (d Folder) Open(file File) (io.ReadCloser, error) {
	opened, err := os.Open(d.Path(file.Name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, file.damaged("it is missing")
	} else if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{file.Checked(opened), opened}, nil
}

// Create durably makes a file that the folder lacks.
func (d Folder) Create(file File, content io.Reader) error {
	path := d.Path(file.Name)
	if err := disk.MkdirDurable(filepath.Dir(path)); err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, disk.FileMode)
	if err != nil {
		return err
	}
	if _, err = io.Copy(out, content); err == nil {
		err = out.Sync()
	}
	return errors.Join(err, out.Close(), disk.SyncDir(filepath.Dir(path)))
}

// OpenAt reads a file of a retained snapshot, from an offset to the length that the manifest gives.
func (d Folder) OpenAt(manifest []byte, name string, offset int64) (io.ReadCloser, error) {
	decoded, err := DecodeManifest(manifest)
	if err != nil {
		return nil, err
	}
	listed := FilesIn(decoded, path.Dir(name))[path.Base(name)]
	if listed.GetName() != name || listed == nil || offset < 0 || offset > listed.Length {
		return nil, fmt.Errorf("the snapshot has no offset %d in a file %q", offset, name)
	}
	file, err := os.Open(d.Path(name))
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, listed.Length-offset), file}, nil
}

// cut leaves only what a manifest names, at the lengths that it gives. The commit log does
// the same for its own folder as it opens.
func (d Folder) cut(to *statepb.Manifest) error {
	for _, file := range to.Files {
		if path.Dir(file.Name) == CommitLogDir {
			continue
		}
		info, err := os.Stat(d.Path(file.Name))
		switch {
		case err != nil:
			return fmt.Errorf("a file of the last checkpoint is missing: %w", err)
		case info.Size() < file.Length:
			return fmt.Errorf("%s is %w: it has %d bytes, and the last checkpoint had %d", d.Path(file.Name), disk.ErrDamaged, info.Size(), file.Length)
		case info.Size() > file.Length:
			if err := os.Truncate(d.Path(file.Name), file.Length); err != nil {
				return err
			}
		}
	}
	return d.removeUnnamed(namesIn(to))
}

func namesIn(manifests ...*statepb.Manifest) map[string]bool {
	named := make(map[string]bool)
	for _, manifest := range manifests {
		named[manifest.KeyedDir] = true
		for _, file := range manifest.Files {
			named[file.Name] = true
		}
	}
	return named
}

// removeUnnamed deletes the index files and saved KV stores that are not named.
func (d Folder) removeUnnamed(named map[string]bool) (err error) {
	for _, dir := range []string{IndexDir, CheckpointsDir} {
		err = errors.Join(err, disk.RemoveAllBut(d.Path(dir), func(name string) bool { return named[path.Join(dir, name)] }))
	}
	return err
}
