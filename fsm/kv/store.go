// Package kv holds the key-value part of the replicated state, in Pebble.
package kv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/disk"
)

// Store is an ordered map on Pebble, with no write-ahead log: only Save makes
// it durable, and the Raft log covers the time between saves.
//
// The caller serialises every method but Save. As with a bufio.Writer, single reads and
// writes return no error: the first failure of Pebble, or of a row that makes no sense,
// makes every later call do nothing, and Err and Commit return it. The caller checks Err
// before it acts on any result. Errors of other files do not belong here.
type Store struct {
	dir    string
	logger hclog.Logger
	fs     storeFS
	config Config

	db         *pebble.DB
	background *background
	// Writes wait here, visible to reads, until Commit.
	batch *pebble.Batch
	held  bool
	dirty int64
	err   error
	// awaited counts the open views that Close waits for.
	awaited sync.WaitGroup
}

// Value is an encoding that vtprotobuf generated.
type Value interface {
	MarshalVT() ([]byte, error)
	UnmarshalVT([]byte) error
}

// rowBytes is what a write costs to replay, beside its size, in bytes of a message.
const rowBytes = 128

var errClosed = errors.New("the keyed store is closed")

// Config says where a Store works. Only Dir is required.
type Config struct {
	Dir    string
	Logger hclog.Logger
	// Cache is the memory that Pebble takes.
	Cache *Cache
	// Reserve gives space to a write that finds the disk full.
	Reserve *disk.Reserve
	// BeforeWrite runs before each write to one of the store's files. Its error fails the write.
	BeforeWrite func(path string) error
	// OnDamage is called, on any goroutine, for each corrupt block that Pebble reads.
	OnDamage func(error)
	// OnScan is for tests. It is told how many rows, old values and tombstones a scan stepped through.
	OnScan func(steps int)
}

// New returns a store that is closed until Load.
func New(config Config) *Store {
	config.Cache = cmp.Or(config.Cache, NewCache(0))
	return &Store{
		dir: config.Dir, logger: cmp.Or(config.Logger, hclog.NewNullLogger()), config: config, err: errClosed,
		fs: storeFS{FS: vfs.Default, checksums: newChecksums(config.Dir), reserve: config.Reserve, beforeWrite: config.BeforeWrite},
	}
}

// Load discards the store's content and starts from what Save wrote to the
// folder saved, or from nothing if that is "".
func (k *Store) Load(saved string) error {
	if err := errors.Join(k.Close(), os.RemoveAll(k.dir), k.fs.MkdirAll(k.dir, disk.DirMode)); err != nil {
		return err
	}
	if saved != "" {
		if err := k.cloneSaved(saved); err != nil {
			return err
		}
	}
	k.background = newBackground(k.logger)
	options := &pebble.Options{
		DisableWAL:       true,
		ErrorIfNotExists: saved != "",
		// Named, so that a newer Pebble never upgrades the files by itself.
		FormatMajorVersion: pebble.FormatTableFormatV6,
		Cache:              k.config.Cache.acquire(),
		// Rows are small, so a flush makes a small table. With a small base level, compacting it
		// rewrites little.
		MemTableSize:  uint64(k.config.Cache.memtableBytes),
		LBaseMaxBytes: 12 << 20,
		// A write stall would stall apply, so let flushes and compactions lag.
		MemTableStopWritesThreshold: 3,
		L0CompactionThreshold:       8,
		L0StopWritesThreshold:       200,
		// Otherwise an idle store would never free the disk that a range deletion covers.
		FlushDelayDeleteRange: 5 * time.Second,
		// Every Save copies Pebble's manifest whole.
		MaxManifestFileSize: 256 << 10,
		Logger:              pebbleLogger{k.logger},
		FS:                  storeFS{k.fs.FS, k.fs.checksums, k.fs.reserve, k.background, k.fs.beforeWrite},
		EventListener: &pebble.EventListener{FlushEnd: k.background.flushEnded, BackgroundError: k.background.failed, DataCorruption: func(info pebble.DataCorruptionInfo) {
			// Pebble's own answer is to end the process.
			if k.config.OnDamage != nil {
				k.config.OnDamage(fmt.Errorf("%s is %w: %w", info.Path, disk.ErrDamaged, info.Details))
			}
		}},
	}
	// Cancels are spread over the whole table of timers. Compacting their tombstones early, or
	// because a scan passed them, would rewrite the whole table each time.
	options.Experimental.TombstoneDenseCompactionThreshold = -1
	options.Experimental.ReadSamplingMultiplier = -1
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10)
	db, err := pebble.Open(k.dir, options)
	if err != nil {
		k.config.Cache.release()
		return fmt.Errorf("open the keyed store: %w", translate(err))
	}
	k.db, k.batch, k.held, k.dirty, k.err = db, db.NewIndexedBatch(), false, 0, nil
	return nil
}

// Immutable reports whether a file that Save wrote has the same content in
// every later save that holds its name.
func Immutable(name string) bool { return strings.HasSuffix(name, ".sst") }

func (k *Store) cloneSaved(from string) error {
	entries, err := os.ReadDir(from)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		source, target := filepath.Join(from, entry.Name()), filepath.Join(k.dir, entry.Name())
		if Immutable(entry.Name()) {
			err = k.fs.Link(source, target)
		} else {
			var content []byte
			if content, err = os.ReadFile(source); err == nil {
				err = k.fs.reserve.WithRoom(func() error { return os.WriteFile(target, content, disk.FileMode) })
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close drops what was not saved. Every View must be closed first, unless it is awaited.
func (k *Store) Close() error {
	if k.db == nil {
		return nil
	}
	k.awaited.Wait()
	k.DelayCompactions(0) // Pebble waits for them.
	err := errors.Join(k.batch.Close(), translate(k.db.Close()))
	k.config.Cache.release()
	k.db, k.batch, k.err = nil, nil, errClosed
	k.fs.checksums.clear()
	return err
}

// Err returns the first failure since Load.
func (k *Store) Err() error { return k.err }

// Fail records that one of the store's own rows cannot be decoded, or contradicts another.
// A nil error is ignored.
func (k *Store) Fail(err error) {
	if k.err == nil {
		k.err = translate(err)
	}
}

// TakeErr returns and clears the failure. It is for a caller that has only read since Err
// was nil, so that the content is still intact.
func (k *Store) TakeErr() (err error) {
	err, k.err = k.err, nil
	return err
}

// Get returns a copy of the value.
func (k *Store) Get(key Key) (value []byte, found bool) {
	if k.err != nil {
		return nil, false
	}
	value, closer, err := k.batch.Get(key)
	if err != nil {
		if !errors.Is(err, pebble.ErrNotFound) {
			k.Fail(err)
		}
		return nil, false
	}
	value = bytes.Clone(value)
	k.Fail(closer.Close())
	return value, true
}

// Has reports whether the key exists.
func (k *Store) Has(key Key) bool {
	_, found := k.Get(key)
	return found
}

// Read decodes the key's value, and reports whether there was one.
func (k *Store) Read(key Key, into Value) bool {
	value, found := k.Get(key)
	if found {
		k.Fail(into.UnmarshalVT(value))
	}
	return found
}

// Set copies a key and its value in.
func (k *Store) Set(key Key, value []byte) {
	if k.writable(len(key) + len(value)) {
		k.Fail(k.batch.Set(key, value, nil))
	}
}

// Write encodes a value and sets it.
func (k *Store) Write(key Key, value Value) {
	encoded, err := value.MarshalVT()
	k.Fail(err)
	k.Set(key, encoded)
}

// Delete removes a key, if it exists.
func (k *Store) Delete(key Key) {
	if k.writable(len(key)) {
		k.Fail(k.batch.Delete(key, nil))
	}
}

// DeleteOnce is Pebble's SingleDelete, for a key that was set exactly once since it was last
// deleted. The set and the delete cancel out when they meet, whereas Delete's tombstone sinks
// through every level and slows scans on its way. A repeat is harmless if the key is never set again.
func (k *Store) DeleteOnce(key Key) {
	if k.writable(len(key)) {
		k.Fail(k.batch.SingleDelete(key, nil))
	}
}

// DeletePrefix removes every key that starts with prefix, in constant time.
func (k *Store) DeletePrefix(prefix Key) { k.DeleteRange(prefix, prefix.End()) }

// ClearPrefix is DeletePrefix for a caller that deletes small prefixes often. Each range
// tombstone slows every read until the next flush, so a few keys are deleted one by one.
func (k *Store) ClearPrefix(prefix Key) {
	const fewKeys = 64
	count := 0
	k.Scan(prefix, prefix.End(), func(key Key, _ []byte) bool {
		if count++; count > fewKeys {
			k.DeletePrefix(prefix)
			return false
		}
		k.Delete(key)
		return true
	})
}

// DeleteRange removes the keys in [from, to), in constant time.
func (k *Store) DeleteRange(from, to Key) {
	if bytes.Compare(from, to) < 0 && k.writable(len(from)+len(to)) {
		k.Fail(k.batch.DeleteRange(from, to, nil))
	}
}

func (k *Store) writable(bytes int) bool {
	k.dirty += int64(bytes) + rowBytes
	return k.err == nil
}

// Visitor sees a key and its value, which are valid only during the call, and
// returns false to stop.
type Visitor func(key Key, value []byte) bool

// Scan visits the keys in [from, to). The visitor may write, and the scan does not see those
// writes.
func (k *Store) Scan(from, to Key, visit Visitor) { k.scan(from, to, (*pebble.Iterator).Next, visit) }

// ScanRewritten is Scan for keys that may have been set very many times since the last flush. It
// seeks past a key's old values, where Scan steps through them.
func (k *Store) ScanRewritten(from, to Key, visit Visitor) {
	k.scan(from, to, (*pebble.Iterator).NextPrefix, visit) // A key is its own prefix.
}

func (k *Store) scan(from, to Key, next func(*pebble.Iterator) bool, visit Visitor) {
	if k.err != nil || bytes.Compare(from, to) >= 0 {
		return
	}
	iterator, err := k.batch.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
	if err == nil {
		if walk(iterator, from, to, next, visit); k.config.OnScan != nil {
			k.config.OnScan(iterator.Stats().ForwardStepCount[pebble.InternalIterCall])
		}
		err = iterator.Close()
	}
	k.Fail(err)
}

// ScanPrefix visits the keys that start with prefix, and passes only the rest
// of each.
func (k *Store) ScanPrefix(prefix Key, visit Visitor) {
	k.Scan(prefix, prefix.End(), func(key Key, value []byte) bool { return visit(key[len(prefix):], value) })
}

// ScanValues decodes and visits the value of each key that starts with prefix.
func ScanValues[T any, P interface {
	*T
	Value
}](k *Store, prefix Key, visit func(P)) {
	k.ScanPrefix(prefix, func(_ Key, encoded []byte) bool {
		value := P(new(T))
		if k.Fail(value.UnmarshalVT(encoded)); k.err == nil {
			visit(value)
		}
		return k.err == nil
	})
}

func walk(iterator *pebble.Iterator, from, to Key, next func(*pebble.Iterator) bool, visit Visitor) {
	iterator.SetBounds(from, to)
	for valid := iterator.First(); valid && visit(iterator.Key(), iterator.Value()); {
		valid = next(iterator)
	}
}

// Commit hands the waiting writes to Pebble, unless they are held, and returns
// Err.
func (k *Store) Commit() error {
	if k.err == nil {
		k.err = context.Cause(k.background.flushing)
	}
	if k.err == nil && !k.held && !k.batch.Empty() {
		k.Fail(k.batch.Commit(pebble.NoSync))
		k.Fail(k.batch.Close())
		k.batch = k.db.NewIndexedBatch()
	}
	return k.err
}

// DirtyBytes estimates the cost of replaying what was written since the last Hold.
func (k *Store) DirtyBytes() int64 { return k.dirty }

// Hold fixes the content that Save will write. Later writes go on, but stay out
// of Pebble until Release.
func (k *Store) Hold() error {
	err := k.Commit()
	k.held, k.dirty = true, 0
	return err
}

// Held reports whether a Hold is in force.
func (k *Store) Held() bool { return k.held }

// Release ends a Hold.
func (k *Store) Release() { k.held = false }

// Save makes the held content durable in a new folder. Its cost follows what
// changed, since old tables are hard links. It may run beside any method but
// Load and Close.
func (k *Store) Save(dir string) error {
	flushed, err := k.db.AsyncFlush()
	if err != nil {
		return translate(err)
	}
	select {
	case <-flushed:
	case <-k.background.flushing.Done():
		return context.Cause(k.background.flushing)
	}
	// Pebble copies its manifest, and would take one cut short for a whole one.
	return errors.Join(translate(k.db.Checkpoint(dir)), k.fs.checksums.check(func(path string) bool { return !Immutable(path) }))
}

// ChecksumSaved returns the length and CRC-32C of a file that Save wrote, or
// ErrDamaged for a table that has changed since Pebble made it.
func (k *Store) ChecksumSaved(path string) (length int64, sum uint32, err error) {
	made, known := k.fs.checksums.get(filepath.Join(k.dir, filepath.Base(path)))
	length, sum, err = disk.ChecksumFile(path)
	if err == nil && known && Immutable(path) && made != (written{length, sum}) {
		err = fmt.Errorf("%s is %w: it has changed since it was written", path, disk.ErrDamaged)
	}
	return length, sum, err
}

// Check reads back the files written since Load. It may run beside any method.
func (k *Store) Check() error { return k.fs.checksums.check(func(string) bool { return true }) }

// View is the store's content at one moment. One goroutine may read it while
// the store goes on.
type View struct {
	batch    *pebble.Batch
	iterator *pebble.Iterator
	awaited  *sync.WaitGroup
}

// View captures the present content.
func (k *Store) View() (*View, error) {
	if k.err != nil {
		return nil, k.err
	}
	batch := k.db.NewIndexedBatch()
	if err := batch.Apply(k.batch, nil); err != nil {
		return nil, errors.Join(translate(err), batch.Close())
	}
	iterator, err := batch.NewIter(nil)
	if err != nil {
		return nil, errors.Join(translate(err), batch.Close())
	}
	return &View{batch: batch, iterator: iterator}, nil
}

// AwaitedView is a View that the store's Close waits for, so its holder must wait for no caller of the store.
func (k *Store) AwaitedView() (*View, error) {
	view, err := k.View()
	if err == nil {
		view.awaited = &k.awaited
		k.awaited.Add(1)
	}
	return view, err
}

// Last returns a copy of the last key in [from, to), or nil.
func (v *View) Last(from, to Key) (Key, error) {
	if v.iterator.SetBounds(from, to); v.iterator.Last() {
		return bytes.Clone(v.iterator.Key()), nil
	}
	return nil, translate(v.iterator.Error())
}

// Walk visits every key in order.
func (v *View) Walk(visit Visitor) error { return v.Scan(nil, nil, visit) }

// Scan visits the keys in [from, to).
func (v *View) Scan(from, to Key, visit Visitor) error {
	walk(v.iterator, from, to, (*pebble.Iterator).Next, visit)
	return translate(v.iterator.Error())
}

// Close frees the files that the view pins.
func (v *View) Close() error {
	if v.awaited != nil {
		defer v.awaited.Done()
	}
	return errors.Join(translate(v.iterator.Close()), v.batch.Close())
}

type pebbleLogger struct{ hclog.Logger }

func (l pebbleLogger) Infof(format string, args ...any) { l.Debug(fmt.Sprintf(format, args...)) }
func (l pebbleLogger) Errorf(format string, args ...any) {
	l.Error("the keyed store met an error", "error", fmt.Sprintf(format, args...))
}

// Fatalf must not return: Pebble would carry on with broken state.
func (l pebbleLogger) Fatalf(format string, args ...any) {
	l.Errorf(format, args...)
	os.Exit(1)
}
