package fsm

import (
	"errors"
	"path"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/timer"
)

// Summary is what a checkpoint holds.
type Summary struct {
	Gauges
	// Messages are in topics, and include the dead letters.
	Messages uint64
	Users    int
	// TimersOverdue are the pending timers that were due at the time given, and
	// TimersPaused those of them in topics whose firing is paused.
	TimersOverdue, TimersPaused uint64
	// TimerTopics have pending timers that are free to fire, or that an earlier restore
	// holds. They are in order.
	TimerTopics []string
	// PausedTopics counts those that an operator has paused.
	PausedTopics int
}

// InSummary reports whether Summarize reads the file.
func (f File) InSummary() bool { return path.Dir(path.Dir(f.Name)) == checkpointsDir }

// Summarize reads a checkpoint of a state that is not open, and changes nothing.
func (d Folder) Summarize(manifest []byte, nowMillis int64) (summary Summary, err error) {
	decoded, err := decodeManifest(manifest)
	if err != nil {
		return Summary{}, err
	}
	keyed, err := kv.ReadSaved(d.path(decoded.KeyedDir))
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = errors.Join(err, keyed.Close()) }()
	f := &FSM{config: Config{Dir: string(d)}, keyed: keyed, timers: timer.New(timer.Config{Keyed: keyed, Logger: hclog.NewNullLogger()})}
	if err := f.loadKeyed(); err != nil {
		return Summary{}, err
	}
	if summary.Gauges, err = f.Gauges(); err != nil {
		return Summary{}, err
	}
	summary.Users = len(f.users.Load().byName)
	for _, topic := range f.catalog.topics.Values() {
		summary.Messages += f.queues.Index(topic.Id).Count()
		lane, overdue := f.timers.Lane(topic.Id), f.countDue(topic.Id, nowMillis)
		if summary.TimersOverdue += overdue; lane.Paused {
			summary.TimersPaused += overdue
		}
		if lane.Paused && !lane.Held {
			summary.PausedTopics++
		} else if lane.Pending > 0 {
			summary.TimerTopics = append(summary.TimerTopics, topic.Name)
		}
	}
	return summary, keyed.Err()
}

func (f *FSM) countDue(topic uint64, nowMillis int64) (count uint64) {
	selected := timer.Query{Topic: topic, To: nowMillis, Limit: limits.Batch}
	for {
		page, next := f.timers.List(selected)
		if count += uint64(len(page)); next == nil {
			return count
		}
		selected.StartDue, selected.StartPosition = next.Due, next.Position
	}
}
