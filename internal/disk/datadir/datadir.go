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
)

const (
	identityFile = "identity"
	copyFile     = "identity.copy"
	reserveFile  = "reserve"
	shardFolder  = "shard-0"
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

// Dir is an open data folder.
type Dir struct {
	path    string
	lock    *os.File
	reserve *disk.Reserve

	// saving orders changes, so that a reader never waits for the disk.
	saving   sync.Mutex
	identity atomic.Pointer[identity]
}

func newDir(path string, lock *os.File) *Dir {
	return &Dir{path: path, lock: lock, reserve: disk.NewReserve(filepath.Join(path, reserveFile))}
}

// Open locks the folder at path, and makes it first if it is missing or empty.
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
	dir := newDir(path, lock)
	if err := dir.load(options); err != nil {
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

func (d *Dir) load(options Options) error {
	if err := refuseUnfinishedRestore(d.path); err != nil {
		return err
	}
	found, err := d.read(identityFile)
	if err != nil && fault.CodeOf(err) != apipb.Code_UNSUPPORTED {
		if spare, spareErr := d.read(copyFile); spareErr == nil {
			found, err = spare, nil
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = d.create(options)
	} else {
		d.identity.Store(&found)
	}
	if err == nil && found.restored {
		err = d.choose(options)
	}
	if err != nil {
		return fmt.Errorf("data folder %s: %w", d.path, err)
	}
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
	return disk.MkdirDurable(d.ShardPath())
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
	return parseIdentity(text)
}

// Mend writes the identity and its copy again unless both are current, and reports
// whether one was damaged.
func (d *Dir) Mend() (damaged bool, err error) {
	d.saving.Lock()
	defer d.saving.Unlock()
	stale := false
	for _, name := range []string{identityFile, copyFile} {
		found, err := d.read(name)
		damaged = damaged || err != nil && !errors.Is(err, fs.ErrNotExist)
		stale = stale || !bytes.Equal(found.encode(), d.current().encode())
	}
	if stale {
		err = d.save(d.current())
	}
	return damaged, err
}

func (d *Dir) create(options Options) error {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		switch name := entry.Name(); {
		case name == lostAndFound, isUnfinishedIdentity(name):
		case name == shardFolder:
			return fault.New(apipb.Code_DAMAGED, "it holds %s but has lost its %s file; remove the node from its cluster and join it again with an empty folder",
				shardFolder, identityFile)
		default:
			return fault.New(apipb.Code_FAILED_PRECONDITION, "it is not Ferry's and is not empty (it holds %s); use an empty or new folder", fault.Quote(name))
		}
	}
	name, err := options.newName()
	if err != nil {
		return err
	}
	return d.save(identity{nodeID: NewID(), name: name, raftLog: cmp.Or(options.RaftLog, SegmentLog)})
}

// isUnfinishedIdentity recognises what a crash during the first start leaves.
func isUnfinishedIdentity(name string) bool {
	return strings.HasPrefix(name, identityFile+".") && strings.HasSuffix(name, disk.Unfinished)
}

func (d *Dir) save(next identity) error {
	for _, name := range []string{identityFile, copyFile} {
		if err := d.reserve.WriteFileAtomic(filepath.Join(d.path, name), next.encode()); err != nil {
			return err
		}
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

// Close releases the lock.
func (d *Dir) Close() error {
	if err := d.lock.Close(); !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

// Path is the folder's absolute path.
func (d *Dir) Path() string { return d.path }

// ShardPath is the folder of the only shard.
func (d *Dir) ShardPath() string { return filepath.Join(d.path, shardFolder) }

// Reserve holds disk space for every write to the folder. The caller opens and closes it.
func (d *Dir) Reserve() *disk.Reserve { return d.reserve }

// DiskFree returns how many more bytes the folder's file system will take.
func (d *Dir) DiskFree() (uint64, error) {
	volume, err := disk.MeasureVolume(d.path)
	return uint64(volume.Available), err
}

// NodeID was generated with the folder, so a wiped node is a new node.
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
