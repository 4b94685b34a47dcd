package fsm

import (
	"cmp"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// What a memo keeps of a result. The state hash covers it, and its size decides which
// memos are evicted, so every version that shares a cluster must store the same bytes.

// storedForm keeps codes, numbers and the names that callers gave. It lists what it
// keeps, so that a field which is added to a result stays out of the state. Sends, acks
// and the ends of transactions are idempotent, and have no memo.
func (f *FSM) storedForm(result *statepb.Result) *statepb.Result {
	if f.root.FeatureLevel < 3 {
		return levelTwoForm(result)
	}
	stored := &statepb.Result{
		Index: result.Index, TopicId: result.TopicId, GroupId: result.GroupId, Count: result.Count, DueMs: result.DueMs,
		Leased: result.Leased, Evictions: result.Evictions, Letters: result.Letters,
	}
	for _, outcome := range result.Cancelled {
		stored.Cancelled = append(stored.Cancelled, &statepb.Cancelled{
			Count: outcome.Count, Repeat: outcome.Repeat, Position: outcome.Position, Unfinished: outcome.Unfinished, NotPending: outcome.NotPending,
		})
	}
	return stored
}

// retell answers a repeat from its memo, with this program's words, and with the topic,
// user or settings as they are now. The leader describes a group.
func (f *FSM) retell(command *statepb.Command, stored *statepb.Result) *statepb.Result {
	if f.root.FeatureLevel < 3 {
		return stored
	}
	result := stored.CloneVT()
	for _, outcome := range result.Cancelled {
		outcome.Fault = cancelFault(notPendingWords, outcome.NotPending)
	}
	if name := cmp.Or(command.GetCreateTopic().GetName(), command.GetUpdateTopic().GetName(), command.GetPause().GetTopic()); name != "" {
		result.Topic = &apipb.Topic{Name: name}
		if topic, exists := f.catalog.topics.Get(name); exists {
			result.Topic = f.describeTopic(topic)
		}
	}
	change := command.GetChangeUser()
	if name := cmp.Or(change.GetCreate().GetName(), change.GetRotate().GetName(), change.GetGrant().GetName()); name != "" {
		result.User = describeUser(cmp.Or(f.User(name), &statepb.User{Name: name}))
	}
	if command.GetSetSettings() != nil {
		result.Settings = f.root.Settings
	}
	return result
}

// levelTwoWords are a stored format: programs of feature levels 1 and 2 keep them in
// memos. They must not change while such a program may share a cluster with this one.
var levelTwoWords = map[statepb.NotPending]string{
	statepb.NotPending_NOT_PENDING_FIRED:         "the timer is not pending: it has fired",
	statepb.NotPending_NOT_PENDING_FORGOTTEN:     "the timer is not pending: it fired or was cancelled some time ago",
	statepb.NotPending_NOT_PENDING_TOPIC_DELETED: "the timer is not pending: its topic was deleted",
	statepb.NotPending_NOT_PENDING_KEY_UNUSED: "no pending timer has the key: any that had it has fired, " +
		"or was cancelled otherwise or before cancel-memory; see `ferry timer list`",
}

// levelTwoForm is the whole result, with a sentence in place of each code.
func levelTwoForm(result *statepb.Result) *statepb.Result {
	if len(result.Cancelled) == 0 {
		return result
	}
	stored := result.CloneVT()
	for _, outcome := range stored.Cancelled {
		outcome.Fault, outcome.NotPending = cancelFault(levelTwoWords, outcome.NotPending), 0
	}
	return stored
}

// upgradeMemos brings the memos to the form of level 3. None grows, so none is evicted.
func (f *FSM) upgradeMemos() {
	codes := make(map[string]statepb.NotPending)
	for code, words := range levelTwoWords {
		codes[words] = code
	}
	for _, kept := range []*memos{&f.memos, &f.heldPolls} {
		for _, memo := range kept.list {
			// A caller may still be reading the result.
			result := memo.Result.CloneVT()
			for _, outcome := range result.Cancelled {
				if outcome.Fault != nil {
					outcome.NotPending = cmp.Or(codes[outcome.Fault.Message], statepb.NotPending_NOT_PENDING_FORGOTTEN)
				}
			}
			memo.Result = f.storedForm(result)
		}
		*kept = loadMemos(kept.list)
	}
}
