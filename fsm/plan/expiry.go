package plan

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

const (
	// These bound what one command names.
	deadLetterSources = 256
	expireTopics      = 256
	// expiryLookups bounds the topics that one DueExpiry looks at.
	expiryLookups = 5000
	// stepBackMillis is how far cluster time may fall behind the last stamp before an entry
	// is needed to restart the lease clock.
	stepBackMillis = 250
	// burstLagMillis is how overdue a timer must be for stale keys to wait, so as not to slow a burst.
	burstLagMillis = 250
	// RecentSlackMillis lets a steady flow of recent rows expire in a few large batches.
	RecentSlackMillis = 5000
)

// DueDeadLetters returns the command that dead-letters exhausted messages, or nil.
func (p *Planner) DueDeadLetters(now int64) (*statepb.DeadLetter, error) {
	return state.Inspect(p.guard, func(s *state.State) (command *statepb.DeadLetter, _ error) {
		for _, cursor := range s.Queues.Exhausted(s.ClockAt(now), deadLetterSources) {
			command = &statepb.DeadLetter{Sources: append(command.GetSources(),
				&statepb.DeadLetter_Source{TopicId: cursor.Topic, GroupId: cursor.Group})}
		}
		return command, nil
	})
}

// DueExpiry returns the retention command, or nil. With many topics, each call looks at the next few
// thousand, so that it holds the lock briefly.
func (p *Planner) DueExpiry(now int64) (*statepb.Expire, error) {
	return state.Inspect(p.guard, func(s *state.State) (command *statepb.Expire, _ error) {
		clock, left := s.ClockAt(now), min(s.Catalog.Topics.Len(), expiryLookups)
		visit := func(name string, topic *statepb.Topic) bool {
			if p.expiryAfter, left = name, left-1; expiryIsDue(s, topic, clock) {
				if command = (&statepb.Expire{TopicIds: append(command.GetTopicIds(), topic.Id)}); len(command.TopicIds) == expireTopics {
					left = 0
				}
			}
			return left > 0
		}
		if s.Catalog.Topics.Ascend(p.expiryAfter+"\x00", visit); left > 0 {
			s.Catalog.Topics.Scan(visit)
		}
		return command, nil
	})
}

func expiryIsDue(s *state.State, topic *statepb.Topic, clock int64) bool {
	rules := s.RetentionOf(topic, clock)
	index := rules.Index
	due := rules.ExpiresOldest()(index.FirstClock()) || rules.Sweeps && index.FirstClock() <= rules.VisibleBy && index.CanSweep(rules.VisibleBy) ||
		s.LiteTopics.MayBeIdle(state.LiteIdleness(topic, clock)) || index.CanForget(clock)
	// Apply cannot go past damage, so a damaged topic waits for its repair.
	return due && s.Damage.Report(index.CheckOldest()) == nil
}

// DueCleanup returns the cleanup command, or nil. Unless silent is nil, it is asked whether
// each lite client has been silent for too long.
func (p *Planner) DueCleanup(now int64, silent func(group, clientID string) bool) (*statepb.Cleanup, error) {
	return state.Inspect(p.guard, func(s *state.State) (*statepb.Cleanup, error) {
		clock := s.ClockAt(now)
		command, expiredBy := &statepb.Cleanup{}, s.LiteExpiredBy(clock)
		if silent != nil {
			var rows uint64
			s.Subscriptions.Clients(func(client lite.Client, held uint64, changed int64) {
				if changed <= expiredBy && rows < state.CleanupRows && silent(s.Catalog.GroupsByID[client.Group].Name, client.ID) {
					rows += held
					command.Lapsed = append(command.Lapsed, &statepb.Cleanup_Lapsed{GroupId: client.Group, ClientId: client.ID, Changed: changed})
				}
			})
		}
		if len(command.Lapsed) > 0 || s.Subscriptions.HasExpired(expiredBy) || s.Timers.CanForget(s.CancelMemory(clock)) ||
			s.Recent.Has(s.RecentExpiredBy(clock)-RecentSlackMillis) || s.Dedup.Stale(clock) || now < s.Root.StampMs-stepBackMillis ||
			s.Schedules.NeedsSweep() || s.Timers.HasStaleKeys() && s.Timers.Lag(now).OverdueMillis < burstLagMillis {
			return command, nil
		}
		return nil, nil
	})
}
