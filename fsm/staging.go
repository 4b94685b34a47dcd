package fsm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	partialSuffix = ".part"
	// abandonedAfter is how long the files of an unfinished install are kept
	// for it to resume.
	abandonedAfter = time.Hour
)

// File is a file of a snapshot, which this node may have to fetch.
type File struct {
	Name   string
	Length int64
	// Staged is how much of it is here already.
	Staged int64

	listed *statepb.Manifest_File
}

func fileOf(listed *statepb.Manifest_File) File {
	return File{Name: listed.Name, Length: listed.Length, listed: listed}
}

// stagedName names a file by its content. So a transfer resumes even under a
// newer snapshot, and a staged file can never be mistaken for another.
func stagedName(file *statepb.Manifest_File) string {
	return fmt.Sprintf("%s_%d_%08x", path.Base(file.Name), file.Length, file.Crc32C)
}

// Lacks prepares to install a snapshot, and lists the files to fetch. Those
// that the last checkpoint here has too are staged from it.
func (f *FSM) Lacks(manifest []byte) (lacking []File, err error) {
	wanted, err := decodeManifest(manifest)
	if err != nil {
		return nil, err
	}
	f.files.Lock()
	defer f.files.Unlock()
	f.touchStaging()
	names, own := make(map[string]bool), make(map[string]string)
	for _, file := range wanted.Files {
		names[stagedName(file)] = true
	}
	for _, file := range f.manifest.Files {
		own[stagedName(file)] = f.path(file.Name)
	}
	err = errors.Join(f.config.Reserve.MkdirDurable(f.path(stagingDir)),
		disk.RemoveAllBut(f.path(stagingDir), func(name string) bool { return names[strings.TrimSuffix(name, partialSuffix)] }))
	if err != nil {
		return nil, err
	}
	for _, file := range wanted.Files {
		staged := f.path(stagingDir, stagedName(file))
		if _, err := os.Stat(staged); err == nil {
			continue
		}
		if source, have := own[stagedName(file)]; have && os.Link(source, staged) == nil {
			continue
		}
		if f.salvage(file, staged) {
			continue
		}
		missing := fileOf(file)
		if info, err := os.Stat(staged + partialSuffix); err == nil {
			missing.Staged = min(info.Size(), file.Length)
		}
		lacking = append(lacking, missing)
	}
	return lacking, disk.SyncDir(f.path(stagingDir))
}

func (f *FSM) salvage(file *statepb.Manifest_File, staged string) bool {
	source := filepath.Join(f.config.Salvage, counterpart(file.Name))
	return f.config.Salvage != "" && disk.CheckPrefix(source, file.Length, file.Crc32C) == nil &&
		disk.SyncFile(source) == nil && os.Link(source, staged) == nil
}

// Stage takes the rest of a file that Lacks listed. If the reader fails, what
// it gave is kept for the next try.
func (f *FSM) Stage(file File, rest io.Reader) error {
	f.touchStaging()
	defer f.touchStaging()
	return Folder(f.config.Dir).Stage(file, rest, f.config.Reserve)
}

// Stage takes the rest of a file, and checks it. The next Open or Restore of a
// manifest that lists the file moves it into place.
func (d Folder) Stage(file File, rest io.Reader, reserve *disk.Reserve) error {
	staged := d.path(stagingDir, stagedName(file.listed))
	partial := staged + partialSuffix
	if err := reserve.MkdirDurable(d.path(stagingDir)); err != nil {
		return err
	}
	if err := fill(partial, file, rest, reserve); err != nil {
		return fmt.Errorf("stage %s: %w", file.Name, err)
	}
	// The whole file is read back, since a resumed part may have met power loss.
	length, checksum, err := disk.ChecksumFile(partial)
	if err != nil {
		return err
	}
	if length != file.Length || checksum != file.listed.Crc32C {
		return errors.Join(fmt.Errorf("stage %s: it fails its checksum", file.Name), os.Remove(partial))
	}
	if err := os.Rename(partial, staged); err != nil {
		return err
	}
	return disk.SyncDir(d.path(stagingDir))
}

func fill(partial string, file File, rest io.Reader, reserve *disk.Reserve) (err error) {
	var out *os.File
	err = reserve.WithSpareRoom(func() (err error) {
		out, err = os.OpenFile(partial, os.O_WRONLY|os.O_CREATE, disk.FileMode)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.Close()) }()
	if _, err := out.Seek(file.Staged, io.SeekStart); err != nil {
		return err
	}
	if _, err := io.CopyN(disk.SpareWriter{File: out, Reserve: reserve}, rest, file.Length-file.Staged); err != nil {
		return err
	}
	return out.Sync()
}

func (f *FSM) touchStaging() { f.stagedAt.Store(new(time.Now())) }

func (f *FSM) dropAbandonedStaging() error {
	if time.Since(*f.stagedAt.Load()) < abandonedAfter {
		return nil
	}
	return os.RemoveAll(f.path(stagingDir))
}

// adoptStaged moves the manifest's staged files into place.
func (f *FSM) adoptStaged(to *statepb.Manifest) error {
	entries, err := os.ReadDir(f.path(stagingDir))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	staged, folders := make(map[string]bool), make(map[string]bool)
	for _, entry := range entries {
		staged[entry.Name()] = true
	}
	for _, file := range to.Files {
		if !staged[stagedName(file)] {
			continue
		}
		target := f.path(file.Name)
		folders[filepath.Dir(target)] = true
		if err := f.config.Reserve.MkdirDurable(filepath.Dir(target)); err != nil {
			return err
		}
		if err := os.Rename(f.path(stagingDir, stagedName(file)), target); err != nil {
			return err
		}
	}
	for folder := range folders {
		err = errors.Join(err, disk.SyncDir(folder))
	}
	return err
}

// OpenFile reads a file of one of this node's retained snapshots, from an
// offset to the length that the manifest gives.
func (f *FSM) OpenFile(manifest []byte, name string, offset int64) (io.ReadCloser, error) {
	decoded, err := decodeManifest(manifest)
	if err != nil {
		return nil, err
	}
	listed := filesIn(decoded, path.Dir(name))[path.Base(name)]
	if listed.GetName() != name || listed == nil || offset < 0 || offset > listed.Length {
		return nil, fmt.Errorf("the snapshot has no offset %d in a file %q", offset, name)
	}
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(file, offset, listed.Length-offset), file}, nil
}
