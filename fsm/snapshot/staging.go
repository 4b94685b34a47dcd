package snapshot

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

// A snapshot's files are fetched into the staging folder, and moved into place only once
// all are there and Raft has stored the manifest.

const (
	partialSuffix = ".part"
	// abandonedAfter is how long the files of an unfinished install are kept for it to resume.
	abandonedAfter = time.Hour
)

// stagedName names a file by its content. So a transfer resumes even under a newer
// snapshot, and a staged file can never be mistaken for another.
func stagedName(file *statepb.Manifest_File) string {
	return fmt.Sprintf("%s_%d_%08x", path.Base(file.Name), file.Length, file.Crc32C)
}

// Lacks prepares to install a snapshot, and lists the files to fetch. Those
// that this node's last checkpoint also has are staged by a hard link.
func (s *Store) Lacks(manifest []byte) (lacking []File, err error) {
	wanted, err := DecodeManifest(manifest)
	if err != nil {
		return nil, err
	}
	s.Lock()
	defer s.Unlock()
	s.touchStaging()
	names, own := make(map[string]bool), make(map[string]string)
	for _, file := range wanted.Files {
		names[stagedName(file)] = true
	}
	for _, file := range s.last.Files {
		own[stagedName(file)] = s.folder.Path(file.Name)
	}
	err = errors.Join(s.reserve.MkdirDurable(s.folder.Path(StagingDir)),
		disk.RemoveAllBut(s.folder.Path(StagingDir), func(name string) bool { return names[strings.TrimSuffix(name, partialSuffix)] }))
	if err != nil {
		return nil, err
	}
	for _, file := range wanted.Files {
		staged := s.folder.Path(StagingDir, stagedName(file))
		if _, err := os.Stat(staged); err == nil {
			continue
		}
		if source, have := own[stagedName(file)]; have && os.Link(source, staged) == nil {
			continue
		}
		if s.salvage(file, staged) {
			continue
		}
		missing := fileOf(file)
		if info, err := os.Stat(staged + partialSuffix); err == nil {
			missing.Staged = min(info.Size(), file.Length)
		}
		lacking = append(lacking, missing)
	}
	return lacking, disk.SyncDir(s.folder.Path(StagingDir))
}

func (s *Store) salvage(file *statepb.Manifest_File, staged string) bool {
	source := filepath.Join(s.salvageDir, counterpart(file.Name))
	return s.salvageDir != "" && disk.CheckPrefix(source, file.Length, file.Crc32C) == nil &&
		disk.SyncFile(source) == nil && os.Link(source, staged) == nil
}

// Stage takes the rest of a file that Lacks listed. If the reader fails, the bytes
// so far are kept, and the next try resumes after them.
func (s *Store) Stage(file File, rest io.Reader) error {
	s.touchStaging()
	defer s.touchStaging()
	return s.folder.Stage(file, rest, s.reserve)
}

// Stage takes the rest of a file, and checks it. The next Open or Restore of a
// manifest that lists the file moves it into place.
func (d Folder) Stage(file File, rest io.Reader, reserve *disk.Reserve) error {
	staged := d.Path(StagingDir, stagedName(file.listed))
	partial := staged + partialSuffix
	if err := reserve.MkdirDurable(d.Path(StagingDir)); err != nil {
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
	return disk.SyncDir(d.Path(StagingDir))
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

func (s *Store) touchStaging() { s.stagedAt.Store(new(time.Now())) }

func (s *Store) dropAbandonedStaging() error {
	if time.Since(*s.stagedAt.Load()) < abandonedAfter {
		return nil
	}
	return s.DropStaged()
}

// AdoptStaged moves the manifest's staged files into place.
func (s *Store) AdoptStaged(to *statepb.Manifest) error {
	entries, err := os.ReadDir(s.folder.Path(StagingDir))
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
		target := s.folder.Path(file.Name)
		folders[filepath.Dir(target)] = true
		if err := s.reserve.MkdirDurable(filepath.Dir(target)); err != nil {
			return err
		}
		if err := os.Rename(s.folder.Path(StagingDir, stagedName(file)), target); err != nil {
			return err
		}
	}
	for folder := range folders {
		err = errors.Join(err, disk.SyncDir(folder))
	}
	return err
}

// CheckStaged is Check for a copy of a file that waits to take its place.
func (d Folder) CheckStaged(file File) error {
	return disk.CheckPrefix(d.Path(StagingDir, stagedName(file.listed)), file.Length, file.listed.Crc32C)
}

// IsStaged reports whether a file has an intact staged copy, and deletes a damaged copy.
func (d Folder) IsStaged(file File) bool {
	err := d.CheckStaged(file)
	if disk.IsDamage(err) {
		_ = os.Remove(d.Path(StagingDir, stagedName(file.listed))) // Usually there is none.
	}
	return err == nil
}

// DropStaged deletes the staging folder.
func (s *Store) DropStaged() error { return os.RemoveAll(s.folder.Path(StagingDir)) }
