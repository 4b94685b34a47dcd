package fsm

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/queue"
)

// A group is tied to a topic for as long as it has a cursor there. Retention keeps
// what a tied group has not finished.

func (f *FSM) cursorOrCreate(topic *statepb.Topic, group *statepb.Group) (*queue.Cursor, error) {
	if f.queues.Cursor(group.Id, topic.Id) == nil {
		if err := f.checkRoomForCursors(1); err != nil {
			return nil, err
		}
	}
	return f.tie(topic, group), nil
}

func (f *FSM) tie(topic *statepb.Topic, group *statepb.Group) *queue.Cursor {
	if cursor := f.queues.Cursor(group.Id, topic.Id); cursor != nil {
		return cursor
	}
	return f.queues.CreateCursor(group.Id, topic.Id, group.Config.GetLiteParent() == topic.Name)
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
		if f.queues.Cursor(group.GetId(), topic.Id) == nil {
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
	cursor := f.queues.Cursor(group.Id, topic.Id)
	if cursor == nil {
		return fault.New(apipb.Code_NOT_FOUND, "group %q does not read topic %q; see `ferry group describe %s`", group.Name, topic.Name, group.Name)
	}
	if cursor.Lite() {
		f.configureGroup(group, &apipb.GroupConfig{LiteParent: new(string)})
	}
	f.queues.ForgetCursor(cursor, group.Config.GetStartLatest())
	f.changed(0, 0)
	return nil
}
