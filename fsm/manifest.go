package fsm

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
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

	commitLogDir   = "commitlog"
	indexDir       = "index"
	checkpointsDir = "checkpoints"
	keyedDir       = "keyed"
	stagingDir     = "staging"
)

// plainName keeps a manifest from a peer from naming a file outside its folder.
var plainName = regexp.MustCompile(`^[0-9A-Za-z][0-9A-Za-z._-]{0,127}$`)

func encodeManifest(manifest *statepb.Manifest) ([]byte, error) {
	body, err := manifest.MarshalVT()
	data := binary.LittleEndian.AppendUint32([]byte(manifestMagic), manifestVersion)
	data = binary.LittleEndian.AppendUint32(data, disk.Checksum(0, body))
	return append(data, body...), err
}

func decodeManifest(data []byte) (*statepb.Manifest, error) {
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
	if !isFileIn(manifest.KeyedDir, checkpointsDir) {
		return nil, fmt.Errorf("the snapshot's manifest names the folder %q", manifest.KeyedDir)
	}
	for _, file := range manifest.Files {
		if file.Length < 0 || !isFileIn(file.Name, commitLogDir) && !isFileIn(file.Name, indexDir) && !isFileIn(file.Name, manifest.KeyedDir) {
			return nil, fmt.Errorf("the snapshot's manifest names the file %q, of %d bytes", file.Name, file.Length)
		}
	}
	return manifest, nil
}

func isFileIn(name, dir string) bool {
	folder, base := path.Split(name)
	return folder == dir+"/" && plainName.MatchString(base)
}

// filesIn returns a manifest's files in one folder, by their base names.
func filesIn(manifest *statepb.Manifest, dir string) map[string]*statepb.Manifest_File {
	files := make(map[string]*statepb.Manifest_File)
	for _, file := range manifest.Files {
		if path.Dir(file.Name) == dir {
			files[path.Base(file.Name)] = file
		}
	}
	return files
}

func segmentsOf(manifest *statepb.Manifest) (extents []commitlog.Extent) {
	for _, file := range manifest.Files {
		if path.Dir(file.Name) == commitLogDir {
			extents = append(extents, commitlog.Extent{Name: path.Base(file.Name), Length: file.Length, Checksum: file.Crc32C})
		}
	}
	return extents
}

// cutFiles leaves only what a manifest names. The commit log does the same for
// its own folder as it opens.
func (f *FSM) cutFiles(to *statepb.Manifest) error {
	for _, file := range to.Files {
		if path.Dir(file.Name) == commitLogDir {
			continue
		}
		info, err := os.Stat(f.path(file.Name))
		switch {
		case err != nil:
			return fmt.Errorf("a file of the last checkpoint is missing: %w", err)
		case info.Size() < file.Length:
			return fmt.Errorf("%s is %w: it has %d bytes, and the last checkpoint had %d", f.path(file.Name), disk.ErrDamaged, info.Size(), file.Length)
		case info.Size() > file.Length:
			if err := os.Truncate(f.path(file.Name), file.Length); err != nil {
				return err
			}
		}
	}
	return f.removeUnnamed(namesIn(to))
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

// removeUnnamed deletes the other index files and keyed stores.
func (f *FSM) removeUnnamed(named map[string]bool) (err error) {
	for _, dir := range []string{indexDir, checkpointsDir} {
		err = errors.Join(err, disk.RemoveAllBut(f.path(dir), func(name string) bool { return named[path.Join(dir, name)] }))
	}
	return err
}
