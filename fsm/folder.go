package fsm

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Folder is where a state lives. Its files can be checked, read and replaced
// whether or not an FSM has it open.
type Folder string

func (d Folder) path(names ...string) string {
	return filepath.Join(string(d), filepath.Join(names...))
}

// Files lists what a manifest names. A nil manifest names nothing.
func Files(manifest []byte) (files []File, err error) {
	if manifest == nil {
		return nil, nil
	}
	decoded, err := decodeManifest(manifest)
	for _, listed := range decoded.GetFiles() {
		files = append(files, fileOf(listed))
	}
	return files, err
}

// IndexOf returns the last log entry that a manifest holds, or 0 if it is none.
func IndexOf(manifest []byte) uint64 {
	decoded, _ := decodeManifest(manifest)
	return decoded.GetIndex()
}

// SameName reports whether two checkpoints' files are one file, perhaps grown.
func (f File) SameName(other File) bool { return counterpart(f.Name) == counterpart(other.Name) }

// Check reads a file back, and compares it with what was written.
func (d Folder) Check(file File) error {
	return disk.CheckPrefix(d.path(file.Name), file.Length, file.listed.Crc32C)
}

// CheckStaged is Check for a copy of a file that waits to take its place.
func (d Folder) CheckStaged(file File) error {
	return disk.CheckPrefix(d.path(stagingDir, stagedName(file.listed)), file.Length, file.listed.Crc32C)
}

// IsStaged reports whether there is such a copy, and it is sound. It deletes one that
// is not.
func (d Folder) IsStaged(file File) bool {
	err := d.CheckStaged(file)
	if disk.IsDamage(err) {
		_ = os.Remove(d.path(stagingDir, stagedName(file.listed))) // Mostly there is none.
	}
	return err == nil
}

// counterpart is where another replica would have a file. Each names its own
// checkpoints, but tables keep their names in a snapshot.
func counterpart(name string) string {
	if isFileIn(name, commitLogDir) || isFileIn(name, indexDir) {
		return name
	}
	return path.Join(keyedDir, path.Base(name))
}

// ReadFor fills a buffer from this replica's counterpart of another's file, which
// must reach to end. Whether the two are the same is for the other to check.
func (d Folder) ReadFor(name string, offset, end int64, into []byte) (err error) {
	if !plainName.MatchString(path.Base(name)) {
		return fmt.Errorf("%q is no file of a state", name)
	}
	file, err := os.Open(d.path(counterpart(name)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err = file.ReadAt(make([]byte, 1), end-1); err == nil {
		_, err = file.ReadAt(into, offset)
	}
	return err
}

// Segments lists the commit log's files as they are now, with what no checkpoint
// holds yet.
func (f *FSM) Segments() (files []File) {
	for _, extent := range f.log.Load().Extents() {
		files = append(files, fileOf(&statepb.Manifest_File{Name: path.Join(commitLogDir, extent.Name), Length: extent.Length, Crc32C: extent.Checksum}))
	}
	return files
}

// CheckKeyed reads back what the keyed store has written since it was loaded.
func (f *FSM) CheckKeyed() error { return f.keyed.Check() }

func (f *FSM) segmentAt(position uint64) string {
	for _, extent := range f.log.Load().Extents() {
		if extent.Start <= position && position < extent.End {
			return path.Join(commitLogDir, extent.Name)
		}
	}
	return ""
}
