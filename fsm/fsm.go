package fsm

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
	"github.com/ferrymq/ferry/lite"
	"github.com/ferrymq/ferry/timer"
)

// runningMarker exists from Open until a Close that leaves nothing to cut.
const runningMarker = "running"

var errClosed = errors.New("the state machine is closed")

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
	MemoryBytes  int64
	Disk         commitlog.Disk
	Reserve      *disk.Reserve
	KeyedWrite   func(path string) error
	// Suspect hears of a read that met damage, with the file's name as a manifest
	// has it, if that is known. It must not block.
	Suspect func(name string)
	// Salvage is the folder of an earlier, damaged state. A snapshot takes the
	// sound files that it needs from there, and may change them.
	Salvage string
	// Recovered says that this replica's history has just been set aside, because
	// the cluster was recovered from another.
	Recovered bool
	// Diverged says the same, of a history that differed from the leader's.
	Diverged bool
}

// FSM is one replica's state.
type FSM struct {
	config   Config
	logger   hclog.Logger
	metrics  *metrics.Set
	inFlight *proposal.Table

	// These are written under mu and read without it, so that a slow disk
	// under apply holds up no status call.
	log     atomic.Pointer[commitlog.Log]
	cluster atomic.Pointer[statepb.Root]
	users   atomic.Pointer[userTable]
	applied atomic.Uint64
	dirty   atomic.Int64
	watcher atomic.Pointer[func([]Change)]

	// broadcasts has the names of the broadcast groups, so that the others' heartbeats take no lock.
	broadcasts sync.Map

	stagedAt   atomic.Pointer[time.Time]
	dedupBytes atomic.Int64
	// Each of these bounds a line of the log.
	unreadableLog, damageLog rate.Sometimes

	// files guards the checkpoints' files. It is taken before mu.
	files sync.Mutex
	// manifest is the last one persisted. Changing it takes both locks.
	manifest *statepb.Manifest

	mu sync.Mutex
	// err is the first storage failure. The state is undefined after it.
	err error
	// generation counts rewinds. Work begun in an older one is void.
	generation uint64
	checkpoint *Checkpoint
	// unsavedBytes is what the entries since the last checkpoint brought.
	unsavedBytes int64
	hashes       []*hashJob
	changes      map[Change]struct{}
	scratch      []byte
	garbage      garbage
	unread       unreadLog
	forgottenLog eventLog
	silentLog    eventLog
	// filtered is the work of the SQL filters in the entry being applied.
	filtered   int
	conditions conditions

	keyed        *kv.Store
	root         *statepb.Root
	catalog      catalog
	audience     audience
	queues       *queue.Queues
	timers       *timer.Store
	lites        *lite.Registry
	liteTopics   *lite.Topics
	transactions *txn.Table
	// recent has the latest decisions of transactions, redrives and broadcast clients that left.
	recent    *kv.Recent
	dedup     dedup.Table
	memos     memos
	heldPolls memos
	// correctTimers is the timer store's correction hook.
	correctTimers func(cut uint64) timer.Correction
}

// Open brings every file in the folder to the manifest's state. The caller then
// applies the entries that follow it.
func Open(config Config) (*FSM, error) {
	f := &FSM{
		config: config, logger: config.Logger, metrics: config.Metrics,
		changes:       make(map[Change]struct{}),
		unreadableLog: rate.Sometimes{Interval: logPeriod}, damageLog: rate.Sometimes{Interval: logPeriod},
	}
	if f.logger == nil {
		f.logger = hclog.NewNullLogger()
	}
	if f.metrics == nil {
		f.metrics = metrics.New()
	}
	if config.Suspect == nil {
		f.config.Suspect = func(string) {}
	}
	if f.inFlight = config.InFlight; f.inFlight == nil {
		f.inFlight = proposal.NewTable()
	}
	f.touchStaging()
	f.keyed = kv.New(kv.Config{
		Dir: f.path(keyedDir), Logger: f.logger.Named("pebble"), CacheBytes: config.MemoryBytes / 8, Reserve: config.Reserve,
		BeforeWrite: config.KeyedWrite, OnDamage: func(error) { f.config.Suspect("") },
	})
	f.timers = timer.New(timer.Config{Keyed: f.keyed, Logger: f.logger})
	f.correctTimers = f.timers.Correct
	if err := f.start(); err != nil {
		return nil, errors.Join(err, f.closeFiles())
	}
	return f, nil
}

func (f *FSM) start() (err error) {
	manifest := &statepb.Manifest{}
	if f.config.Manifest != nil {
		if manifest, err = decodeManifest(f.config.Manifest); err != nil {
			return err
		}
	}
	if err := f.config.Reserve.MkdirDurable(f.config.Dir); err != nil {
		return err
	}
	if _, err := os.Stat(f.path(runningMarker)); err == nil {
		return f.correct(causeCrash, manifest, f.inFlight.Newest())
	}
	if err := f.config.Reserve.WriteFileAtomic(f.path(runningMarker), nil); err != nil {
		return err
	}
	if f.config.Diverged {
		return f.correct(causeDivergence, manifest, f.inFlight.Newest())
	}
	if f.config.Recovered {
		return f.correct(causeRecovery, manifest, f.inFlight.Newest())
	}
	return f.rewind(manifest)
}

func (f *FSM) path(names ...string) string { return Folder(f.config.Dir).path(names...) }

// Close releases every waiting request. Whatever was applied since the last
// checkpoint is left to replay, and the next Open counts that as a crash.
func (f *FSM) Close() error {
	f.files.Lock()
	defer f.files.Unlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	if errors.Is(f.err, errClosed) {
		return nil
	}
	clean := f.err == nil && f.unsavedBytes == 0
	f.err = errClosed
	f.inFlight.Close(errClosed)
	err := f.closeFiles()
	if clean && err == nil {
		err = os.Remove(f.path(runningMarker))
	}
	return err
}

func (f *FSM) closeFiles() error {
	f.stopHashes(0)
	err := f.keyed.Close()
	if log := f.log.Load(); log != nil {
		err = errors.Join(err, log.Close())
	}
	return err
}

// Applied is the index of the last entry applied.
func (f *FSM) Applied() uint64 { return f.applied.Load() }

// DirtyBytes is about how much the next checkpoint has to make durable.
func (f *FSM) DirtyBytes() int64 { return f.dirty.Load() }

func (f *FSM) publishDirty() {
	f.dirty.Store(f.unsavedBytes + f.queues.DirtyBytes() + f.keyed.DirtyBytes())
}
