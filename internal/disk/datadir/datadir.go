// Package datadir opens a node's data folder. An open folder is locked, belongs
// to Ferry and has a format that this binary reads; a folder that is refused is
// left as it was. A Dir is safe for concurrent use.
//
//	identity        who the node is, its cluster, and its peers
//	identity.copy   the same, written just after
//	reserve         disk space held for when the volume is full
//	shard-0/        the Raft log and the replicated state
//	restoring       an empty file, while a restore is unfinished
//	damaged/        an earlier shard-0, until the node has rejoined
//	set-aside/      data folders with histories that diverged, or that a recovery overruled
//	set-aside.txt   in each of those, why
//
// In a cluster that has been split, the folder has a Dir for each Raft group that the node hosts.
// Shard 0 keeps the names above, and may be absent. The others have these, with "catalog" or
// "shard-N" for GROUP:
//
//	GROUP.identity, GROUP.identity.copy, GROUP/, GROUP.damaged/
package datadir

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

const (
	identityFile = "identity"
	copyFile     = "identity.copy"
	reserveFile  = "reserve"
	shardPrefix  = "shard-"
	joinAgain    = "remove the node from its cluster and join it again with an empty folder"
	// lostAndFound is the file system's own, in a folder that is a mount point.
	lostAndFound = "lost+found"
)

// The kinds of store for Raft's log.
const (
	SegmentLog = "segments"
	BoltLog    = "bolt"
)

func isRaftLog(kind string) bool { return kind == SegmentLog || kind == BoltLog }

// Options are the user's choices. A used folder must agree with Name and
// RaftLog where they are set. One that was just restored takes them as a new one does.
type Options struct {
	Name string
	// DefaultName names the node of a new folder if Name is empty.
	DefaultName string
	// RaftLog is the kind of log store. A new folder gets SegmentLog if it is empty.
	RaftLog string
}

// Dir is one Raft group's part of an open data folder.
type Dir struct {
	*folder
	shard   uint32
	reserve *disk.Reserve

	// saving orders changes, so that a reader never waits for the disk.
	saving   sync.Mutex
	identity atomic.Pointer[identity]
	// deleted keeps a late call from writing the identity again. It belongs to saving.
	deleted bool
}

// Open locks the folder at path, and makes it first if it is missing or empty. It returns the root
// group: the catalog if the folder is split, and else shard 0.
func Open(path string, options Options) (*Dir, error) {
	if err := options.check(path); err != nil {
		return nil, err
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("data folder: %w", err)
	}
	if err := ensureFolder(path, options); err != nil {
		return nil, err
	}
	lock, err := lockFolder(path)
	if err != nil {
		return nil, err
	}
	dir, err := newFolder(path, lock).load(options)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return dir, nil
}

func (o Options) check(path string) error {
	if path == "" {
		return fault.New(apipb.Code_BAD_REQUEST, "no data folder was given; pass --data")
	}
	if o.RaftLog != "" && !isRaftLog(o.RaftLog) {
		return fault.New(apipb.Code_UNSUPPORTED, "this version has no Raft log of kind %s; use --raft-log %s or %s", fault.Quote(o.RaftLog), SegmentLog, BoltLog)
	}
	if o.Name != "" {
		return CheckName(o.Name)
	}
	return nil
}

func (o Options) newName() (string, error) {
	if o.Name != "" {
		return o.Name, nil
	}
	if err := CheckName(o.DefaultName); err != nil {
		return "", fmt.Errorf("%w; pass --name", err)
	}
	return o.DefaultName, nil
}

func ensureFolder(path string, options Options) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := options.newName(); err != nil {
			return err
		}
		err = disk.MkdirDurable(path)
	} else if err == nil && !info.IsDir() {
		return errIsFile(path)
	}
	if err != nil {
		return fmt.Errorf("data folder %s: %w", path, err)
	}
	return nil
}

func errIsFile(path string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "%s is a file; --data needs a folder", path)
}

func (f *folder) load(options Options) (root *Dir, err error) {
	if err := refuseUnfinishedRestore(f.path); err != nil {
		return nil, err
	}
	if err := f.finishRenaming(); err != nil {
		return nil, fmt.Errorf("data folder %s: %w", f.path, err)
	}
	deleted, err := f.scan()
	if err == nil && len(deleted)+len(f.groups)+len(f.lost) == 0 {
		err = f.create(options)
	}
	if err == nil {
		root, err = f.root()
	}
	if err == nil {
		err = f.chooseAll(root, options)
	}
	if err != nil {
		return nil, fmt.Errorf("data folder %s: %w", f.path, err)
	}
	if err := root.checkOptions(options); err != nil {
		return nil, err
	}
	// The rest finishes what a crash interrupted.
	err = f.MarkSplit()
	for _, shard := range deleted {
		err = errors.Join(err, f.finishDeleting(shard))
	}
	for _, group := range f.Groups() {
		err = errors.Join(err, disk.MkdirDurable(group.ShardPath()))
	}
	return root, err
}

func (d *Dir) checkOptions(options Options) error {
	if options.Name != "" && options.Name != d.Name() {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "data folder %s belongs to node %q, not %q; drop --name or use another folder",
			d.path, d.Name(), options.Name)
	}
	if err := d.checkRaftLog(); err != nil {
		return err
	}
	if options.RaftLog != "" && options.RaftLog != d.RaftLog() {
		return fault.New(apipb.Code_FAILED_PRECONDITION,
			"data folder %s keeps its Raft log in %s, not %s; drop --raft-log, or remove the node from its cluster and join it again with an empty folder",
			d.path, d.RaftLog(), options.RaftLog)
	}
	return nil
}

func (d *Dir) checkRaftLog() error {
	if !isRaftLog(d.RaftLog()) {
		return fault.New(apipb.Code_UNSUPPORTED, "data folder %s has a Raft log of kind %s, which this version cannot read; use a newer ferry",
			d.path, fault.Quote(d.RaftLog()))
	}
	return nil
}

func (d *Dir) read(name string) (identity, error) {
	text, err := os.ReadFile(filepath.Join(d.path, name))
	if err != nil {
		return identity{}, err
	}
	return parseIdentity(d.names().identity, text)
}

func (d *Dir) readEither() (identity, error) {
	found, err := d.read(d.names().identity)
	if err != nil && fault.CodeOf(err) != apipb.Code_UNSUPPORTED {
		if spare, spareErr := d.read(d.names().spare); spareErr == nil {
			return spare, nil
		}
	}
	return found, err
}

func (d *Dir) names() names { return namesOf(d.shard) }

// Mend writes the identity and its copy again unless both are current, and reports
// whether one was damaged.
func (d *Dir) Mend() (damaged bool, err error) {
	d.saving.Lock()
	defer d.saving.Unlock()
	stale := false
	for _, name := range []string{d.names().identity, d.names().spare} {
		found, err := d.read(name)
		damaged = damaged || err != nil && !errors.Is(err, fs.ErrNotExist)
		stale = stale || !bytes.Equal(found.encode(), d.current().encode())
	}
	if stale {
		err = d.save(d.current())
	}
	return damaged, err
}

func (f *folder) create(options Options) error {
	entries, err := os.ReadDir(f.path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if name := entry.Name(); name != lostAndFound && !isUnfinishedIdentity(name) {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "it is not Ferry's and is not empty (it holds %s); use an empty or new folder", fault.Quote(name))
		}
	}
	name, err := options.newName()
	if err != nil {
		return err
	}
	f.groups[0] = f.newDir(0)
	return f.groups[0].save(identity{nodeID: NewID(), name: name, raftLog: cmp.Or(options.RaftLog, SegmentLog)})
}

// isUnfinishedIdentity recognises what a crash during the first start leaves.
func isUnfinishedIdentity(name string) bool {
	return strings.HasPrefix(name, identityFile+".") && strings.HasSuffix(name, disk.Unfinished)
}

func (d *Dir) save(next identity) error {
	if d.deleted {
		return fault.New(apipb.Code_UNAVAILABLE, "the replica of %s has been deleted", shardid.Name(d.shard))
	}
	if err := d.writeIdentity(d.reserve, d.shard, next); err != nil {
		return err
	}
	d.identity.Store(&next)
	return nil
}

// update durably changes the identity.
func (d *Dir) update(change func(next *identity) error) error {
	d.saving.Lock()
	defer d.saving.Unlock()
	next := d.current()
	if err := change(&next); err != nil || bytes.Equal(next.encode(), d.current().encode()) {
		return err
	}
	return d.save(next)
}

// Close releases the lock, which all the folder's groups share.
func (d *Dir) Close() error {
	if err := d.lock.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// Path is the folder's absolute path.
func (d *Dir) Path() string { return d.path }

// Shard is the Raft group, which may be shardid.Catalog.
func (d *Dir) Shard() uint32 { return d.shard }

// ShardPath is the folder of the group's Raft log and state.
func (d *Dir) ShardPath() string { return filepath.Join(d.path, d.names().history) }

// Reserve holds disk space for every write of this group. The caller opens and closes it.
func (d *Dir) Reserve() *disk.Reserve { return d.reserve }

// DiskFree returns how many more bytes the folder's file system will take.
func (d *Dir) DiskFree() (uint64, error) {
	volume, err := disk.MeasureVolume(d.path)
	return uint64(volume.Available), err
}

// NodeID is the replica's, and in the root group the node's. It was generated with the files, so a
// wiped node is a new node.
func (d *Dir) NodeID() string { return d.current().nodeID }

// Name is what operators call the node.
func (d *Dir) Name() string { return d.current().name }

// RaftLog is the kind of the folder's log store.
func (d *Dir) RaftLog() string { return d.current().raftLog }

// Cluster returns the node's cluster and the epoch of its history. The id is
// empty while the node waits to be initialised or joined.
func (d *Dir) Cluster() (id string, epoch uint64) {
	current := d.current()
	return current.clusterID, current.epoch
}

// Peers returns the other members as last noted. The caller must not change them.
func (d *Dir) Peers() []Peer { return d.current().peers }

// NotePeers durably replaces the peers.
func (d *Dir) NotePeers(peers []Peer) error {
	return d.update(func(next *identity) error {
		next.peers = peers
		return nil
	})
}

func (d *Dir) current() identity { return *d.identity.Load() }

const idBytes = 8

// NewID returns a random id for a node or a cluster.
func NewID() string {
	var id [idBytes]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return hex.EncodeToString(id[:])
}

// IsID reports whether NewID could have returned text.
func IsID(text string) bool {
	return len(text) == 2*idBytes && strings.Trim(text, "0123456789abcdef") == ""
}
