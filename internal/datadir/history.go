package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/internal/store"
)

const (
	damagedFolder  = "damaged"
	setAsideFolder = "set-aside"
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
// given epoch. A history of an earlier epoch is kept for good, as a data folder of
// its own. The caller then makes the new shard's files.
//
// The shard goes first. A crash at any point leaves a node with files missing,
// which counts as damage, and never an old identity with an empty history.
func (d *Dir) Succeed(epoch uint64, peers []Peer) (movedTo string, err error) {
	err = d.update(func(next *identity) (err error) {
		if movedTo = d.DamagedPath(); epoch == next.epoch {
			err = os.RemoveAll(movedTo)
		} else {
			movedTo = filepath.Join(d.path, setAsideFolder, fmt.Sprintf("%s-%s", time.Now().UTC().Format("20060102T150405.000Z"), next.nodeID))
		}
		if err == nil {
			err = d.moveShard(movedTo)
		}
		next.nodeID, next.successor, next.epoch, next.rejoining, next.peers = next.successor, "", epoch, true, peers
		return err
	})
	return movedTo, err
}

func (d *Dir) moveShard(folder string) error {
	if err := store.MkdirDurable(folder); err != nil {
		return err
	}
	if err := store.WriteFileAtomic(filepath.Join(folder, identityFile), d.current().encode()); err != nil {
		return err
	}
	target := filepath.Join(folder, shardFolder)
	if err := store.WithRoom(target, func() error { return os.Rename(d.ShardPath(), target) }); err != nil {
		return err
	}
	return errors.Join(store.SyncDir(folder), store.SyncDir(d.path))
}

// DamagedPath is the folder that has a rejoining node's damaged shard.
func (d *Dir) DamagedPath() string { return filepath.Join(d.path, damagedFolder) }

// DamagedShardPath is that shard.
func (d *Dir) DamagedShardPath() string { return filepath.Join(d.DamagedPath(), shardFolder) }

// Rejoining reports whether the node has succeeded itself, and does not vote yet.
func (d *Dir) Rejoining() bool { return d.current().rejoining }

// Rejoined ends that, and deletes the damaged shard.
func (d *Dir) Rejoined() error {
	return d.update(func(next *identity) error {
		next.rejoining = false
		return os.RemoveAll(d.DamagedPath())
	})
}

// BeginEpoch makes the node's history the start of a new epoch.
func (d *Dir) BeginEpoch(epoch uint64) error {
	return d.update(func(next *identity) error {
		next.epoch, next.successor, next.rejoining = epoch, "", false
		return nil
	})
}

// IsUsed reports whether a folder is a node's, without making it one.
func IsUsed(path string) bool {
	for _, name := range []string{identityFile, copyFile, shardFolder, restoringFile} {
		if _, err := os.Stat(filepath.Join(path, name)); err == nil {
			return true
		}
	}
	return false
}
