package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	setAsideFolder = "set-aside"
	// divergedFile is in the shard, so that it leaves with the history that it is about.
	divergedFile = "diverged"
	// noteFile marks a folder that was set aside, wherever it is moved to.
	noteFile = "set-aside.txt"
)

// MarkDiverged durably notes why the node's history is not its cluster's. Succeed then
// keeps it for good, even after a restart.
func (d *Dir) MarkDiverged(reason string) error {
	return d.reserve.WriteFileAtomic(filepath.Join(d.ShardPath(), divergedFile), []byte(reason))
}

// Diverged returns what MarkDiverged noted.
func (d *Dir) Diverged() (reason string, diverged bool) {
	path := filepath.Join(d.ShardPath(), divergedFile)
	text, _ := os.ReadFile(path) // The marker counts, even if its text is lost.
	return string(text), exists(path)
}

// IsSetAside reports whether this folder is a history that a node gave up.
func (d *Dir) IsSetAside() bool { return exists(filepath.Join(d.path, noteFile)) }

// CountSetAside returns how many histories the node keeps, of all its groups.
func (d *Dir) CountSetAside() (count int) {
	entries, _ := os.ReadDir(filepath.Join(d.path, setAsideFolder)) // Usually there is none.
	for _, entry := range entries {
		kept := filepath.Join(d.path, setAsideFolder, entry.Name())
		if shards, _ := groupsIn(kept); len(shards) > 0 && exists(filepath.Join(kept, namesOf(shards[0]).history)) {
			count++
		}
	}
	return count
}

// SetAsideLost moves the history of a shard that Lost lists out of the way, so that the node can be
// given a new replica. It returns no folder if there was no history.
func (d *Dir) SetAsideLost(shard uint32) (movedTo string, err error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.Lost()[shard] == nil {
		return "", nil
	}
	// Its own identity is unknown, and a recovery needs one.
	root := d.current()
	standIn := identity{split: true, nodeID: NewID(), name: root.name, clusterID: root.clusterID, epoch: root.epoch, raftLog: root.raftLog}
	if movedTo, err = d.setAside(shard, standIn, "its identity files were damaged"); err != nil {
		return "", err
	}
	if err := d.markDeleted(shard); err != nil {
		return "", err
	}
	d.mu.Lock()
	delete(d.lost, shard)
	d.mu.Unlock()
	return movedTo, d.finishDeleting(shard)
}

// Retire is Delete, but first sets the history aside if that has diverged, or if there is a reason to keep it.
// A crash between the two leaves a replica with files missing, which counts as damage.
func (d *Dir) Retire(keepFor string) (movedTo string, err error) {
	if reason, diverged := d.Diverged(); diverged || keepFor != "" {
		if movedTo, err = d.setAside(d.shard, d.current(), cmp.Or(keepFor, reason)); err != nil {
			return "", err
		}
	}
	return movedTo, d.Delete()
}

// setAside makes a data folder of a group that is not open. It returns none if there is no history.
func (f *folder) setAside(shard uint32, as identity, reason string) (movedTo string, err error) {
	leaving := &Dir{folder: f, shard: shard, reserve: f.openReserve()}
	leaving.identity.Store(&as)
	if !exists(leaving.ShardPath()) {
		return "", nil
	}
	if movedTo, err = leaving.prepareSetAside(leaving.names().history, reason); err != nil {
		return "", err
	}
	return movedTo, leaving.moveShard(movedTo)
}

// prepareSetAside makes the folder for the shard.
func (d *Dir) prepareSetAside(label, reason string) (folder string, err error) {
	now := time.Now().UTC()
	folder = filepath.Join(d.path, setAsideFolder, fmt.Sprintf("%s-%s", now.Format("20060102T150405.000Z"), label))
	if err := d.reserve.MkdirDurable(folder); err != nil {
		return "", err
	}
	return folder, d.reserve.WriteFileAtomic(filepath.Join(folder, noteFile), fmt.Appendf(nil, `Node %s gave up this history at %s: %s.
It may hold the only copy of acknowledged messages. To read them, move this folder away, run
"ferry cluster recover --data" on it, and serve it on other ports. Ferry never deletes it.
`, d.Name(), now.Format(time.RFC3339), reason))
}

// dropMarks is for a history that becomes a cluster's again.
func (d *Dir) dropMarks() error {
	for _, path := range []string{filepath.Join(d.ShardPath(), divergedFile), filepath.Join(d.path, noteFile)} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return errors.Join(disk.SyncDir(d.ShardPath()), disk.SyncDir(d.path))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
