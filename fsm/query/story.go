package query

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// What a look-up says of a message's past: its failed attempts, its dead letter, and its removal.

// RemovalMemory returns for how many milliseconds a removed message is still found. Very many cancels shorten that.
func (r *Reader) RemovalMemory() (int64, error) {
	return state.Read(r.state, func(v *state.View) (int64, error) {
		if v.Root.FeatureLevel < 3 {
			return 0, nil
		}
		return v.Timers.Cancels().Reach(v.CancelMemory(v.Root.Clock)), nil
	})
}

// describeRemoved returns nil unless the record's removal is remembered. It gives only what
// compaction keeps, so that all replicas answer alike.
func (c candidate) describeRemoved(v *state.View, clock int64) *apipb.Found {
	removal, known := v.RemovalAt(c.position, clock)
	if !known {
		return nil
	}
	found := &apipb.Found{State: apipb.MessageState_MESSAGE_STATE_CANCELLED, Removal: removal.How, RemovedMs: removal.AtMs}
	at := &statepb.Leased{DueMs: removal.DueMs}
	switch {
	case c.stored.Half:
		found.State = apipb.MessageState_MESSAGE_STATE_ROLLED_BACK
	case removal.DueMs == 0:
		found.State = apipb.MessageState_MESSAGE_STATE_DELETED
	}
	c.message = &apipb.Message{Keys: c.message.Keys}
	return c.complete(v, found, at)
}

// originStatus returns a dead letter's status in the group that gave up on it, and nil for any other copy.
func (c candidate) originStatus(found *apipb.Found) *apipb.Fate {
	origin := found.Delivery.Origin
	group, isLetter := strings.CutPrefix(found.Delivery.Topic, limits.DeadLetterPrefix)
	if origin == nil || !isLetter {
		return nil
	}
	status := &apipb.Fate{
		Group: group, ClientId: origin.ClientId, State: apipb.GroupState_GROUP_STATE_DEAD_LETTERED, Attempt: origin.Attempts, History: c.stored.Past.GetHistory(),
	}
	if found.State == apipb.MessageState_MESSAGE_STATE_DELETED {
		end := &apipb.Event{Kind: state.LetterEnd(found.Removal), AtMs: found.RemovedMs}
		status.State, status.History = apipb.GroupState_GROUP_STATE_DELETED, queue.Extend(status.History, end)
	}
	return status
}

// addHistory completes a status with its cursor's row, which also tells what became of a dead letter.
func (c candidate) addHistory(v *state.View, status *apipb.Fate, row *statepb.HistoryRow) {
	if status.History = row.History; c.stored.RedrivenTo != 0 {
		status.History = queue.Join(c.stored.Past.GetHistory(), row.History)
	}
	events := row.History.GetEvents()
	if status.State != apipb.GroupState_GROUP_STATE_DEAD_LETTERED || len(events) == 0 {
		return
	}
	switch last := events[len(events)-1].Kind; {
	case last == apipb.EventKind_EVENT_KIND_REDRIVEN:
		status.State = apipb.GroupState_GROUP_STATE_REDRIVEN
	case last == apipb.EventKind_EVENT_KIND_PURGED, last == apipb.EventKind_EVENT_KIND_EXPIRED,
		row.LetterTopic != 0 && v.Catalog.TopicsByID[row.LetterTopic] == nil:
		status.State = apipb.GroupState_GROUP_STATE_DELETED
	}
}

// fitHistories keeps only the first events and the last of each history, if a message's copies would
// overflow a reply, as when thousands of broadcast clients have each failed it many times.
func fitHistories(copies []Hit) {
	size := 0
	for _, hit := range copies {
		size += hit.SizeVT()
	}
	if size <= 2*limits.ReplyBytes {
		return
	}
	for _, hit := range copies {
		for _, status := range append(slices.Clip(hit.Fates), hit.OriginFate) {
			events := status.GetHistory().GetEvents()
			if extra := len(events) - queue.FirstEvents - 1; extra > 0 {
				kept := slices.Concat(events[:queue.FirstEvents], events[len(events)-1:])
				status.History = &apipb.History{Events: kept, Omitted: status.History.Omitted + uint64(extra)}
			}
		}
	}
}
