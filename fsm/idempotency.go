package fsm

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// The state hash covers the idempotency cache, and the size of its results decides which
// are evicted. So every version that shares a cluster must cache the same bytes.

// cachedForm is what the idempotency cache keeps of a result: codes, numbers and the names
// that callers gave. It lists what it keeps, so that a new field of Result stays out of the
// state. Sends, acks and the ends of transactions are idempotent by themselves, and are not cached.
func cachedForm(result *statepb.Result, level uint32) *statepb.Result {
	if level < 3 {
		return levelTwoForm(result)
	}
	cached := &statepb.Result{
		Index: result.Index, TopicId: result.TopicId, GroupId: result.GroupId, Count: result.Count, DueMs: result.DueMs,
		Leased: result.Leased, Evictions: result.Evictions, Letters: result.Letters, Next: result.Next, Position: result.Position,
	}
	for _, outcome := range result.Cancelled {
		cached.Cancelled = append(cached.Cancelled, &statepb.Cancelled{
			Count: outcome.Count, Repeat: outcome.Repeat, Position: outcome.Position, Unfinished: outcome.Unfinished, NotPending: outcome.NotPending,
		})
	}
	return cached
}

// levelTwoForm is the whole result, with a fixed sentence in place of each code.
func levelTwoForm(result *statepb.Result) *statepb.Result {
	if len(result.Cancelled) == 0 {
		return result
	}
	cached := result.CloneVT()
	for _, outcome := range cached.Cancelled {
		outcome.Fault, outcome.NotPending = refusal.LevelTwoNotPending.Fault(outcome.NotPending), 0
	}
	return cached
}

// upgradeResult converts a cached result to level 3. It never grows, so none is evicted.
func upgradeResult(cached *statepb.Result) *statepb.Result {
	result := cached.CloneVT() // A caller may still be reading the original.
	for _, outcome := range result.Cancelled {
		if outcome.Fault != nil {
			outcome.NotPending = refusal.LevelTwoNotPending.Reason(outcome.Fault)
		}
	}
	return cachedForm(result, 3)
}

// replay answers a retry from its cached result. The command's row restores what cachedForm
// left out, as it is now. A group is described by the leader instead.
func replay(s *state.State, row *commandRow, command *statepb.Command, cached *statepb.Result) *statepb.Result {
	if s.Root.FeatureLevel < 3 {
		return cached
	}
	result := cached.CloneVT()
	if row != nil && row.replay != nil {
		row.replay(s, command, result)
	}
	return result
}

func replayCancel(_ *state.State, _ *statepb.Command, result *statepb.Result) {
	for _, outcome := range result.Cancelled {
		outcome.Fault = refusal.NotPending.Fault(outcome.NotPending)
	}
}

// replayTopic describes the topic that nameOf finds in a command.
func replayTopic(nameOf func(*statepb.Command) string) func(*state.State, *statepb.Command, *statepb.Result) {
	return func(s *state.State, command *statepb.Command, result *statepb.Result) {
		result.Topic = &apipb.Topic{Name: nameOf(command)}
		if topic, exists := s.Catalog.Topics.Get(result.Topic.Name); exists {
			result.Topic = s.DescribeTopic(topic)
		}
	}
}

func replayUser(s *state.State, command *statepb.Command, result *statepb.Result) {
	change := command.GetChangeUser()
	if name := cmp.Or(change.GetCreate().GetName(), change.GetRotate().GetName(), change.GetGrant().GetName()); name != "" {
		result.User = state.DescribeUser(cmp.Or(s.Users.All()[name], &statepb.User{Name: name}))
	}
}

func replaySettings(s *state.State, _ *statepb.Command, result *statepb.Result) {
	result.Settings = s.Root.Settings
}
