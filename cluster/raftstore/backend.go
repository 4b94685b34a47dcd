package raftstore

import (
	"errors"
	"io"
	"path/filepath"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/internal/disk"
)

// Layout says where a Store's files are, and which kind of log it has.
type Layout struct {
	Dir string
	// Bolt keeps the log in raft-boltdb, and not in segments.
	Bolt bool
	// SegmentBytes lowers the size of a new segment.
	SegmentBytes int64
	// Reserve, if set, gives space to a write that finds the disk full.
	Reserve *disk.Reserve
}

// backend is a log as one kind of store keeps it.
type backend interface {
	raft.LogStore
	io.Closer
}

func (l Layout) path(name string) string { return filepath.Join(l.Dir, name) }

func (l Layout) logPath() string {
	if l.Bolt {
		return l.path(logFile)
	}
	return l.path(logFolder)
}

func (l Layout) journal(readOnly bool) commitlog.JournalConfig {
	return commitlog.JournalConfig{Dir: l.logPath(), SegmentBytes: l.SegmentBytes, ReadOnly: readOnly, Reserve: l.Reserve}
}

func (l Layout) createLog() error {
	if l.Bolt {
		return createBolt(l.logPath())
	}
	return commitlog.CreateJournal(l.journal(false))
}

// openBackend must follow inspectBackend, as it may write.
func (l Layout) openBackend() (backend, error) {
	if l.Bolt {
		return openBolt(l.logPath(), logMapBytes)
	}
	return openSegmentLog(l.journal(false))
}

// inspectBackend lets read look at the log, and changes nothing.
func (l Layout) inspectBackend(read func(raft.LogStore) error) error {
	if l.Bolt {
		return inspectBolt(l.logPath(), func(bolt *raftboltdb.BoltStore) error { return read(bolt) })
	}
	segments, err := openSegmentLog(l.journal(true))
	if err != nil {
		return err
	}
	return errors.Join(read(segments), segments.Close())
}
