package fsm

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
	"github.com/ferrymq/ferry/timer"
)

// What the leader asks before it proposes, so that it proposes only what will
// do something. The answers are advice: apply checks everything again.

const (
	deadLetterSources = 256
	// stepBackMillis is how far cluster time may fall behind the last stamp
	// before an entry is needed to start the lease clock again.
	stepBackMillis = 250
	// recentSlackMillis lets a steady flow be forgotten in a few large steps.
	recentSlackMillis = 5000
)

// Prospect is what a poll would find.
type Prospect struct {
	// Where is zero if the poll has no place to wait yet.
	Where Change
	// Ready counts the messages that a lease command would look at.
	Ready uint64
	// Needed is true if the command does something even with nothing ready: it gets
	// the leases that its request has already, or records its filter.
	Needed bool
	// Busy is true for a push consumer that gets nothing until it has answered.
	Busy bool
	// WaitMillis, if positive, is the least time until a lease runs out.
	WaitMillis int64
}

// Prospect looks ahead for a poll at a cluster time.
func (f *FSM) Prospect(command *statepb.Command, now int64) (Prospect, error) {
	return query(f, func() (Prospect, error) {
		poll, clock, modern := command.GetLease(), f.clockAt(now), f.root.FeatureLevel >= 3
		group, err := f.usableGroup(poll.Group)
		if err != nil {
			return Prospect{}, err
		}
		topic, err := f.usableTopic(poll.Topic)
		if err != nil {
			return Prospect{}, err
		}
		cursor := f.queues.Cursor(group.GetId(), topic.GetId())
		if group.GetConfig().GetBroadcast() {
			if cursor, err = f.clientProspect(topic, group, poll); cursor == nil {
				return Prospect{}, err
			}
		}
		switch {
		case cursor == nil && topic != nil:
			return Prospect{}, cmp.Or(f.checkRoomForCursors(1), f.damage(f.queues.Index(topic.Id).CheckOldest()))
		case cursor == nil:
			return Prospect{}, f.checkRoomForCursors(1)
		case modern && poll.GetLite() && !cursor.Lite():
			return Prospect{}, nil
		}
		if err := cmp.Or(f.checkKind(cursor, poll), f.damage(cursor.CheckNext())); err != nil {
			return Prospect{}, err
		}
		ready, next := cursor.Ready(poll.Filter, clock, limits.Batch)
		prospect := Prospect{
			Where: Change{Topic: topic.Id, Group: cursor.Group}, Ready: ready, Busy: poll.Push && cursor.Busy(poll.Holder, clock),
			Needed: f.recall(command.RequestId, clock) != nil || modern && cursor.MustHearOf(poll.Filter, clock),
		}
		if cursor.Lite() {
			// No client has this id, and it keeps a nameless poll out of the group's line.
			prospect.Where.Client = cmp.Or(poll.Holder, "\x00")
			var free bool
			if free, next = f.liteProspect(cursor, poll, clock); free {
				prospect.Ready++
			}
		}
		if next != queue.Never {
			prospect.WaitMillis = next - clock
		}
		return prospect, nil
	})
}

// clientProspect is clientCursor with no change. The cursor is nil if the poll would make it.
func (f *FSM) clientProspect(topic *statepb.Topic, group *statepb.Group, poll *statepb.Lease) (*queue.Cursor, error) {
	if poll.GetLite() {
		return nil, errNoLite(group.Name)
	}
	if poll.SharedId {
		return nil, errSharedID
	}
	client, err := f.findClient(group, poll.Holder, poll.User)
	if client != nil && topic != nil {
		if cursor := f.queues.Cursor(client.Id, topic.Id); cursor != nil {
			return cursor, nil
		}
		_, err = f.startOf(client, topic)
		err = f.damage(err)
	}
	return nil, cmp.Or(err, f.checkRoomForClientCursor(group, topic))
}

// TimersWake is signalled when DueTimers should be called before the time that
// it gave.
func (f *FSM) TimersWake() <-chan struct{} { return f.timers.Wake() }

// DueTimers returns the fire command for a cluster time, or nil, and when to
// ask again. The caller must call settle once it stops waiting for the command.
func (f *FSM) DueTimers(now int64) (fire *statepb.Fire, settle func(), again int64, err error) {
	batch, err := query(f, func() (batch *timer.Batch, _ error) {
		batch, again = f.timers.Plan(now)
		return batch, nil
	})
	if batch == nil {
		return nil, nil, again, err
	}
	fire = &statepb.Fire{UntilMs: batch.Until}
	for _, share := range batch.Shares {
		fire.Shares = append(fire.Shares, &statepb.Fire_Share{TopicId: share.Topic, Count: uint32(share.Count)})
	}
	return fire, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.timers.Settle(batch)
	}, again, nil
}

// DueDeadLetters returns the dead-letter command for a cluster time, or nil.
func (f *FSM) DueDeadLetters(now int64) (*statepb.DeadLetter, error) {
	return query(f, func() (command *statepb.DeadLetter, _ error) {
		for _, cursor := range f.queues.Exhausted(f.clockAt(now), deadLetterSources) {
			command = &statepb.DeadLetter{Sources: append(command.GetSources(),
				&statepb.DeadLetter_Source{TopicId: cursor.Topic, GroupId: cursor.Group})}
		}
		return command, nil
	})
}

// DueCleanup returns the cleanup command for a cluster time, or nil. If silent
// is not nil, it is asked whether each lite client has been quiet for too long.
func (f *FSM) DueCleanup(now int64, silent func(group, clientID string) bool) (*statepb.Cleanup, error) {
	return query(f, func() (*statepb.Cleanup, error) {
		clock := f.clockAt(now)
		command, expiredBy := &statepb.Cleanup{}, f.liteExpiredBy(clock)
		if silent != nil {
			var rows uint64
			f.lites.Clients(func(client lite.Client, held uint64, changed int64) {
				if changed <= expiredBy && rows < cleanupRows && silent(f.catalog.groupsByID[client.Group].Name, client.ID) {
					rows += held
					command.Lapsed = append(command.Lapsed, &statepb.Cleanup_Lapsed{GroupId: client.Group, ClientId: client.ID, Changed: changed})
				}
			})
		}
		if len(command.Lapsed) > 0 || f.lites.HasExpired(expiredBy) || f.timers.CanForget(f.cancelMemory(clock)) ||
			f.recent.Has(f.recentExpiredBy(clock)-recentSlackMillis) || f.dedupOutlived(clock) || now < f.root.StampMs-stepBackMillis {
			return command, nil
		}
		return nil, nil
	})
}
