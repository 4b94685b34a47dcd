package query

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// candidate is a record that matched a search.
type candidate struct {
	stored   *statepb.Record
	message  *apipb.Message
	position uint64
	// offset is nil for a half message, and for a timer that was not in its topic.
	offset *uint64
}

// describe returns nil if the state no longer refers to the record, and does not remember its removal.
func (c candidate) describe(v *state.View, clock int64) (*apipb.Found, error) {
	topic := v.Catalog.TopicsByID[c.stored.TopicId]
	found, at := &apipb.Found{TopicOffset: c.offset}, &statepb.Leased{}
	switch {
	case topic == nil:
		return nil, nil
	case c.stored.Half:
		if found.State = apipb.MessageState_MESSAGE_STATE_HALF; v.Transactions.Get(c.position) == nil {
			return c.describeRemoved(v, clock), nil
		}
	case c.offset == nil:
		due, pending, known := v.Timers.Due(topic.Id, c.position)
		if !known {
			return c.describeRemoved(v, clock), nil
		} else if !pending {
			return nil, errJustFired
		}
		found.State, at.DueMs = apipb.MessageState_MESSAGE_STATE_SCHEDULED, due
	case !v.Queues.Index(topic.Id).Holds(*c.offset):
		return c.describeRemoved(v, clock), nil
	default:
		entry, err := v.Queues.Index(topic.Id).Get(*c.offset)
		if err != nil {
			return nil, err
		}
		if found.RedrivenTo = v.GroupOf(entry.Only).GetName(); entry.Only != 0 && found.RedrivenTo == "" {
			return nil, nil
		}
		at = &statepb.Leased{Offset: *c.offset, VisibleMs: entry.Visible, DueMs: entry.Due}
		found.RedrivenToClient = v.Clients.NameOf(entry.Only)
		if found.Fates, err = c.statuses(v, entry, clock); err != nil {
			return nil, err
		}
	}
	return c.complete(v, found, at), nil
}

// complete adds what the record itself says.
func (c candidate) complete(v *state.View, found *apipb.Found, at *statepb.Leased) *apipb.Found {
	found.Delivery = delivery(v.Root.Sharding, c.stored, c.message, at)
	found.Delivery.Topic = v.Catalog.TopicsByID[c.stored.TopicId].Name
	if dedup.Fingerprint(c.stored.Fingerprint).MayCollide() {
		found.Twin = c.stored.Fingerprint
	}
	found.OriginalStoredMs, found.OriginalVisibleMs = c.stored.Past.GetStoredMs(), c.stored.Past.GetVisibleMs()
	found.OriginFate = c.originStatus(found)
	return found
}

// statuses returns the message's delivery status in each group and broadcast client.
func (c candidate) statuses(v *state.View, entry queue.Entry, clock int64) (statuses []*apipb.Fate, _ error) {
	for group, cursors := range v.CursorsByGroup(v.Queues.Index(c.stored.TopicId)) {
		if len(cursors) == 0 && entry.Only == 0 {
			statuses = append(statuses, &apipb.Fate{Group: group.Name, State: apipb.GroupState_GROUP_STATE_NO_CLIENT})
		}
		for _, cursor := range cursors {
			if !entry.IsFor(cursor.Group) {
				continue
			}
			status, err := c.status(v, cursor, entry, clock)
			if err != nil {
				return nil, err
			}
			statuses = append(statuses, status)
		}
	}
	slices.SortFunc(statuses, func(a, b *apipb.Fate) int {
		return cmp.Or(strings.Compare(a.Group, b.Group), strings.Compare(a.ClientId, b.ClientId))
	})
	return statuses, nil
}

func (c candidate) status(v *state.View, cursor *queue.Cursor, entry queue.Entry, clock int64) (*apipb.Fate, error) {
	status := cursor.Status(*c.offset, entry, clock)
	if cursor.Lite() && entry.Lite {
		head, err := v.LiteHead(cursor, c.stored.LiteTopic)
		if err != nil {
			return nil, err
		}
		subscribers, _ := v.Subscriptions.Subscribers(cursor.Group, c.stored.LiteTopic)
		switch ready := status.State == apipb.GroupState_GROUP_STATE_READY; {
		case ready && subscribers == 0:
			status.State = apipb.GroupState_GROUP_STATE_UNSUBSCRIBED
		case ready && head.Offset != *c.offset:
			status.State, status.Behind = apipb.GroupState_GROUP_STATE_BLOCKED, head.Offset
		}
	}
	if !c.matches(v, status.Filter, entry) {
		status.State = apipb.GroupState_GROUP_STATE_FILTERED
	}
	described := &apipb.Fate{
		Group: v.GroupOf(cursor.Group).Name, ClientId: v.Clients.NameOf(cursor.Group), State: status.State, Attempt: status.Attempt, Holder: status.Holder,
	}
	c.addHistory(v, described, cursor.Story(*c.offset).Read(clock))
	if status.Until != 0 {
		described.NextVisibleMs = new(v.Root.StampMs + status.Until - v.Root.Clock)
	}
	if status.State == apipb.GroupState_GROUP_STATE_BLOCKED {
		ahead, err := v.Queues.Index(cursor.Topic).Get(status.Behind)
		if err != nil {
			return nil, err
		}
		blocker, message, _ := record.ReadMessage(v.Log(), ahead.Position) // The status is still of use without the id.
		described.BlockedBy, described.BlockerOffset = strings.Clone(blocker.GetId()), &status.Behind
		for _, key := range message.GetKeys() {
			described.BlockerKeys = append(described.BlockerKeys, strings.Clone(key))
		}
	}
	return described, nil
}

func (c candidate) matches(v *state.View, selection *statepb.Filter, entry queue.Entry) bool {
	if condition, _ := v.SQL.Parse(selection.GetSql()); condition != nil {
		return condition.Matches(v.Subject(c.stored, c.message))
	}
	return filter.TakesTag(selection, entry.Tag)
}
