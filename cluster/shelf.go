package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/raftstore"
)

// shelf is the snapshot store as Raft sees it: it lends out the newest snapshot,
// to a backup too, and keeps a snapshot's files for as long as it is on loan.
type shelf struct {
	node  *Node
	mu    sync.Mutex
	loans map[*loan]struct{}
	// installs counts the snapshots installed. Each takes the files of every loan.
	installs atomic.Int64
	backups  atomic.Int32
}

// loan is what Raft passes to the transport as a snapshot's data.
type loan struct {
	io.Reader
	shelf    *shelf
	snapshot *raftstore.Snapshot
}

func describe(snapshot *raftstore.Snapshot) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: strconv.FormatUint(snapshot.Index, 10),
		Index: snapshot.Index, Term: snapshot.Term, Size: int64(len(snapshot.Manifest)),
		Configuration: snapshot.Configuration, ConfigurationIndex: snapshot.ConfigurationIndex,
	}
}

// List implements raft.SnapshotStore.
func (s *shelf) List() ([]*raft.SnapshotMeta, error) {
	if newest := s.node.store.Snapshots.Newest(); newest.Index > 0 {
		return []*raft.SnapshotMeta{describe(newest)}, nil
	}
	return nil, nil
}

// Open implements raft.SnapshotStore.
func (s *shelf) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	lent := s.lend()
	meta := describe(lent.snapshot)
	if meta.ID != id {
		return nil, nil, errors.Join(fmt.Errorf("snapshot %s has just been replaced by %s", id, meta.ID), lent.Close())
	}
	return meta, lent, nil
}

func (s *shelf) lend() *loan {
	s.mu.Lock()
	defer s.mu.Unlock()
	newest := s.node.store.Snapshots.Newest()
	lent := &loan{Reader: bytes.NewReader(newest.Manifest), shelf: s, snapshot: newest}
	s.loans[lent] = struct{}{}
	return lent
}

// Create implements raft.SnapshotStore.
func (*shelf) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errNotRaftsJob
}

// Close ends the loan. It may be called twice.
func (l *loan) Close() error {
	l.shelf.mu.Lock()
	_, open := l.shelf.loans[l]
	delete(l.shelf.loans, l)
	l.shelf.mu.Unlock()
	if open && l.snapshot != l.shelf.node.store.Snapshots.Newest() {
		l.shelf.sweep()
	}
	return nil
}

// sweep deletes the files that no snapshot needs any more.
func (s *shelf) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	manifests := [][]byte{s.node.store.Snapshots.Newest().Manifest}
	for lent := range s.loans {
		manifests = append(manifests, lent.snapshot.Manifest)
	}
	if err := s.node.fsm.Retain(manifests...); err != nil {
		s.node.logger.Warn("could not delete old files; the next checkpoint tries again", "error", err)
	}
}
