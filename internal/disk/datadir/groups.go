package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// folder is what the Dirs of one data folder share.
type folder struct {
	path string
	lock *os.File
	// space is the reserve of which each group has a sibling.
	space *disk.Reserve

	// changing orders the making and deleting of groups, and their entry into a cluster.
	changing sync.Mutex
	mu       sync.Mutex
	groups   map[uint32]*Dir
	// lost says why each of these groups has no identity that can be read.
	lost map[uint32]error
}

func newFolder(path string, lock *os.File) *folder {
	return &folder{path: path, lock: lock, space: disk.NewReserve(filepath.Join(path, reserveFile)), groups: map[uint32]*Dir{}, lost: map[uint32]error{}}
}

func (f *folder) newDir(shard uint32) *Dir {
	var reserve *disk.Reserve
	if f.space != nil {
		reserve = f.space.Sibling()
	}
	return &Dir{folder: f, shard: shard, reserve: reserve}
}

// names is what one group has in a data folder.
type names struct{ identity, spare, history, damaged string }

func namesOf(shard uint32) names {
	stem := shardPrefix + shardid.Label(shard)
	switch shard {
	case 0:
		return names{identityFile, copyFile, stem, damagedFolder}
	case shardid.Catalog:
		stem = shardid.Label(shard)
	}
	return names{stem + "." + identityFile, stem + "." + copyFile, stem, stem + "." + damagedFolder}
}

// groupOf returns the group that an entry of a data folder belongs to.
func groupOf(entry string) (shard uint32, found bool) {
	stem, _, _ := strings.Cut(entry, ".")
	if number, err := strconv.ParseUint(strings.TrimPrefix(stem, shardPrefix), 10, 32); err == nil {
		shard = uint32(number)
	} else if stem == shardid.Label(shardid.Catalog) {
		shard = shardid.Catalog
	}
	own := namesOf(shard)
	return shard, entry == own.identity || entry == own.spare || entry == own.history
}

// groupsIn lists, in order, the groups that have anything in a folder.
func groupsIn(path string) (shards []uint32, err error) {
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		if shard, found := groupOf(entry.Name()); found {
			shards = append(shards, shard)
		}
	}
	slices.Sort(shards)
	return slices.Compact(shards), err
}

// scan reads every identity, and returns the groups whose deletion may be unfinished.
func (f *folder) scan() (deleted []uint32, err error) {
	shards, err := groupsIn(f.path)
	if err != nil {
		return nil, err
	}
	for _, shard := range shards {
		dir := f.newDir(shard)
		found, err := dir.readEither()
		switch code := fault.CodeOf(err); {
		case err == nil && found.deleted:
			deleted = append(deleted, shard)
		case err == nil:
			dir.identity.Store(&found)
			f.groups[shard] = dir
		case errors.Is(err, fs.ErrNotExist):
			f.lost[shard] = fault.New(apipb.Code_DAMAGED, "it holds %s but has lost its %s file; "+joinAgain, dir.names().history, dir.names().identity)
		case code == apipb.Code_DAMAGED || code == apipb.Code_FAILED_PRECONDITION:
			f.lost[shard] = err
		default:
			return nil, err
		}
	}
	return deleted, nil
}

// root returns the group that gives the node its id. A history that was set aside may be any group's.
func (f *folder) root() (*Dir, error) {
	if err := f.lost[shardid.Catalog]; err != nil {
		return nil, err
	}
	if f.Split() {
		return f.Group(shardid.Catalog), nil
	}
	if err := f.lost[0]; err != nil {
		return nil, err
	}
	if all := f.Groups(); len(all) > 0 {
		return all[0], nil
	}
	return nil, fault.New(apipb.Code_DAMAGED, "it has lost its %s file; "+joinAgain, namesOf(shardid.Catalog).identity)
}

// Split reports whether the folder has a catalog that belongs to a cluster.
func (f *folder) Split() bool {
	catalog := f.Group(shardid.Catalog)
	return catalog != nil && catalog.current().clusterID != ""
}

// Group returns nil if the folder has no replica of that group.
func (f *folder) Group(shard uint32) *Dir {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.groups[shard]
}

// Groups lists the folder's replicas in order of id, so the catalog is last.
func (f *folder) Groups() []*Dir {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.SortedFunc(maps.Values(f.groups), func(a, b *Dir) int { return cmp.Compare(a.shard, b.shard) })
}

// Lost says, for each shard whose identity files are both damaged or missing, what is wrong.
func (f *folder) Lost() map[uint32]error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.lost)
}

// HadCatalog reports whether a catalog has ever been part of a cluster beside this group.
func (d *Dir) HadCatalog() bool { return d.current().split }

// CreateGroup makes an empty replica of another group, which has this one's name and kind of log, and
// no cluster. With no id it gets a new one.
func (d *Dir) CreateGroup(shard uint32, id string) (*Dir, error) {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.Group(shard) != nil || d.Lost()[shard] != nil {
		return nil, fault.New(apipb.Code_ALREADY_EXISTS, "data folder %s already has a replica of %s", d.path, shardid.Name(shard))
	}
	made := d.newDir(shard)
	err := d.finishDeleting(shard)
	if err == nil {
		err = made.save(identity{split: true, nodeID: cmp.Or(id, NewID()), name: d.Name(), raftLog: d.RaftLog()})
	}
	if err == nil {
		err = d.reserve.MkdirDurable(made.ShardPath())
	}
	if err != nil {
		return nil, fmt.Errorf("make a replica of %s in %s: %w", shardid.Name(shard), d.path, err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.groups[shard] = made
	return made, nil
}

// MarkSplit has releases that know only shard 0 refuse the folder. It also outlasts the loss of
// the catalog's files, so that no second catalog takes the first one's id. So it must come
// between the catalog's Enter and its first run. Open makes up for a crash between the two.
func (f *folder) MarkSplit() error {
	first := f.Group(0)
	if first == nil || !f.Split() {
		return nil
	}
	return first.update(func(next *identity) error {
		next.split = true
		return nil
	})
}

// Delete deletes a replica that is not open. Its identity goes first, so no crash leaves that id with
// part of its history.
func (d *Dir) Delete() error {
	d.changing.Lock()
	defer d.changing.Unlock()
	if d.Group(d.shard) != d {
		return nil
	}
	d.saving.Lock()
	defer d.saving.Unlock()
	if err := d.markDeleted(d.shard); err != nil {
		return err
	}
	d.deleted = true
	d.mu.Lock()
	delete(d.groups, d.shard)
	d.mu.Unlock()
	return d.finishDeleting(d.shard)
}

// finishDeleting leaves shard 0's identity file, which makes earlier releases refuse the folder.
func (f *folder) finishDeleting(shard uint32) error {
	own := namesOf(shard)
	// A crash may have left the copy as it was, so that goes first.
	steps := [][]string{{own.spare}, {own.history, own.damaged}, {own.identity}}
	if shard == 0 {
		steps = steps[:2]
	}
	for _, step := range steps {
		for _, name := range step {
			if err := os.RemoveAll(filepath.Join(f.path, name)); err != nil {
				return err
			}
		}
		if err := disk.SyncDir(f.path); err != nil {
			return err
		}
	}
	return nil
}

func (f *folder) markDeleted(shard uint32) error {
	return f.writeIdentity(f.openReserve(), shard, identity{deleted: true})
}

// openReserve is for a replica that is closed. A full disk is one reason to delete it.
func (f *folder) openReserve() *disk.Reserve {
	if catalog := f.Group(shardid.Catalog); catalog != nil {
		return catalog.reserve
	}
	return f.space
}

func (f *folder) writeIdentity(reserve *disk.Reserve, shard uint32, next identity) error {
	for _, name := range []string{namesOf(shard).identity, namesOf(shard).spare} {
		if err := reserve.WriteFileAtomic(filepath.Join(f.path, name), next.encode()); err != nil {
			return err
		}
	}
	return nil
}
