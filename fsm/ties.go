package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A group is tied to a topic for as long as it has a cursor there. Retention keeps
// what a tied group has not finished. A broadcast group's tie is no cursor, and keeps
// nothing: its clients have the cursors.

func (f *FSM) cursorOrCreate(topic *statepb.Topic, group *statepb.Group) (*queue.Cursor, error) {
	if f.queues.Cursor(group.Id, topic.Id) == nil {
		if err := f.checkRoomForCursors(1); err != nil {
			return nil, err
		}
	}
	f.tie(topic, group)
	return f.queues.Cursor(group.Id, topic.Id), nil
}

func (f *FSM) tie(topic *statepb.Topic, group *statepb.Group) {
	switch {
	case f.queues.Tied(group.Id, topic.Id):
	case group.Config.GetBroadcast():
		f.queues.Tie(group.Id, topic.Id)
	default:
		f.queues.CreateCursor(group.Id, topic.Id, group.Config.GetLiteParent() == topic.Name)
	}
}

// cursorsByTopic has each topic that a group is tied to, with the group's cursor there
// or those of its clients.
func (f *FSM) cursorsByTopic(group *statepb.Group) map[uint64][]*queue.Cursor {
	byTopic := make(map[uint64][]*queue.Cursor)
	add := func(id uint64) {
		for cursor := range f.queues.CursorsOf(id) {
			byTopic[cursor.Topic] = append(byTopic[cursor.Topic], cursor)
		}
	}
	for topic := range f.queues.TiesOf(group.Id) {
		byTopic[topic] = nil
	}
	add(group.Id)
	for _, client := range f.audience.of(group.Id) {
		add(client.Id)
	}
	return byTopic
}

// cursorsByGroup is cursorsByTopic for the groups that are tied to a topic.
func (f *FSM) cursorsByGroup(index *queue.Index) map[*statepb.Group][]*queue.Cursor {
	byGroup := make(map[*statepb.Group][]*queue.Cursor)
	for id := range index.Ties() {
		byGroup[f.catalog.groupsByID[id]] = nil
	}
	for cursor := range index.Cursors() {
		group := f.groupOf(cursor.Group)
		byGroup[group] = append(byGroup[group], cursor)
	}
	return byGroup
}

// backlogOf is a group's backlog in a topic: that of the cursor which has the most.
func backlogOf(cursors []*queue.Cursor) (backlog uint64) {
	for _, cursor := range cursors {
		backlog = max(backlog, cursor.Backlog())
	}
	return backlog
}

// furthestBack is the cursor with the oldest unfinished message. There must be one.
func furthestBack(cursors []*queue.Cursor) *queue.Cursor {
	return slices.MinFunc(cursors, func(a, b *queue.Cursor) int { return cmp.Compare(a.Floor(), b.Floor()) })
}

func (f *FSM) checkRoomForCursors(added int) error {
	if added == 0 || f.queues.CursorCount()+added <= limits.Cursors {
		return nil
	}
	return fault.New(apipb.Code_LIMIT_REACHED,
		"groups already read %d pairs of a group and a topic, and the limit is %d; delete groups or topics that are not in use, or use `ferry group forget`",
		f.queues.CursorCount(), limits.Cursors)
}

// topicsToTie returns the topics that a request names and its group is not tied to
// yet, if there is room for that.
func (f *FSM) topicsToTie(request *apipb.GroupRequest) (topics []*statepb.Topic, err error) {
	group, _ := f.catalog.groups.Get(request.Name)
	for _, name := range request.Topics {
		topic, err := f.topicOrCreate(name)
		if err != nil {
			return nil, err
		}
		if !f.queues.Tied(group.GetId(), topic.Id) {
			topics = append(topics, topic)
		}
	}
	return topics, f.checkRoomForCursors(len(topics))
}

// tieToParent ties a lite group to its parent, once both exist. That is one cursor
// a group, so it needs no room.
func (f *FSM) tieToParent(group *statepb.Group) {
	if parent, exists := f.catalog.topics.Get(group.Config.GetLiteParent()); exists && f.root.FeatureLevel >= 3 {
		f.tie(parent, group)
	}
}

func (f *FSM) forget(command *apipb.ForgetRequest) error {
	topic, group, err := f.catalog.pair(command.Topic, command.Group)
	if err != nil {
		return err
	}
	if command.ClientId != "" {
		return f.forgetForClient(topic, group, command.ClientId)
	}
	if !f.queues.Tied(group.Id, topic.Id) {
		return fault.New(apipb.Code_NOT_FOUND, "group %q does not read topic %q; see `ferry group describe %s`", group.Name, topic.Name, group.Name)
	}
	for _, cursor := range f.cursorsIn(group, topic.Id, "") {
		if cursor.Lite() {
			f.configureGroup(group, &apipb.GroupConfig{LiteParent: new(string)})
		}
		f.queues.ForgetCursor(cursor)
	}
	if group.Config.GetBroadcast() {
		f.queues.Untie(group.Id, topic.Id)
	}
	if group.Config.GetStartLatest() {
		f.queues.SkipExisting(group.Id, topic.Id)
	}
	f.changed(0, 0)
	return nil
}
