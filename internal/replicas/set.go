// Package replicas runs a node's replicas: one cluster.Node for each Raft group in its data folder.
//
// One of them is the root, which gives the node its id and has the cluster's members: shard 0, and
// once the cluster has been split, the catalog. The node serves clients while its root is open. Any other
// replica is repaired, or opened again after a storage failure, while the rest go on.
//
// A Set is safe for concurrent use.
package replicas

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Replica is the node's part in one Raft group.
type Replica struct {
	Shard uint32
	Dir   *datadir.Dir
	// Node is nil while the replica is stopped, and Err then says why.
	Node *cluster.Node
	Err  error
}

// Set is a node's replicas.
type Set struct {
	config Config
	view   atomic.Pointer[view]
	split  splitter
	close  func() error
	// caughtUp is the answer of checkCaughtUp, once that is final.
	caughtUp atomic.Bool

	// changing orders the making and deleting of replicas.
	changing sync.Mutex

	// mu is never held while a replica or a service stops.
	mu      sync.Mutex
	slots   map[uint32]*slot
	root    uint32
	service Service
	// stopping counts the services that have yet to end. The next one waits for that.
	stopping int
	closed   bool
}

// view is the set at one moment. It is immutable, so readers never wait.
type view struct {
	root    Replica
	all     []Replica
	changed chan struct{}
}

// Open opens each replica in the folder. It fails only if the root can be neither opened nor left for its peers
// to repair. The caller must then call Start, and in the end Close.
func Open(config Config) (*Set, error) {
	dir := config.Replica.Dir
	s := &Set{config: config, slots: map[uint32]*slot{}, root: dir.Shard()}
	s.view.Store(&view{changed: make(chan struct{})})
	s.split.init(s)
	s.close = sync.OnceValue(s.shutDown)
	if err := s.tidy(); err != nil {
		return nil, err
	}
	config.SetRoot(s.root)
	root := s.newSlot(dir)
	if err := root.openRoot(); err != nil {
		return nil, err
	}
	s.slots[s.root] = root
	var opening sync.WaitGroup
	for _, other := range dir.Groups() {
		// A catalog with no cluster is what a crash left of the split, which resumes.
		if shard := other.Shard(); other != dir && shard != shardid.Catalog {
			slot := s.newSlot(other)
			s.slots[shard] = slot
			opening.Go(func() { slot.node, slot.err = slot.open() })
		}
	}
	opening.Wait()
	s.publish()
	return s, nil
}

// tidy makes way for new replicas in place of those that can never run.
func (s *Set) tidy() error {
	root := s.config.Replica.Dir
	if root.IsSetAside() {
		return nil // It is refused, and stays as it is.
	}
	if s.root != 0 && s.root != shardid.Catalog {
		return fault.New(apipb.Code_DAMAGED, "it holds %s but has lost the catalog; remove the node from its cluster and join it again with an empty folder", shardid.Name(s.root))
	}
	for shard := range root.Lost() {
		if err := s.setAsideLost(root, shard); err != nil {
			s.config.Replica.Logger.Error("a replica has lost its identity, and the node goes on without it", "shard", shardid.Label(shard), "error", err)
		}
	}
	if first := root.Group(0); s.root == shardid.Catalog && first != nil && !inCluster(first) {
		return first.Delete()
	}
	return nil
}

func (s *Set) setAsideLost(root *datadir.Dir, shard uint32) error {
	cause := root.Lost()[shard]
	if cause == nil {
		return nil
	}
	movedTo, err := root.SetAsideLost(shard)
	if err != nil {
		return fmt.Errorf("set %s aside: %w", shardid.Name(shard), err)
	}
	s.config.Replica.Logger.Error("a replica has lost its identity, so it is set aside and the node needs a new one", "shard", shardid.Label(shard), "in", movedTo, "error", cause)
	return nil
}

func inCluster(dir *datadir.Dir) bool {
	id, _ := dir.Cluster()
	return id != ""
}

// Start serves from the root, if that is open, and begins the repairs and the split that are due.
func (s *Set) Start() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, slot := range s.slots {
		slot.start()
	}
	s.split.start()
	return s.serve()
}

// publish needs mu.
func (s *Set) publish() {
	next := &view{changed: make(chan struct{})}
	for _, shard := range slices.Sorted(maps.Keys(s.slots)) {
		slot := s.slots[shard]
		replica := Replica{Shard: shard, Dir: slot.dir, Node: slot.node, Err: slot.err}
		if next.all = append(next.all, replica); shard == s.root {
			next.root = replica
		}
	}
	close(s.view.Swap(next).changed)
}

// Root is nil while the root is being repaired.
func (s *Set) Root() *cluster.Node { return s.view.Load().root.Node }

// RootErr says why Root is nil.
func (s *Set) RootErr() error { return s.view.Load().root.Err }

// Get returns nil if the node has no replica of a group, or that has stopped.
func (s *Set) Get(shard uint32) *cluster.Node { return s.find(shard).Node }

func (s *Set) find(shard uint32) Replica {
	for _, replica := range s.view.Load().all {
		if replica.Shard == shard {
			return replica
		}
	}
	return Replica{}
}

// List is in order of id, so the catalog is last. The caller must not change it.
func (s *Set) List() []Replica { return s.view.Load().all }

// Changed is closed when a replica is next made, opened, stopped or deleted, or the root changes.
func (s *Set) Changed() <-chan struct{} { return s.view.Load().changed }

// Create returns the node's replica of a shard. If there is none, it makes one that is empty, has a new
// id, and waits to be adopted or founded.
func (s *Set) Create(shard uint32) (*cluster.Node, error) {
	s.changing.Lock()
	defer s.changing.Unlock()
	if err := s.checkChange(shard); err != nil {
		return nil, err
	}
	root := s.view.Load().root.Dir
	if s.find(shard).Dir == nil {
		if err := s.setAsideLost(root, shard); err != nil {
			return nil, err
		}
		dir, err := root.CreateGroup(shard, "")
		if err != nil {
			return nil, err
		}
		s.add(dir)
	}
	found := s.find(shard)
	if found.Node == nil {
		return nil, fault.New(apipb.Code_UNAVAILABLE, "the replica of %s on node %q has stopped: %v", shardid.Name(shard), root.Name(), found.Err)
	}
	return found.Node, nil
}

// add opens a replica that is in the folder. It needs changing.
func (s *Set) add(dir *datadir.Dir) {
	slot := s.newSlot(dir)
	slot.node, slot.err = slot.open()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.slots[dir.Shard()] = slot
	s.attach(slot)
	s.publish()
	slot.start()
}

// Found makes the node's waiting replica one of a new shard's first voters. It does nothing to one that
// has a cluster. Each founder must be given the same list.
func (s *Set) Found(ctx context.Context, shard uint32, founders []*apipb.Member) error {
	node, root := s.Get(shard), s.view.Load().root.Dir
	if node == nil {
		return fault.New(apipb.Code_UNAVAILABLE, "node %q has no open replica of %s", root.Name(), shardid.Name(shard))
	}
	clusterID, epoch := root.Cluster()
	return node.Found(ctx, clusterID, epoch, founders)
}

// Removal names a replica as it was when it was found to be of no more use.
type Removal struct {
	Shard uint32
	ID    string
	// Epoch is 0 while the replica waits.
	Epoch uint64
	// KeepFor is a reason to set its history aside. One that has diverged always is.
	KeepFor string
}

// RemovalOf names a replica as it is now.
func RemovalOf(dir *datadir.Dir) Removal {
	_, epoch := dir.Cluster()
	return Removal{Shard: dir.Shard(), ID: dir.NodeID(), Epoch: epoch}
}

// Delete stops a replica, or its repair, and deletes its files. It spares one that a leader has adopted
// since, or that a repair has given a new id, since its shard may count on it by now.
func (s *Set) Delete(removal Removal) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	shard := removal.Shard
	if err := s.checkChange(shard); err != nil {
		return err
	}
	s.mu.Lock()
	slot := s.slots[shard]
	s.mu.Unlock()
	if slot == nil {
		return nil
	}
	_ = slot.stop() // Its files go, or are checked as it opens again.
	if now := RemovalOf(slot.dir); now.ID != removal.ID || now.Epoch != removal.Epoch {
		s.add(slot.dir)
		return nil
	}
	s.config.Transport(shard).Detach()
	movedTo, err := slot.dir.Retire(removal.KeepFor)
	if movedTo != "" {
		s.configFor(slot.dir).Logger.Warn("set this replica's history aside; it may hold the only copy of acknowledged messages", "in", movedTo)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot.dir.Group(shard) == nil {
		delete(s.slots, shard)
	}
	s.publish()
	return err
}

var errClosed = fault.New(apipb.Code_UNAVAILABLE, "this node is stopping")

func (s *Set) checkChange(shard uint32) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
		return errClosed
	case shard >= shardid.Limit:
		return fault.New(apipb.Code_BAD_REQUEST, "a replica of %s cannot be made or deleted; shards go from 0 to %d", shardid.Name(shard), shardid.Limit-1)
	case s.root != shardid.Catalog:
		return fault.New(apipb.Code_UNAVAILABLE, "this node has no catalog yet")
	}
	return nil
}

// Close drains the service, and then closes all replicas at once, each handing its leadership on. It
// may be called more than once.
func (s *Set) Close() error { return s.close() }

func (s *Set) shutDown() error {
	s.mu.Lock()
	service := s.service
	s.service, s.closed = nil, true
	s.mu.Unlock()
	if service != nil {
		service.Stop(nil)
	}
	s.split.stop()
	s.changing.Lock()
	defer s.changing.Unlock()
	s.mu.Lock()
	slots := slices.SortedFunc(maps.Values(s.slots), func(a, b *slot) int { return cmp.Compare(a.dir.Shard(), b.dir.Shard()) })
	s.mu.Unlock()
	errs := make([]error, len(slots))
	var stopping sync.WaitGroup
	for i, slot := range slots {
		stopping.Go(func() { errs[i] = slot.stop() })
	}
	stopping.Wait()
	return errors.Join(errs...)
}
