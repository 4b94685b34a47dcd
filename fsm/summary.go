package fsm

import (
	"errors"
	"slices"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/fsm/snapshot"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/timer"
)

// Summary is what a checkpoint holds.
type Summary struct {
	query.Gauges
	// Messages are in topics, and include the dead letters.
	Messages uint64
	Users    int
	// TimersOverdue are the pending timers that were due at the time given, and TimersPaused
	// those of them in topics whose firing is paused.
	TimersOverdue, TimersPaused uint64
	// TimerTopics have pending timers or schedules that are free to fire, or that an earlier restore
	// holds. They are in name order.
	TimerTopics []string
	// PausedTopics counts the topics that an operator has paused.
	PausedTopics int
	// Shards is those that serve, if this is a catalog, and Placed also has those that are being formed.
	Shards, Placed []uint32
}

// Add counts another Raft group of a split cluster. Names and users are counted in the catalog, since
// shards have copies of them.
func (s *Summary) Add(shard uint32, group Summary) {
	if shard == shardid.Catalog {
		s.Topics, s.Groups, s.Users, s.Shards = group.Topics, group.Groups, group.Users, group.Shards
		return
	}
	s.Messages += group.Messages
	s.TimersPending += group.TimersPending
	s.TimersOverdue += group.TimersOverdue
	s.TimersPaused += group.TimersPaused
	s.PausedTopics += group.PausedTopics
	s.Schedules += group.Schedules
	s.Transactions += group.Transactions
	s.LiteTopics += group.LiteTopics
	s.TimerTopics = slices.Compact(slices.Sorted(slices.Values(slices.Concat(s.TimerTopics, group.TimerTopics))))
}

// Summarize reads a checkpoint of a state that is not open, and changes nothing. It needs
// only the files that are InSummary.
func Summarize(folder snapshot.Folder, manifest []byte, nowMillis int64) (summary Summary, err error) {
	decoded, err := snapshot.DecodeManifest(manifest)
	if err != nil {
		return Summary{}, err
	}
	store, err := kv.ReadSaved(folder.Path(decoded.KeyedDir))
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	s := state.New(state.Config{KV: store, IndexDir: folder.Path(snapshot.IndexDir), Logger: hclog.NewNullLogger(), OnDamage: func() {}})
	if err := s.Load(); err != nil {
		return Summary{}, err
	}
	summary.Gauges, summary.Users = query.Measure(&s.View), len(s.Users.All())
	if s.IsCatalog() {
		summary.Shards = s.ServingShards()
		for _, placement := range s.Root.Sharding.Placements {
			summary.Placed = append(summary.Placed, placement.Shard)
		}
	}
	for _, topic := range s.Catalog.Topics.Values() {
		summary.Messages += s.Queues.Index(topic.Id).Count()
		lane, overdue := s.Timers.Lane(topic.Id), countDue(s.Timers, topic.Id, nowMillis)
		if summary.TimersOverdue += overdue; lane.Paused {
			summary.TimersPaused += overdue
		}
		if lane.Paused && !lane.Held {
			summary.PausedTopics++
		} else if s.WillFire(topic.Id) {
			summary.TimerTopics = append(summary.TimerTopics, topic.Name)
		}
	}
	return summary, store.Err()
}

func countDue(timers *timer.Store, topic uint64, nowMillis int64) (count uint64) {
	selected := timer.Query{Topic: topic, To: nowMillis, Limit: limits.Batch}
	for {
		page, next := timers.List(selected)
		if count += uint64(len(page)); next == nil {
			return count
		}
		selected.StartDue, selected.StartPosition = next.Due, next.Position
	}
}
