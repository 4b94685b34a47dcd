// Package raftstore keeps what Raft must not forget: its log, its term and vote,
// and its newest snapshot. What a write acknowledges survives power loss, and
// what a read returns has passed its checksum. Open refuses files that have lost
// something, because a node that forgets can cost the cluster acknowledged data.
// Everything here is safe for concurrent use.
//
//	log/       the entries, in segments
//	log.db     or else in raft-boltdb
//	log.mark   how far the log is known to have reached
//	vote.db    the term and vote, in raft-boltdb
//	snapshot   the newest snapshot's manifest
//	lineage    which leader wrote each entry that the log no longer holds
//	progress   how far the log is committed, and how far the other nodes had come
//
// A storage error is final. It goes to Config.Fail, and no write is tried again.
// The exception is a write that finds the disk full: see disk.Reserve.
package raftstore

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/raft"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	logFolder     = "log"
	logFile       = "log.db"
	lastIndexName = "log.mark"
	voteFile      = "vote.db"
	snapshotFile  = "snapshot"
	lineageFile   = "lineage"
	progressFile  = "progress"
)

// Config says where a Store lives and whom it tells. The functions are called
// on Raft's goroutines, so they must not wait for Raft.
type Config struct {
	Layout
	// Fresh says that the node has no cluster yet. Its files are made anew, which
	// undoes a half-finished bootstrap. Otherwise they must all exist.
	Fresh bool
	// Fail must silence the node before it returns. Raft panics on some errors,
	// so after Fail the stores may feign success instead of returning one.
	Fail func(error)
	// Conflict is called before the log's suffix is truncated. An error is fatal.
	Conflict func(from uint64) error
	// Storing, if set, sees checksummed entries just before they are written. It must not change them.
	Storing func([]*raft.Log)
	// Synced is told how long each append took.
	Synced func(time.Duration)
	// BeforeWrite, if set, lets a test block or fail a change to the log.
	BeforeWrite func(deleting bool) error
	// CacheBytes, if set, lowers RecentBytes.
	CacheBytes func() int64
}

func (c Config) cacheBytes() int64 {
	if c.CacheBytes == nil {
		return RecentBytes
	}
	return c.CacheBytes()
}

// Store is one shard's Raft state.
type Store struct {
	Log       *Log
	Votes     *Votes
	Snapshots *Snapshots
	Progress  *Progress
	// Writes shows whether the disk is making progress.
	Writes *Activity
}

// Open checks the files against each other, and finishes a snapshot install that
// a crash interrupted.
func Open(config Config) (*Store, error) {
	if config.Fresh {
		if err := Create(config.Layout); err != nil {
			return nil, err
		}
	}
	writer := &writer{fail: config.Fail, reserve: config.Reserve}
	snapshots, err := openSnapshots(filepath.Join(config.Dir, snapshotFile), writer)
	if err != nil {
		return nil, err
	}
	votes, err := openVotes(filepath.Join(config.Dir, voteFile), writer)
	if err != nil {
		return nil, err
	}
	log, err := openLog(config, snapshots.Newest(), votes.Term(), writer)
	if err != nil {
		return nil, errors.Join(err, votes.bolt.Close())
	}
	progress, err := openProgress(config.path(progressFile), log, snapshots.Newest())
	if err != nil {
		return nil, errors.Join(err, log.close(), votes.bolt.Close())
	}
	return &Store{Log: log, Votes: votes, Snapshots: snapshots, Progress: progress, Writes: &writer.activity}, nil
}

// With opens the store of a node that is not running, for one call.
func With(layout Layout, use func(*Store) error) error {
	var failure error
	store, err := Open(Config{Layout: layout, Fail: func(err error) { failure = err }, Synced: func(time.Duration) {}})
	if err != nil {
		return err
	}
	err = use(store)
	return errors.Join(cmp.Or(failure, err), store.Close())
}

// Close must follow Raft's shutdown.
func (s *Store) Close() error {
	return errors.Join(s.Progress.close(), s.Log.close(), s.Votes.bolt.Close())
}

// Create makes the files of a node that has no history, unless there is one.
func Create(layout Layout) error {
	dir := layout.Dir
	reached, _ := readLastIndex(filepath.Join(dir, lastIndexName))
	if _, err := os.Stat(filepath.Join(dir, snapshotFile)); reached > 1 || err == nil {
		return damaged(dir, errors.New("it holds a cluster's history, but the node's identity file names no cluster"))
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := layout.Reserve.MkdirDurable(dir); err != nil {
		return err
	}
	if err := layout.createLog(); err != nil {
		return err
	}
	if err := createVotes(filepath.Join(dir, voteFile)); err != nil {
		return err
	}
	// This syncs the folder, and so the names of the other two.
	return layout.Reserve.WriteFileAtomic(filepath.Join(dir, lastIndexName), encodeLastIndex(0))
}

// damaged explains why a file cannot be used. Errors that say nothing about its
// content pass through, so that nobody wipes a node over a wrong permission.
func damaged(path string, cause error) error {
	if errors.Is(cause, commitlog.ErrNewerFormat) {
		return fault.New(apipb.Code_UNSUPPORTED, "%s: %v", path, cause)
	}
	if fault.CodeOf(cause) == apipb.Code_UNSUPPORTED || errors.Is(cause, fs.ErrPermission) || errors.Is(cause, bolterrors.ErrTimeout) ||
		errors.Is(cause, syscall.ENOMEM) || errors.Is(cause, syscall.EMFILE) || errors.Is(cause, syscall.ENFILE) {
		return fmt.Errorf("%s: %w", path, cause)
	}
	return fault.New(apipb.Code_DAMAGED, "%s is damaged: %v; this node may have lost what it acknowledged", path, cause)
}

// writer runs every write, and none after the first failure: a second fsync can
// report success for pages that the first one dropped.
type writer struct {
	reserve  *disk.Reserve
	fail     func(error)
	failure  atomic.Pointer[error]
	activity Activity
}

func (w *writer) do(what string, write func() error) error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	w.activity.Begin()
	err := guarded(write)
	w.activity.End()
	if err != nil {
		return w.halt(fmt.Errorf("%s: %w", what, err))
	}
	return nil
}

func (w *writer) halt(err error) error {
	w.failure.CompareAndSwap(nil, &err)
	w.fail(err)
	return err
}
