// Package backup streams a checkpoint of a running node as an archive, and restores an archive
// as the data folder of a new one-node cluster. Package archive has the format.
package backup

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/cluster/internal/layout"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// maxBackups bounds the backups that one node streams at a time. Each keeps the files
// of a checkpoint on disk.
const maxBackups = 2

// State is what a Source needs of the state machine.
type State interface {
	Applied() uint64
	ClusterLevel() uint32
}

// Source makes backups of one running node. It is safe for concurrent use.
type Source struct {
	Dir     *datadir.Dir
	Self    *apipb.Member
	Life    *lifecycle.State
	Replica *replica.Replica
	State   State
	Logger  hclog.Logger
	// Suspect hears of a file that failed its checksum.
	Suspect func(name string)

	streams atomic.Int32
}

// Barrier gives the index of an entry that follows all that a backup must hold.
type Barrier func(context.Context) (index uint64, err error)

// Open returns an archive of a new checkpoint. The barrier, and applying its entry here, may
// take up to timeout.
//
// The checkpoint's files stay until Close, which may be called during a Read, and twice.
func (s *Source) Open(ctx context.Context, timeout time.Duration, barrier Barrier) (*archive.Stream, error) {
	if s.streams.Add(1) > maxBackups {
		s.streams.Add(-1)
		return nil, fault.New(apipb.Code_LIMIT_REACHED,
			"node %q is streaming %d backups, which is the limit; wait for one to end, or use another node", s.Self.Name, maxBackups)
	}
	files := &stream{folder: layout.State(s.Dir), node: s.Self.Name, suspect: s.Suspect, closed: func() { s.streams.Add(-1) }}
	clusterID, _ := s.Dir.Cluster()
	header := &statepb.ArchiveHeader{ClusterId: clusterID, Node: s.Self.Name, Version: s.Self.Version, TakenMs: s.Replica.Now()}
	err := s.catchUp(ctx, timeout, barrier)
	if err == nil {
		files.pin, err = s.Replica.Checkpoints().TakePinned(ctx)
	}
	if err == nil {
		files.unread, err = snapshot.Files(files.pin.Snapshot.Manifest)
	}
	if err != nil {
		return nil, errors.Join(err, files.Close())
	}
	header.Index, header.Manifest = files.pin.Snapshot.Index, files.pin.Snapshot.Manifest
	header.FeatureLevel, header.FilesBytes = s.State.ClusterLevel(), layout.TotalLength(files.unread)
	encoded, err := archive.Encode(header, files)
	if err != nil {
		return nil, errors.Join(err, files.Close())
	}
	s.Logger.Info("streaming a backup", "index", header.Index, "bytes", header.FilesBytes)
	return encoded, nil
}

func (s *Source) catchUp(ctx context.Context, timeout time.Duration, barrier Barrier) error {
	ctx, cancel := lifecycle.Within(ctx, s.Life.Context(), timeout)
	defer cancel()
	index, err := barrier(ctx)
	if err == nil && !lifecycle.Poll(ctx, 5*time.Millisecond, func() bool { return s.State.Applied() >= index }) {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q has applied entries up to %d, and a backup needs %d; use a node that has caught up",
			s.Self.Name, s.State.Applied(), index)
	}
	return err
}
