package replica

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

// snapshotStore is the snapshot store as Raft sees it. It has the newest snapshot only, but
// keeps an older one's files for as long as a transfer or a backup has pinned them.
type snapshotStore struct {
	*core
	mu   sync.Mutex
	pins map[*Pin]struct{}
	// installs counts the snapshots installed. An install deletes even pinned files.
	installs atomic.Int64
}

// Pin keeps the files of a snapshot on disk.
type Pin struct {
	// Reader has the manifest. Raft passes a Pin to the transport as a snapshot's data.
	io.Reader
	Snapshot *raftstore.Snapshot

	snapshots *snapshotStore
	installs  int64
}

func newSnapshotStore(c *core) *snapshotStore {
	return &snapshotStore{core: c, pins: map[*Pin]struct{}{}}
}

func metaOf(snapshot *raftstore.Snapshot) *raft.SnapshotMeta {
	return &raft.SnapshotMeta{
		Version: raft.SnapshotVersionMax, ID: strconv.FormatUint(snapshot.Index, 10),
		Index: snapshot.Index, Term: snapshot.Term, Size: int64(len(snapshot.Manifest)),
		Configuration: snapshot.Configuration, ConfigurationIndex: snapshot.ConfigurationIndex,
	}
}

// List implements raft.SnapshotStore.
func (s *snapshotStore) List() ([]*raft.SnapshotMeta, error) {
	if newest := s.store.Snapshots.Newest(); newest.Index > 0 {
		return []*raft.SnapshotMeta{metaOf(newest)}, nil
	}
	return nil, nil
}

// Open implements raft.SnapshotStore.
func (s *snapshotStore) Open(id string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	pin := s.acquire()
	meta := metaOf(pin.Snapshot)
	if meta.ID != id {
		return nil, nil, errors.Join(fmt.Errorf("snapshot %s has just been replaced by %s", id, meta.ID), pin.Close())
	}
	return meta, pin, nil
}

// Create implements raft.SnapshotStore.
func (*snapshotStore) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errNotRaftsJob
}

// acquire pins the newest snapshot.
func (s *snapshotStore) acquire() *Pin {
	s.mu.Lock()
	defer s.mu.Unlock()
	newest := s.store.Snapshots.Newest()
	pin := &Pin{Reader: bytes.NewReader(newest.Manifest), Snapshot: newest, snapshots: s, installs: s.installs.Load()}
	s.pins[pin] = struct{}{}
	return pin
}

func (s *snapshotStore) release(pin *Pin) {
	s.mu.Lock()
	_, pinned := s.pins[pin]
	delete(s.pins, pin)
	s.mu.Unlock()
	if pinned && pin.Snapshot != s.store.Snapshots.Newest() {
		s.sweep()
	}
}

// sweep deletes the files that no snapshot needs any more.
func (s *snapshotStore) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	manifests := [][]byte{s.store.Snapshots.Newest().Manifest}
	for pin := range s.pins {
		manifests = append(manifests, pin.Snapshot.Manifest)
	}
	if err := s.machine.Retain(manifests...); err != nil {
		s.logger.Warn("could not delete old files; the next checkpoint tries again", "error", err)
	}
}

// Lost reports whether a snapshot from the leader has replaced the pinned files.
func (p *Pin) Lost() bool { return p.snapshots.installs.Load() != p.installs }

// Close may be called twice.
func (p *Pin) Close() error {
	p.snapshots.release(p)
	return nil
}
