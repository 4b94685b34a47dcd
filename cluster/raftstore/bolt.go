package raftstore

import (
	"fmt"
	"runtime/debug"
	"time"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/ferrymq/ferry/internal/disk"
)

const (
	// lockWait bounds an open, which would otherwise wait for a lock forever.
	lockWait = time.Second
	// logMapBytes is address space, not memory. Growing the map blocks readers.
	logMapBytes = 1 << 30
)

func openBolt(path string, mapBytes int) (*raftboltdb.BoltStore, error) {
	return raftboltdb.New(raftboltdb.Options{Path: path, MsgpackUseNewTimeFormat: true, BoltOptions: &bbolt.Options{
		Timeout:         lockWait,
		InitialMmapSize: mapBytes,
		// Otherwise every commit rewrites a list of all that compaction has freed.
		NoFreelistSync: true,
		FreelistType:   bbolt.FreelistMapType,
	}})
}

func createBolt(path string) error {
	bolt, err := openBolt(path, 0)
	if err != nil {
		return fmt.Errorf("create %s: %w", path, err)
	}
	return bolt.Close()
}

// inspectBolt lets read look at a file before it is opened for writing, which
// would make a missing file anew and crash the process on a damaged one.
func inspectBolt(path string, read func(*raftboltdb.BoltStore) error) error {
	if err := checkBolt(path); err != nil {
		return err
	}
	return guarded(func() error {
		bolt, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: &bbolt.Options{Timeout: lockWait, ReadOnly: true}})
		if err != nil {
			return err
		}
		defer func() { _ = bolt.Close() }() // Nothing was written.
		return read(bolt)
	})
}

// guarded turns bbolt's ways of meeting a damaged page into errors: it panics, or
// follows a bad offset out of its map.
func guarded(call func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a page is %w: %v", disk.ErrDamaged, cause)
		}
	}()
	return call()
}
