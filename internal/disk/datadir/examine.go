package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Examine locks a used folder for a caller that will only read it. It returns what is
// wrong with each damaged identity file, by path. If neither is intact, the Dir has an
// empty identity.
func Examine(path string) (_ *Dir, damaged map[string]error, err error) {
	dir := &Dir{reserve: nil} // Nothing is written.
	if dir.path, err = filepath.Abs(path); err != nil {
		return nil, nil, fmt.Errorf("data folder: %w", err)
	}
	if dir.lock, err = lockFolder(dir.path); err != nil {
		return nil, nil, err
	}
	if err = refuseUnfinishedRestore(dir.path); err == nil {
		damaged, err = dir.examineIdentity()
	}
	if err != nil {
		return nil, nil, errors.Join(err, dir.Close())
	}
	return dir, damaged, nil
}

func (d *Dir) examineIdentity() (map[string]error, error) {
	damaged := map[string]error{}
	d.identity.Store(&identity{raftLog: SegmentLog})
	// The first file counts if both are intact, so it comes last.
	for _, name := range []string{copyFile, identityFile} {
		found, err := d.read(name)
		switch path, code := filepath.Join(d.path, name), fault.CodeOf(err); {
		case err == nil:
			d.identity.Store(&found)
		case errors.Is(err, fs.ErrNotExist) && name == copyFile: // A crash can leave it so.
		case errors.Is(err, fs.ErrNotExist):
			damaged[path] = errors.New("it is missing")
		case code == apipb.Code_DAMAGED || code == apipb.Code_FAILED_PRECONDITION:
			damaged[path] = errors.New("it fails its checksum")
		default:
			return nil, fmt.Errorf("data folder %s: %w", d.path, err)
		}
	}
	return damaged, d.checkRaftLog()
}
