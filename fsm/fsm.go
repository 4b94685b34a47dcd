package fsm

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/compact"
	"github.com/ferrymq/ferry/fsm/keyindex"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/fsm/statehash"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
	"github.com/ferrymq/ferry/timer"
)

// FeatureLevel is the newest set of commands that this program can apply.
const FeatureLevel = state.FeatureLevel

// Change says where a waiting poll may now find something.
type Change = state.Change

// Config says where the state lives, and which checkpoint to start from.
type Config struct {
	Dir string
	// Manifest is the newest snapshot, or nil to start empty.
	Manifest []byte

	// The rest is optional. InFlight has the requests that wait for entries to be applied.
	InFlight     *proposal.Table
	Logger       hclog.Logger
	Metrics      *metrics.Set
	SegmentBytes int64
	// MemoryBytes is the node's budget, and Shards counts the replicas that share it now.
	MemoryBytes int64
	Shards      func() int64
	// Cache replaces a block cache of the replica's own.
	Cache *kv.Cache
	// Reserve gives space to a write that finds the disk full.
	Reserve *disk.Reserve
	// Disk and BeforeKVWrite let a test fail the writes of the commit log and of the KV store.
	Disk          commitlog.Disk
	BeforeKVWrite func(path string) error
	// Suspect is called when a read meets corruption, with the file's name as a manifest
	// has it, if that is known. It must not block.
	Suspect func(name string)
	// Salvage is the folder of an earlier, damaged state. A snapshot takes the intact files
	// that it needs from there, and may change them.
	Salvage string
	// Recovered says that this replica's history has just been set aside, because the
	// cluster was recovered from another. Diverged says the same of a history that differed
	// from the leader's.
	Recovered, Diverged bool
}

func (c Config) withDefaults() Config {
	if c.InFlight == nil {
		c.InFlight = proposal.NewTable()
	}
	if c.Logger == nil {
		c.Logger = hclog.NewNullLogger()
	}
	if c.Metrics == nil {
		c.Metrics = metrics.New()
	}
	if c.Suspect == nil {
		c.Suspect = func(string) {}
	}
	return c
}

// FSM is one replica's state machine.
type FSM struct {
	config   Config
	folder   snapshot.Folder
	inFlight *proposal.Table
	reader   *query.Reader
	planner  *plan.Planner
	watcher  atomic.Pointer[func([]Change)]
	keyIndex atomic.Pointer[keyindex.Index]

	// The lock of files is taken before that of guard.
	files *snapshot.Store

	// guard is the lock of all that follows.
	guard    *state.Guard
	state    *state.State
	handlers *handlers
	events   *eventLogs
	picker   *compact.Picker
	hashes   statehash.Jobs
	// correctTimers is the timer store's correction hook.
	correctTimers func(cut uint64) timer.Correction
}

// Open brings every file in the folder to the manifest's state. The caller then applies
// the entries that follow it.
func Open(config Config) (*FSM, error) {
	config = config.withDefaults()
	folder, suspectAll := snapshot.Folder(config.Dir), func() { config.Suspect("") }
	store := kv.New(kv.Config{
		Dir: folder.Path(snapshot.KVDir), Logger: config.Logger.Named("pebble"), Cache: cmp.Or(config.Cache, kv.NewCache(config.MemoryBytes)),
		Reserve: config.Reserve, BeforeWrite: config.BeforeKVWrite, OnDamage: func(error) { suspectAll() },
	})
	s := state.New(state.Config{KV: store, IndexDir: folder.Path(snapshot.IndexDir), Logger: config.Logger, OnDamage: suspectAll})
	guard := state.NewGuard(s, func() { config.InFlight.Close(errors.New("the node's storage failed")) })
	picker, events := &compact.Picker{}, newEventLogs(config.Logger)
	f := &FSM{
		config: config, folder: folder, inFlight: config.InFlight, files: snapshot.NewStore(folder, config.Reserve, config.Salvage),
		guard: guard, state: s, events: events, picker: picker, correctTimers: s.Timers.Correct,
		handlers: newHandlers(s, picker, config.Metrics, events),
		planner:  plan.New(s, guard),
	}
	f.reader = query.New(query.Config{
		State: guard.ReadOnly(), KeyIndex: f.KeyIndex, Logger: config.Logger, Metrics: config.Metrics,
		OnDamagedRecord: func(position uint64) { config.Suspect(segmentAt(s.Log(), position)) },
	})
	if err := f.start(); err != nil {
		return nil, errors.Join(err, f.closeFiles())
	}
	return f, nil
}

func (f *FSM) start() (err error) {
	manifest := &statepb.Manifest{}
	if f.config.Manifest != nil {
		if manifest, err = snapshot.DecodeManifest(f.config.Manifest); err != nil {
			return err
		}
	}
	switch crashed, err := f.files.MarkRunning(); {
	case err != nil:
		return err
	case crashed:
		return f.correct(causeCrash, manifest, f.inFlight.Newest())
	case f.config.Diverged:
		return f.correct(causeDivergence, manifest, f.inFlight.Newest())
	case f.config.Recovered:
		return f.correct(causeRecovery, manifest, f.inFlight.Newest())
	}
	return f.rewind(manifest)
}

// Close releases every waiting request. Whatever was applied since the last checkpoint is
// left to replay, and the next Open counts that as a crash.
func (f *FSM) Close() error {
	f.files.Lock()
	defer f.files.Unlock()
	f.guard.Lock()
	defer f.guard.Unlock()
	if errors.Is(f.guard.Err(), state.ErrClosed) {
		return nil
	}
	clean := f.guard.Err() == nil && f.state.UnsavedBytes == 0
	f.guard.Close()
	f.inFlight.Close(state.ErrClosed)
	err := f.closeFiles()
	if clean && err == nil {
		err = f.files.MarkStopped()
	}
	return err
}

func (f *FSM) closeFiles() error {
	f.hashes.Stop()
	if index := f.KeyIndex(); index != nil {
		index.Close()
	}
	err := f.state.KV.Close()
	if log := f.state.Log(); log != nil {
		err = errors.Join(err, log.Close())
	}
	return err
}

// Query returns the read model.
func (f *FSM) Query() *query.Reader { return f.reader }

// KeyIndex returns the index of ids and keys, which the caller keeps up to date. A snapshot replaces it.
func (f *FSM) KeyIndex() *keyindex.Index { return f.keyIndex.Load() }

// Plan returns the leader's planner.
func (f *FSM) Plan() *plan.Planner { return f.planner }

// Watch sets the function that is told of changes once they can be read. It is called with
// no lock held, and must not block.
func (f *FSM) Watch(watcher func([]Change)) { f.watcher.Store(&watcher) }

// unlockAndNotify ends a critical section that may have added to the state's Changes.
func (f *FSM) unlockAndNotify() {
	changes := f.state.Changes.Take()
	f.guard.Unlock()
	if watcher := f.watcher.Load(); watcher != nil && len(changes) > 0 {
		(*watcher)(changes)
	}
}
