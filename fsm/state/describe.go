package state

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Commands return these descriptions. Below feature level 3 the idempotency cache stores
// them, so they must gain no field. Package query adds the newer ones.

// DescribeTopic describes a topic.
func (v *View) DescribeTopic(topic *statepb.Topic) *apipb.Topic {
	index, timers := v.Queues.Index(topic.Id), v.Timers.Lane(topic.Id)
	return &apipb.Topic{
		Name: topic.Name, Config: topic.Config, CreatedMs: topic.CreatedMs,
		FirstOffset: index.First(), NextOffset: index.Next(), Bytes: index.Bytes(),
		TimersPending: timers.Pending, TimerBytes: timers.Bytes, TimersPaused: timers.Paused, TimersHeld: timers.Held,
		LiteTopics: v.LiteTopics.Count(topic.Id), Schedules: v.Schedules.Count(topic.Id), Shards: topic.Shards,
	}
}

// DescribeGroup describes a group at a time on the lease clock.
func (v *View) DescribeGroup(group *statepb.Group, clock int64) *apipb.Group {
	described := &apipb.Group{Name: group.Name, Config: group.Config, CreatedMs: group.CreatedMs, DeadLetters: v.DeadLetterCount(group.Name)}
	for topic, cursors := range v.CursorsByTopic(group) {
		progress := v.DescribeProgress(topic, clock, cursors...)
		described.Backlog += progress.Backlog
		described.InFlight += progress.InFlight
		described.OldestAgeMs = max(described.OldestAgeMs, progress.OldestAgeMs)
		described.Topics = append(described.Topics, progress)
	}
	slices.SortFunc(described.Topics, func(a, b *apipb.Progress) int { return strings.Compare(a.Topic, b.Topic) })
	for _, progress := range described.Topics {
		described.Fault = cmp.Or(described.Fault, progress.Fault)
	}
	return described
}

// DeadLetterCount is how many messages a group's dead-letter queue holds.
func (v *View) DeadLetterCount(group string) uint64 {
	if topic := v.Catalog.DeadLetterTopic(group); topic != nil {
		return v.Queues.Index(topic.Id).Count()
	}
	return 0
}

// DescribeProgress sums up a group's cursor in a topic, or those of some of its clients.
// An index that cannot be read is reported in the Fault.
func (v *View) DescribeProgress(topic uint64, clock int64, cursors ...*queue.Cursor) *apipb.Progress {
	progress := &apipb.Progress{Topic: v.Catalog.TopicsByID[topic].Name, Backlog: Backlog(cursors)}
	for _, cursor := range cursors {
		progress.InFlight += cursor.InFlight(clock)
	}
	if progress.Backlog > 0 {
		if oldest, err := FurthestBack(cursors).Oldest(); err != nil {
			progress.Fault = fault.Encode(v.Damage.Report(err))
		} else {
			progress.OldestAgeMs = clock - oldest.Clock
		}
	}
	return progress
}

// DescribeTransaction describes an undecided transaction.
func (v *View) DescribeTransaction(open *statepb.Transaction) txn.Undecided {
	described := &apipb.Transaction{
		MessageId: open.MessageId, Topic: v.Catalog.TopicsByID[open.TopicId].Name,
		Checks: open.Checks, StoredMs: open.StoredMs, Producer: open.Producer,
	}
	if txn.Parked(open) {
		described.State = apipb.TransactionState_TRANSACTION_STATE_PARKED
	}
	return txn.Undecided{Transaction: described, TopicID: open.TopicId, Position: open.Position}
}

// DescribeUser describes a user, without its secrets.
func DescribeUser(user *statepb.User) *apipb.User {
	described := &apipb.User{Name: user.Name, Grants: user.Grants, CreatedMs: user.CreatedMs, SecretMs: user.SecretMs}
	if user.PreviousSecret != "" {
		described.GraceUntilMs = new(user.GraceUntilMs)
	}
	return described
}
