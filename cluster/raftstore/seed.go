package raftstore

import (
	"errors"
	"path/filepath"

	"github.com/ferrymq/ferry/internal/disk"
)

// WriteSnapshot replaces the snapshot of a store that is not open, or has no other file yet.
func WriteSnapshot(dir string, snapshot *Snapshot) error {
	if err := disk.MkdirDurable(dir); err != nil {
		return err
	}
	return disk.WriteFileAtomic(filepath.Join(dir, snapshotFile), snapshot.encode())
}

// Seed makes a store anew, with a history that starts at a snapshot. It can be
// repeated after a crash.
func Seed(layout Layout, snapshot *Snapshot) error {
	if err := disk.RemoveAllBut(layout.Dir, func(name string) bool { return name == snapshotFile }); err != nil {
		return err
	}
	if err := errors.Join(layout.createLog(), createVotes(layout.path(voteFile))); err != nil {
		return err
	}
	votes, err := openVotes(layout.path(voteFile), &writer{fail: func(error) {}, reserve: layout.Reserve})
	if err != nil {
		return err
	}
	if err := errors.Join(votes.save(hardState{term: snapshot.Term}), votes.bolt.Close()); err != nil {
		return err
	}
	return errors.Join(layout.Reserve.WriteFileAtomic(layout.path(lastIndexName), encodeLastIndex(0)),
		layout.Reserve.WriteFileAtomic(layout.path(snapshotFile), snapshot.encode()))
}
