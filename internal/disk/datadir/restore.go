package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	restoringFile = "restoring"
	// restoredName stands in until the node is first served.
	restoredName = "restored"
)

// restoreMakes recognises all that a restore leaves in a folder if it is cut short.
func restoreMakes(name string) bool {
	_, ofGroup := groupOf(strings.TrimSuffix(name, disk.Unfinished))
	return ofGroup || name == restoringFile || isUnfinishedIdentity(name)
}

// Restoring is a folder that a restore is filling. Open refuses it until Finish, even
// after a crash. It has a new node id and a new cluster id.
type Restoring struct {
	*Dir
	madeFolder bool
}

// CheckVacant refuses a path that BeginRestore would, and changes nothing.
func CheckVacant(path string) error {
	if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil && !info.IsDir() {
		return errIsFile(path)
	}
	entries, err := os.ReadDir(path)
	if err != nil {
		return fmt.Errorf("data folder: %w", err)
	}
	unfinished := refuseUnfinishedRestore(path) != nil
	for _, entry := range entries {
		name := entry.Name()
		if name != lostAndFound && (!unfinished || !restoreMakes(name)) {
			return fault.New(apipb.Code_FAILED_PRECONDITION,
				"data folder %s is not empty (it holds %s), and a restore overwrites nothing; use an empty or new folder", path, fault.Quote(name))
		}
	}
	return nil
}

// BeginRestore locks a folder that is missing, is empty, or holds only an unfinished restore.
func BeginRestore(path string, epoch uint64) (*Restoring, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("data folder: %w", err)
	}
	_, err = os.Stat(path)
	r := &Restoring{Dir: newFolder(path, nil).newDir(0), madeFolder: errors.Is(err, fs.ErrNotExist)}
	r.groups[0] = r.Dir
	if err := ensureFolder(path, Options{Name: restoredName}); err != nil {
		return nil, err
	}
	if r.lock, err = lockFolder(path); err != nil {
		return nil, err
	}
	if err := CheckVacant(path); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	r.identity.Store(&identity{nodeID: NewID(), name: restoredName, clusterID: NewID(), epoch: epoch, raftLog: SegmentLog, restored: true})
	err = disk.WriteAtDurable(filepath.Join(path, restoringFile), 0, nil)
	if err = errors.Join(err, r.empty()); err != nil {
		return nil, errors.Join(fmt.Errorf("data folder %s: %w", path, err), r.Abandon())
	}
	return r, nil
}

// empty durably removes all but the marker file.
func (r *Restoring) empty() error {
	err := disk.RemoveAllBut(r.path, func(name string) bool { return name == restoringFile || name == lostAndFound })
	return errors.Join(err, disk.SyncDir(r.path))
}

// Replica returns the Dir of one of a split cluster's groups, which has an id of its own.
func (r *Restoring) Replica(shard uint32) *Dir {
	next := r.current()
	next.split, next.nodeID = true, NewID()
	if r.groups[shard] == nil {
		r.groups[shard] = r.newDir(shard)
	}
	r.groups[shard].identity.Store(&next)
	return r.groups[shard]
}

// Finish makes the folder one that Open takes, and closes it. Every group's files must be durable.
func (r *Restoring) Finish() error {
	for _, group := range r.Groups() {
		if err := group.save(group.current()); err != nil {
			return err
		}
	}
	if err := os.Remove(filepath.Join(r.path, restoringFile)); err != nil {
		return err
	}
	return errors.Join(disk.SyncDir(r.path), r.Close())
}

// Abandon takes back all that was made, and closes the folder.
func (r *Restoring) Abandon() error {
	err := r.empty()
	if err == nil {
		err = os.RemoveAll(filepath.Join(r.path, restoringFile))
	}
	if err == nil && r.madeFolder {
		err = os.Remove(r.path)
	}
	return errors.Join(err, r.Close())
}

func refuseUnfinishedRestore(path string) error {
	if _, err := os.Lstat(filepath.Join(path, restoringFile)); err != nil {
		return nil
	}
	return fault.New(apipb.Code_FAILED_PRECONDITION, "data folder %s holds a restore that did not finish; run `ferry restore` into it again", path)
}

// EnterRestored is Enter for an empty replica that has been given a backup's files.
func (d *Dir) EnterRestored(clusterID string, epoch uint64) error {
	return d.update(func(next *identity) error {
		next.clusterID, next.epoch, next.restored = clusterID, epoch, true
		return nil
	})
}

// chooseAll gives the root the options, and the other restored groups what the root then has.
func (f *folder) chooseAll(root *Dir, options Options) (err error) {
	if root.Restored() {
		err = root.choose(options)
	}
	for _, group := range f.Groups() {
		if err == nil && group.Restored() {
			err = group.choose(Options{Name: root.Name(), RaftLog: root.RaftLog()})
		}
	}
	return err
}

// choose takes the options of whoever serves a restored folder.
func (d *Dir) choose(options Options) error {
	return d.update(func(next *identity) (err error) {
		next.raftLog = cmp.Or(options.RaftLog, next.raftLog)
		if options.Name != "" || options.DefaultName != "" {
			next.name, err = options.newName()
		}
		return err
	})
}

// Restored reports whether a restore made the folder, and no node has run on it yet.
func (d *Dir) Restored() bool { return d.current().restored }

// Settle clears Restored, and so fixes the name and the kind of Raft log.
func (d *Dir) Settle() error {
	return d.update(func(next *identity) error {
		next.restored = false
		return nil
	})
}
