package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"path"
	"regexp"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	manifestMagic       = "FMAN"
	manifestVersion     = 1
	manifestHeaderBytes = 12
)

// The folders inside a Folder.
const (
	CommitLogDir   = "commitlog"
	LookupDir      = "lookup"
	IndexDir       = "index"
	CheckpointsDir = "checkpoints"
	KVDir          = "keyed"
	StagingDir     = "staging"
)

// plainName keeps a manifest from a peer from naming a file outside its folder.
var plainName = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z._-]{0,127}$`)

// EncodeManifest returns a manifest as Raft stores it.
func EncodeManifest(manifest *statepb.Manifest) ([]byte, error) {
	body, err := manifest.MarshalVT()
	data := binary.LittleEndian.AppendUint32([]byte(manifestMagic), manifestVersion)
	data = binary.LittleEndian.AppendUint32(data, disk.Checksum(0, body))
	return append(data, body...), err
}

// DecodeManifest undoes EncodeManifest, and checks the names of the files.
func DecodeManifest(data []byte) (*statepb.Manifest, error) {
	if len(data) < manifestHeaderBytes || string(data[:4]) != manifestMagic {
		return nil, errors.New("the snapshot is not a manifest")
	}
	if version := binary.LittleEndian.Uint32(data[4:]); version != manifestVersion {
		return nil, fmt.Errorf("the snapshot has version %d, and this program reads %d; run a newer Ferry", version, manifestVersion)
	}
	body, manifest := data[manifestHeaderBytes:], &statepb.Manifest{}
	if binary.LittleEndian.Uint32(data[8:]) != disk.Checksum(0, body) {
		return nil, errors.New("the snapshot's manifest fails its checksum")
	}
	if err := manifest.UnmarshalVT(body); err != nil {
		return nil, fmt.Errorf("decode the snapshot's manifest: %w", err)
	}
	if !isFileIn(manifest.KeyedDir, CheckpointsDir) {
		return nil, fmt.Errorf("the snapshot's manifest names the folder %q", manifest.KeyedDir)
	}
	for _, file := range manifest.Files {
		if file.Length < 0 || !isFileIn(file.Name, CommitLogDir) && !isFileIn(file.Name, IndexDir) && !isFileIn(file.Name, manifest.KeyedDir) {
			return nil, fmt.Errorf("the snapshot's manifest names the file %q, of %d bytes", file.Name, file.Length)
		}
	}
	return manifest, nil
}

func isFileIn(name, dir string) bool {
	folder, base := path.Split(name)
	return folder == dir+"/" && plainName.MatchString(base)
}

// FilesIn returns a manifest's files in one folder, by their base names.
func FilesIn(manifest *statepb.Manifest, dir string) map[string]*statepb.Manifest_File {
	files := make(map[string]*statepb.Manifest_File)
	for _, file := range manifest.Files {
		if path.Dir(file.Name) == dir {
			files[path.Base(file.Name)] = file
		}
	}
	return files
}

// Segments returns the commit log that a manifest describes.
func Segments(manifest *statepb.Manifest) (extents []commitlog.Extent) {
	for _, file := range manifest.Files {
		if path.Dir(file.Name) == CommitLogDir {
			extents = append(extents, commitlog.Extent{Name: path.Base(file.Name), Length: file.Length, Checksum: file.Crc32C})
		}
	}
	return extents
}

// Files lists what a manifest names. A nil manifest names nothing.
func Files(manifest []byte) (files []File, err error) {
	if manifest == nil {
		return nil, nil
	}
	decoded, err := DecodeManifest(manifest)
	for _, listed := range decoded.GetFiles() {
		files = append(files, fileOf(listed))
	}
	return files, err
}

// IndexOf returns the last log entry that a manifest holds, or 0 if the bytes are no manifest.
func IndexOf(manifest []byte) uint64 {
	decoded, _ := DecodeManifest(manifest)
	return decoded.GetIndex()
}
