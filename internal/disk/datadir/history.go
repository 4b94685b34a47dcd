package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	damagedFolder = "damaged"
	// renamingSuffix is on the identity file of a group that is becoming shard 0.
	renamingSuffix = ".renaming"
)

// Successor returns the id under which the node goes on if it gives up its history.
// It is the same after a restart, since the cluster may have been told it.
func (d *Dir) Successor() (id string, err error) {
	err = d.update(func(next *identity) error {
		if next.successor == "" {
			next.successor = NewID()
		}
		return nil
	})
	return d.current().successor, err
}

// HasSuccessor reports whether Successor has been called for this identity.
func (d *Dir) HasSuccessor() bool { return d.current().successor != "" }

// Succeed moves the shard out of the way, and makes the node its successor, in a
// given epoch. A history that has diverged, or is of an earlier epoch, is kept for good,
// as a data folder of its own. The caller then makes the new shard's files.
//
// The shard goes first. A crash at any point leaves a node with files missing,
// which counts as damage, and never an old identity with an empty history.
func (d *Dir) Succeed(epoch uint64, peers []Peer) (movedTo string, err error) {
	err = d.update(func(next *identity) (err error) {
		switch reason, diverged := d.Diverged(); {
		case diverged:
			movedTo, err = d.prepareSetAside(d.NodeID(), reason)
		case epoch != next.epoch:
			movedTo, err = d.prepareSetAside(d.NodeID(), "the cluster was recovered from another node")
		default:
			movedTo, err = d.DamagedPath(), os.RemoveAll(d.DamagedPath())
		}
		if err == nil {
			err = d.moveShard(movedTo)
		}
		next.nodeID, next.successor, next.epoch, next.rejoining, next.peers = next.successor, "", epoch, true, peers
		next.joining, next.founders = false, nil
		return err
	})
	return movedTo, err
}

func (d *Dir) moveShard(folder string) error {
	if err := d.reserve.MkdirDurable(folder); err != nil {
		return err
	}
	if err := d.reserve.WriteFileAtomic(filepath.Join(folder, d.names().identity), d.current().encode()); err != nil {
		return err
	}
	target := filepath.Join(folder, d.names().history)
	if err := d.reserve.WithRoom(func() error { return os.Rename(d.ShardPath(), target) }); err != nil {
		return err
	}
	return errors.Join(disk.SyncDir(folder), disk.SyncDir(d.path))
}

// DamagedPath is the folder that has a rejoining node's damaged shard.
func (d *Dir) DamagedPath() string { return filepath.Join(d.path, d.names().damaged) }

// DamagedShardPath is that shard.
func (d *Dir) DamagedShardPath() string { return filepath.Join(d.DamagedPath(), d.names().history) }

// Rejoining reports whether the node has taken its successor id, and does not vote yet.
func (d *Dir) Rejoining() bool { return d.current().rejoining }

// Rejoined ends rejoining, and deletes the damaged shard.
func (d *Dir) Rejoined() error {
	return d.update(func(next *identity) error {
		next.rejoining = false
		return os.RemoveAll(d.DamagedPath())
	})
}

// BeginEpoch makes the node's history the start of a new epoch, and of a new cluster if
// that is to be separate.
func (d *Dir) BeginEpoch(epoch uint64, separate bool) error {
	err := d.update(func(next *identity) error {
		next.epoch, next.successor, next.rejoining = epoch, "", false
		next.joining, next.founders = false, nil
		if separate {
			next.clusterID, next.split = NewID(), false
		}
		return nil
	})
	if err != nil {
		return err
	}
	return d.dropMarks()
}

// IsUsed reports whether a folder is a node's, without making it one.
func IsUsed(path string) bool {
	shards, _ := groupsIn(path) // What cannot be listed is no node's.
	return len(shards) > 0 || exists(filepath.Join(path, restoringFile))
}

// BecomeShardZero gives the folder's only replica the names of a cluster that has not been split.
// Nothing else may be using the folder. After a crash, Open finishes this.
func (d *Dir) BecomeShardZero() error {
	own := d.names()
	if err := os.RemoveAll(filepath.Join(d.path, own.spare)); err != nil {
		return err
	}
	if err := d.rename(own.identity, own.identity+renamingSuffix); err != nil {
		return err
	}
	d.groups, d.shard = map[uint32]*Dir{0: d}, 0
	return d.finishRenaming()
}

// finishRenaming makes shard 0 of the group whose identity file has renamingSuffix, if there is one.
func (f *folder) finishRenaming() error {
	entries, err := os.ReadDir(f.path)
	for _, entry := range entries {
		name, marked := strings.CutSuffix(entry.Name(), renamingSuffix)
		if shard, found := groupOf(name); marked && found {
			if err := f.rename(namesOf(shard).history, namesOf(0).history); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			return f.rename(entry.Name(), identityFile)
		}
	}
	return err
}

func (f *folder) rename(from, to string) error {
	if err := os.Rename(filepath.Join(f.path, from), filepath.Join(f.path, to)); err != nil {
		return err
	}
	return disk.SyncDir(f.path)
}
