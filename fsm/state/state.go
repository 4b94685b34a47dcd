// Package state is one replica's replicated data, and the lookups that apply, the
// leader's planner and the queries share. The handlers that change it are in package fsm.
//
// Nothing here has a lock of its own: a Guard serialises all use. The methods that say
// "lock-free" may be called without it.
//
// This package's rows in the KV store are:
//
//	r         statepb.Root
//	t id      statepb.Topic
//	g id      statepb.Group
//	U name    statepb.User
//	B id      statepb.BroadcastClient
//	D revision  statepb.Tombstone, in the catalog
//	W name    statepb.ScheduleClaim without its name, in the catalog
//
// And in a kv.Recent it keeps:
//
//	X position            a decided transaction: 1 if committed, and its message id
//	x topic message-id    the same if it was named by its message: its topic and position
//	D group message-id    a dead letter that was redriven
//	G position            a removed record: its apipb.Removal, and when, as a stamp and on the lease clock
//	B group client-hash   a broadcast client that lost its place
package state

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/activity"
	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/fsm/imports"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/fsm/schedule"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
	"github.com/ferrymq/ferry/timer"
)

// FeatureLevel is the newest set of commands and rows that this program knows.
const FeatureLevel uint32 = 3

// View is the part of the state that describes topics, groups and messages. Its methods
// change nothing that is replicated.
type View struct {
	// Root has the clocks, settings, members and counters.
	Root          *statepb.Root
	Catalog       Catalog
	Revisions     Revisions
	Clients       BroadcastClients
	Queues        *queue.Queues
	Timers        *timer.Store
	Schedules     *schedule.Store
	Subscriptions *lite.Registry
	LiteTopics    *lite.Topics
	Transactions  *txn.Table
	Roster        *roster.Table
	// Recent has the latest decisions of transactions, redrives, removals and departures of broadcast clients.
	Recent *kv.Recent

	SQL      filter.Cache
	Damage   *DamageReporter
	Activity activity.Log

	kv  *kv.Store
	log atomic.Pointer[commitlog.Log]
}

// State is a View, and all else that apply keeps.
type State struct {
	View
	KV      *kv.Store
	Users   Users
	Dedup   dedup.Window
	Results ResultCache
	Changes Changes

	// Imported has the topics with rows of an import, so that the others need not look for any.
	Imported map[uint64]bool

	// Generation counts the times that the state was replaced. Work begun in an older one is void.
	Generation uint64
	// UnsavedBytes is what the entries since the last checkpoint have written.
	UnsavedBytes int64

	indexDir string
	// These are read without the lock, so that a slow disk under apply holds up no status call.
	cluster atomic.Pointer[statepb.Root]
	applied atomic.Uint64
	dirty   atomic.Int64

	shardingChanged atomic.Pointer[chan struct{}]
}

// Config is what a State is built from.
type Config struct {
	KV       *kv.Store
	IndexDir string
	Logger   hclog.Logger
	// OnDamage is called when a read meets corruption. It must not block.
	OnDamage func()
}

// New returns a state that is unusable until Load.
func New(config Config) *State {
	s := &State{KV: config.KV, indexDir: config.IndexDir}
	s.kv, s.Damage = config.KV, newDamageReporter(config.Logger, config.OnDamage)
	s.Timers = timer.New(timer.Config{KV: config.KV, Logger: config.Logger, Activity: &s.Activity})
	s.Schedules = schedule.New(config.KV)
	s.signalSharding()
	return s
}

func newRoot() *statepb.Root {
	return &statepb.Root{FeatureLevel: 1, Settings: &apipb.Settings{
		AutoCreate: new(true), MaxDelayMs: millis(3650 * 24 * time.Hour), CancelMemoryMs: millis(time.Hour),
		DedupWindowMs: millis(2 * time.Minute), DiskWatermarkPercent: new(uint32(90)),
		LiteSubscriptionTimeoutMs: millis(3 * time.Minute),
		TxnCheckAfterMs:           millis(6 * time.Second), TxnCheckEveryMs: millis(30 * time.Second),
	}}
}

func millis(duration time.Duration) *int64 { return new(duration.Milliseconds()) }

// Load rebuilds from the KV store all that is kept in memory, except the dedup window and
// the timer wheel.
func (s *State) Load() error {
	root := &statepb.Root{}
	if !s.KV.ReadPieces(kv.TableRoot.Key(), root) {
		root = newRoot()
	}
	s.Root, s.Results = root, ResultCache{recent: newResultList(root.Memos), heldPolls: newResultList(root.HeldPolls)}
	root.Memos, root.HeldPolls = nil, nil
	s.Users.load(s.KV, root.UsersIndex)
	s.PublishCluster() // This comes second, since it has the users' revision.
	if root.FeatureLevel > FeatureLevel {
		return fmt.Errorf("the data is at feature level %d, and this program knows %d; run a newer Ferry", root.FeatureLevel, FeatureLevel)
	}
	s.Activity.Forget()
	s.Catalog.load(s.KV, &s.Activity)
	s.Revisions.load(s.KV, &s.View)
	s.Clients = loadBroadcastClients(s.KV, root.Clock)
	subscriptions, changes := lite.Load(lite.Config{KV: s.KV, ForkClock: root.Fork.GetClock()}), &s.Changes
	s.Subscriptions, s.LiteTopics = subscriptions, lite.LoadTopics(lite.Config{KV: s.KV})
	s.Queues = queue.Load(queue.Config{
		Dir: s.indexDir, KV: s.KV, Root: root, Level: root.FeatureLevel, TokenFloor: root.Fork.GetTokenFloor(), Activity: &s.Activity,
		OnLiteChange: func(cursor *queue.Cursor, hash uint64) {
			subscriptions.Changed(cursor.Topic, cursor.Group, hash, changes.AddMailbox)
		},
	})
	s.Results.queues = s.Queues
	s.Transactions, s.Recent = txn.Load(s.KV), kv.LoadRecent(s.KV)
	s.Roster = roster.Load(s.KV)
	s.Imported = imports.Topics(s.KV)
	s.Timers.Load()
	s.Schedules.Load()
	s.SetLevel(root.FeatureLevel)
	return s.KV.Err()
}

// SetLevel sets the feature level, and tells the parts whose rows depend on it.
func (s *State) SetLevel(level uint32) {
	s.Root.FeatureLevel = level
	s.Queues.SetLevel(level)
	s.Timers.SetLevel(level)
	s.LiteTopics.SetLevel(level)
}

// Flush writes to the KV store what has changed only in memory.
func (s *State) Flush() {
	s.Root.Memos, s.Root.HeldPolls = s.Results.recent.list, s.Results.heldPolls.list
	if s.Root.FeatureLevel < 3 {
		s.KV.Write(kv.TableRoot.Key(), s.Root)
	} else {
		s.KV.WritePieces(kv.TableRoot.Key(), s.Root)
	}
	s.Root.Memos, s.Root.HeldPolls = nil, nil
	s.Queues.Flush()
	s.Timers.Flush()
	s.LiteTopics.Flush()
}

// NewID draws the id of a topic, a group or a broadcast client.
func (s *State) NewID() uint64 {
	s.Root.LastId++
	return s.Root.LastId
}

// SetLog replaces the commit log.
func (s *State) SetLog(log *commitlog.Log) { s.log.Store(log) }

// PublishCluster shares the root's rarely changed parts with Cluster's callers. Those parts
// are copied on write.
func (s *State) PublishCluster() {
	root := s.Root
	before := s.cluster.Swap(&statepb.Root{Settings: root.Settings, Members: root.Members, HandleKey: root.HandleKey, FeatureLevel: root.FeatureLevel, Fork: root.Fork, Sharding: root.Sharding})
	if before.GetSharding() != root.Sharding {
		s.signalSharding()
	}
}

// Cluster returns what PublishCluster last shared. It is lock-free.
func (s *State) Cluster() *statepb.Root { return s.cluster.Load() }

// SetApplied records the index of the last entry applied.
func (s *State) SetApplied(index uint64) { s.applied.Store(index) }

// Applied is the index of the last entry applied. It is lock-free.
func (s *State) Applied() uint64 { return s.applied.Load() }

// PublishDirty updates DirtyBytes.
func (s *State) PublishDirty() {
	s.dirty.Store(s.UnsavedBytes + s.Queues.DirtyBytes() + s.KV.DirtyBytes())
}

// DirtyBytes is about how much the next checkpoint has to make durable. It is lock-free.
func (s *State) DirtyBytes() int64 { return s.dirty.Load() }

// Log returns the commit log. It is lock-free.
func (v *View) Log() *commitlog.Log { return v.log.Load() }

// KVSnapshot captures the KV store for reading outside the lock. The caller closes it before it
// takes the lock again, since a snapshot's install waits for that.
func (v *View) KVSnapshot() (*kv.View, error) { return v.kv.AwaitedView() }

// ClockAt is what the lease clock would read in an entry stamped with a cluster time.
func (v *View) ClockAt(now int64) int64 { return v.Root.Clock + max(0, now-v.Root.StampMs) }

// TimersPaused reports whether a topic's timers, and so its schedules, are paused or held.
func (v *View) TimersPaused(topic uint64) bool { return v.Timers.Lane(topic).Paused }

// WillFire reports whether a topic has a pending timer or a schedule.
func (v *View) WillFire(topic uint64) bool {
	return v.Timers.Lane(topic).Pending > 0 || v.Schedules.Count(topic) > 0
}

// Subject is what an SQL filter sees of a message.
func (v *View) Subject(stored *statepb.Record, message *apipb.Message) filter.Subject {
	subject := filter.Subject{Tag: message.Tag, Properties: message.Properties}
	if v.Root.FeatureLevel >= 3 {
		subject.ID, subject.Keys, subject.MessageGroup = stored.Id, message.Keys, message.MessageGroup
	}
	return subject
}

// ReadAt reads the index entry and the record of a message that its topic holds.
func (v *View) ReadAt(topic, offset uint64) (queue.Entry, *statepb.Record, error) {
	entry, err := v.Queues.Index(topic).Get(offset)
	if err != nil {
		return entry, nil, err
	}
	stored, err := record.ReadLive(v.Log(), entry.Position)
	return entry, stored, err
}

// RedrivenKey is the row in Recent of a dead letter that was redriven.
func RedrivenKey(group uint64, messageID string) kv.Key {
	return kv.Key("D").Uint(group).Text(messageID)
}

// DepartedKey is the row in Recent of a broadcast client that lost its place.
func DepartedKey(client *BroadcastClient) kv.Key {
	return kv.Key("B").Uint(client.GroupId, filter.Hash(client.ClientId))
}

// DecisionKey is the row in Recent of a decided transaction.
func DecisionKey(position uint64) kv.Key { return kv.Key("X").Uint(position) }

// DecisionByIDKey is the row in Recent of a transaction that was decided by its message's id.
func DecisionByIDKey(topic uint64, messageID string) kv.Key {
	return kv.Key("x").Uint(topic).Text(messageID)
}
