package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Examine locks a used folder for a caller that will only read it, and returns its root group. It also
// returns what is wrong with each damaged identity file, by path. A group that has neither
// intact has an empty identity.
func Examine(path string) (root *Dir, damaged map[string]error, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, nil, fmt.Errorf("data folder: %w", err)
	}
	lock, err := lockFolder(path)
	if err != nil {
		return nil, nil, err
	}
	f := newFolder(path, lock)
	f.space = nil // Nothing is written.
	if err = refuseUnfinishedRestore(path); err == nil {
		root, damaged, err = f.examine()
	}
	if err != nil {
		return nil, nil, errors.Join(err, lock.Close())
	}
	return root, damaged, nil
}

func (f *folder) examine() (root *Dir, damaged map[string]error, err error) {
	if _, err := f.scan(); err != nil {
		return nil, nil, fmt.Errorf("data folder %s: %w", f.path, err)
	}
	root, rootErr := f.root()
	for shard := range f.lost {
		f.groups[shard] = f.newDir(shard)
		f.groups[shard].identity.Store(&identity{raftLog: SegmentLog})
	}
	if rootErr != nil {
		if root = f.groups[shardid.Catalog]; root == nil {
			root = f.groups[0]
		}
	}
	if root == nil {
		return nil, nil, fmt.Errorf("data folder %s: %w", f.path, rootErr)
	}
	damaged = map[string]error{}
	for _, group := range f.Groups() {
		if err := group.examineIdentity(damaged); err != nil {
			return nil, nil, err
		}
	}
	return root, damaged, nil
}

func (d *Dir) examineIdentity(damaged map[string]error) error {
	for _, name := range []string{d.names().identity, d.names().spare} {
		_, err := d.read(name)
		switch path, code := filepath.Join(d.path, name), fault.CodeOf(err); {
		case err == nil:
		case errors.Is(err, fs.ErrNotExist) && name == d.names().spare: // A crash can leave it so.
		case errors.Is(err, fs.ErrNotExist):
			damaged[path] = errors.New("it is missing")
		case code == apipb.Code_DAMAGED || code == apipb.Code_FAILED_PRECONDITION:
			damaged[path] = errors.New("it fails its checksum")
		default:
			return fmt.Errorf("data folder %s: %w", d.path, err)
		}
	}
	return d.checkRaftLog()
}
