package state

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// A group is tied to a topic for as long as it has a cursor there, and retention keeps what
// a tied group has not finished. A broadcast group's tie is not a cursor, and keeps nothing:
// its clients have the cursors.

// GroupOf returns the group behind a cursor's Group, which may be a broadcast client's id, or nil.
func (v *View) GroupOf(id uint64) *statepb.Group {
	if client := v.Clients.ByID[id]; client != nil {
		id = client.GroupId
	}
	return v.Catalog.GroupsByID[id]
}

// CursorsIn returns a group's cursor in a topic or, for a broadcast group, those of its
// clients in order of client id. A client id that is not empty narrows them to that client's.
func (v *View) CursorsIn(group *statepb.Group, topic uint64, clientID string) (cursors []*queue.Cursor) {
	add := func(id uint64) {
		if cursor := v.Queues.Cursor(id, topic); cursor != nil {
			cursors = append(cursors, cursor)
		}
	}
	if clientID == "" {
		add(group.Id)
		for _, client := range v.Clients.Of(group.Id) {
			add(client.Id)
		}
	} else if client := v.Clients.Get(group.Id, clientID); client != nil {
		add(client.Id)
	}
	return cursors
}

// TargetCursors is CursorsIn for an operator's skip, reset or forget. It refuses a client
// id for an ordinary group, and a broadcast group that has no cursor to act on.
func (v *View) TargetCursors(group *statepb.Group, topic *statepb.Topic, clientID string) ([]*queue.Cursor, error) {
	switch cursors, broadcast := v.CursorsIn(group, topic.Id, clientID), group.Config.GetBroadcast(); {
	case !broadcast && clientID != "":
		return nil, refusal.NotBroadcast(group.Name)
	case !broadcast || len(cursors) > 0:
		return cursors, nil
	case clientID != "":
		return nil, refusal.ClientDoesNotRead(group.Name, clientID, topic.Name)
	}
	return nil, refusal.NoClientReads(group.Name, topic.Name)
}

// CursorsByTopic has each topic that a group is tied to, with the group's cursor there or
// those of its clients.
func (v *View) CursorsByTopic(group *statepb.Group) map[uint64][]*queue.Cursor {
	byTopic := make(map[uint64][]*queue.Cursor)
	add := func(id uint64) {
		for cursor := range v.Queues.CursorsOf(id) {
			byTopic[cursor.Topic] = append(byTopic[cursor.Topic], cursor)
		}
	}
	for topic := range v.Queues.TiesOf(group.Id) {
		byTopic[topic] = nil
	}
	add(group.Id)
	for _, client := range v.Clients.Of(group.Id) {
		add(client.Id)
	}
	return byTopic
}

// CursorsByGroup is CursorsByTopic for the groups that are tied to a topic.
func (v *View) CursorsByGroup(index *queue.Index) map[*statepb.Group][]*queue.Cursor {
	byGroup := make(map[*statepb.Group][]*queue.Cursor)
	for id := range index.Ties() {
		byGroup[v.Catalog.GroupsByID[id]] = nil
	}
	for cursor := range index.Cursors() {
		group := v.GroupOf(cursor.Group)
		byGroup[group] = append(byGroup[group], cursor)
	}
	return byGroup
}

// CheckRoomForCursors refuses some more cursors or ties if that would pass the cluster's limit.
func (v *View) CheckRoomForCursors(added int) error {
	if count := v.Queues.CursorCount(); added > 0 && count+added > limits.Cursors {
		return refusal.TooManyCursors(count)
	}
	return nil
}

// Backlog is a group's backlog in a topic: the largest among its cursors.
func Backlog(cursors []*queue.Cursor) (backlog uint64) {
	for _, cursor := range cursors {
		backlog = max(backlog, cursor.Backlog())
	}
	return backlog
}

// FurthestBack is the cursor with the oldest unfinished message. The list must not be empty.
func FurthestBack(cursors []*queue.Cursor) *queue.Cursor {
	return slices.MinFunc(cursors, func(a, b *queue.Cursor) int { return cmp.Compare(a.Floor(), b.Floor()) })
}
