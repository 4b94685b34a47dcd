package fsm

import (
	"sort"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// seekMessages bounds how far one command moves a group in lite topics. Replicas
// must agree on it.
const seekMessages = 8192

func rulesOf(group *statepb.Group) lite.Rules {
	return lite.Rules{Exclusive: group.Config.GetExclusive(), Quota: int(group.Config.GetLiteQuota())}
}

func (f *FSM) syncLite(command *apipb.SyncLiteRequest, result *statepb.Result) error {
	cursor, group, err := f.bind(command.Topic, command.Group)
	if err != nil {
		return err
	}
	client, clock := lite.Client{Group: group.Id, ID: command.ClientId}, f.root.Clock
	var evictions []lite.Eviction
	switch command.Action {
	case apipb.LiteAction_LITE_ACTION_ADD:
		admitted, err := f.lites.Admit(client, rulesOf(group), command.LiteTopics)
		if err != nil {
			return err
		}
		// The client subscribes only once the group is in place.
		if result.Unfinished = !f.seekAll(cursor, command.LiteTopics, command.Start); !result.Unfinished {
			evictions = f.lites.Subscribe(admitted, clock)
		}
	case apipb.LiteAction_LITE_ACTION_REPLACE:
		evictions, err = f.lites.Replace(client, rulesOf(group), command.LiteTopics, clock)
	case apipb.LiteAction_LITE_ACTION_REMOVE:
		f.lites.Unsubscribe(client, command.LiteTopics, clock)
	case apipb.LiteAction_LITE_ACTION_REMOVE_ALL:
		f.lites.RemoveClient(client, clock)
	}
	result.Evictions = encodeEvictions(evictions)
	f.changes[Change{Topic: cursor.Topic, Group: cursor.Group, Client: client.ID}] = struct{}{}
	return err
}

func encodeEvictions(evictions []lite.Eviction) (encoded []*apipb.Eviction) {
	for _, eviction := range evictions {
		encoded = append(encoded, &apipb.Eviction{ClientId: eviction.ClientID, LiteTopic: eviction.Name})
	}
	return encoded
}

// bind makes a group a lite group of a topic, unless it is one of another.
func (f *FSM) bind(topicName, groupName string) (*queue.Cursor, *statepb.Group, error) {
	topic, group, err := f.pairOrCreate(topicName, groupName)
	if err != nil {
		return nil, nil, err
	}
	if group.Config.GetBroadcast() {
		return nil, nil, errNoLite(group.Name)
	}
	if kind := topic.Config.GetType(); kind != apipb.TopicType_TOPIC_TYPE_LITE && kind != apipb.TopicType_TOPIC_TYPE_MIXED {
		return nil, nil, fault.New(apipb.Code_TYPE_CONFLICT, "topic %q is of type %s, and only a lite or mixed topic has lite topics", topic.Name, typeName(kind))
	}
	switch parent := group.Config.GetLiteParent(); parent {
	case topic.Name:
	case "":
		// Binding would have the group pass those over for good.
		if f.queues.Cursor(group.Id, topic.Id) != nil && f.queues.Index(topic.Id).HasHadPlain() {
			return nil, nil, fault.New(apipb.Code_FAILED_PRECONDITION,
				"group %q reads the messages of %q that are in no lite topic; use another group, or give those up with `ferry group update %s --lite-parent %s`",
				group.Name, topic.Name, group.Name, topic.Name)
		}
		f.configureGroup(group, &apipb.GroupConfig{LiteParent: &topic.Name})
	default:
		return nil, nil, fault.New(apipb.Code_FAILED_PRECONDITION,
			"group %q reads the lite topics of %q, not of %q; use another group", group.Name, parent, topic.Name)
	}
	cursor, err := f.cursorOrCreate(topic, group)
	return cursor, group, err
}

// rebind follows a change of a group's lite parent.
func (f *FSM) rebind(group *statepb.Group) {
	f.liteTopics.ClearProgress(group.Id)
	for cursor := range f.queues.CursorsOf(group.Id) {
		if isParent := f.catalog.topicsByID[cursor.Topic].Name == group.Config.GetLiteParent(); isParent != cursor.Lite() {
			cursor.SetLite(isParent)
		}
	}
}

func (f *FSM) dropLiteState(group *statepb.Group) {
	if group.Config.GetLiteParent() != "" {
		f.lites.DeleteGroup(group.Id)
		f.liteTopics.ClearProgress(group.Id)
	}
}

// UnchangedSync returns the evictions that a sync would, if it would change
// nothing at a cluster time, so that it need not be proposed. An explicit
// subscribe or unsubscribe always counts as a change.
func (f *FSM) UnchangedSync(request *apipb.SyncLiteRequest, now int64) (evictions []*apipb.Eviction, unchanged bool, err error) {
	unchanged, err = query(f, func() (bool, error) {
		topic, group, _ := f.catalog.pair(request.Topic, request.Group)
		if cursor := f.queues.Cursor(group.GetId(), topic.GetId()); cursor == nil || !cursor.Lite() {
			return false, nil
		}
		if request.Action != apipb.LiteAction_LITE_ACTION_REPLACE {
			return request.Action == apipb.LiteAction_LITE_ACTION_ADD && len(request.LiteTopics) == 0, nil
		}
		refused, unchanged := f.lites.Unchanged(lite.Client{Group: group.Id, ID: request.ClientId}, rulesOf(group), request.LiteTopics, f.clockAt(now))
		evictions = encodeEvictions(refused)
		return unchanged, nil
	})
	return evictions, unchanged, err
}

// seekAll moves a group towards a place in some lite topics, and reports whether
// it got there.
func (f *FSM) seekAll(cursor *queue.Cursor, names []string, start *apipb.LiteStart) bool {
	if start.GetPlace() == nil {
		return true
	}
	room := seekMessages
	for _, name := range names {
		head := f.liteHead(cursor, name)
		topic, at, target := head.topic, head.liteOffset, f.place(head.topic, start)
		if at == target {
			continue
		}
		// Going back also takes in the head, whose lease is no longer next in order.
		if target < at && head.exists() && room > 0 {
			cursor.Reopen(head.offset, head.entry)
		}
		// Other groups' redriven copies take no room: a repeat starts from the head
		// again, and would never get past a long run of them.
		for ; at > target && room > 0; at-- {
			if offset, entry, held := f.liteMessage(topic, at-1); held && entry.IsFor(cursor.Group) {
				cursor.Reopen(offset, entry)
				room--
			}
		}
		for ; at < target && room > 0; at++ {
			offset, entry, _ := f.liteMessage(topic, at)
			cursor.PassOver(offset, entry, f.root.Clock)
			room--
		}
		if f.liteTopics.SetProgress(cursor.Group, name, at); at != target {
			return false
		}
	}
	return true
}

func (f *FSM) place(topic *lite.Topic, start *apipb.LiteStart) uint64 {
	held := topic.Next - topic.First
	switch place := start.Place.(type) {
	case *apipb.LiteStart_Offset:
		return min(max(place.Offset, topic.First), topic.Next)
	case *apipb.LiteStart_Tail:
		return topic.Next - min(place.Tail, held)
	default:
		return topic.First + uint64(sort.Search(int(held), func(i int) bool {
			// One that retention has taken is as old as the next in its parent, or older.
			index := f.queues.Index(topic.Parent)
			offset := index.SkipSwept(f.liteTopics.At(topic, topic.First+uint64(i)))
			return offset < index.Next() && f.entryAt(topic.Parent, offset).Visible >= start.GetTimeMs()
		}))
	}
}
