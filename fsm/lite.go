package fsm

import (
	"cmp"
	"sort"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/lite"
)

// Replicas must agree on these.
const (
	// seekMessages bounds how far one command moves a group in lite topics.
	seekMessages = 8192
	// deleteMessages bounds what one command deletes of a lite topic.
	deleteMessages = 8192
)

// liteHandler serves lite topics, and the subscriptions to them.
type liteHandler struct {
	state    *state.State
	messages *messageWriter
	catalog  *catalogHandler
}

// sync changes one client's subscriptions.
func (h *liteHandler) sync(command *apipb.SyncLiteRequest, result *statepb.Result) error {
	s := h.state
	cursor, group, err := h.bind(command.Topic, command.Group)
	if err != nil {
		return err
	}
	client, clock := lite.Client{Group: group.Id, ID: command.ClientId}, s.Root.Clock
	var evictions []lite.Eviction
	switch command.Action {
	case apipb.LiteAction_LITE_ACTION_ADD:
		admitted, err := s.Subscriptions.Admit(client, state.LiteRules(group), command.LiteTopics)
		if err != nil {
			return err
		}
		arrived, err := h.seek(cursor, command.LiteTopics, command.Start)
		if err != nil {
			return err
		}
		// The client subscribes only once the group is at its start.
		if result.Unfinished = !arrived; arrived {
			evictions = s.Subscriptions.Subscribe(admitted, clock)
		}
	case apipb.LiteAction_LITE_ACTION_REPLACE:
		evictions, err = s.Subscriptions.Replace(client, state.LiteRules(group), command.LiteTopics, clock)
	case apipb.LiteAction_LITE_ACTION_REMOVE:
		s.Subscriptions.Unsubscribe(client, command.LiteTopics, clock)
	case apipb.LiteAction_LITE_ACTION_REMOVE_ALL:
		s.Subscriptions.RemoveClient(client, clock)
	}
	result.Evictions = state.EncodeEvictions(evictions)
	s.Changes.Add(Change{Topic: cursor.Topic, Group: cursor.Group, Client: client.ID})
	return err
}

// bind makes a group a lite group of a topic, unless it is already a lite group of another.
func (h *liteHandler) bind(topicName, groupName string) (*queue.Cursor, *statepb.Group, error) {
	topic, group, err := h.catalog.pairOrCreate(topicName, groupName)
	if err != nil {
		return nil, nil, err
	}
	if err := checkLiteParent(topic.Name, topic.Config, group.Name, group.Config); err != nil {
		return nil, nil, err
	}
	if group.Config.GetLiteParent() == "" {
		// As a lite group it would pass over the plain messages for good.
		if queues := h.state.Queues; queues.Cursor(group.Id, topic.Id) != nil && queues.Index(topic.Id).HasHadPlain() {
			return nil, nil, refusal.GroupReadsPlainMessages(group.Name, topic.Name)
		}
		change := &apipb.GroupConfig{LiteParent: &topic.Name}
		if err := h.state.CheckRosterAllows(group, change); err != nil {
			return nil, nil, err
		}
		if h.state.IsShard() {
			return nil, nil, refusal.GroupNotBound(group.Name, topic.Name)
		}
		h.catalog.configureGroup(group, change)
	}
	cursor, err := h.catalog.cursorOrCreate(topic, group)
	return cursor, group, err
}

// checkLiteParent refuses a lite group of a topic that their configs rule out. Either may be nil.
func checkLiteParent(topic string, topicConfig *apipb.TopicConfig, group string, groupConfig *apipb.GroupConfig) error {
	switch kind, parent := topicConfig.GetType(), groupConfig.GetLiteParent(); {
	case groupConfig.GetBroadcast():
		return refusal.BroadcastAndLite(group)
	case kind != apipb.TopicType_TOPIC_TYPE_LITE && kind != apipb.TopicType_TOPIC_TYPE_MIXED:
		return refusal.NotALiteParent(topic, kind)
	case parent != "" && parent != topic:
		return refusal.GroupHasAnotherParent(group, parent, topic)
	}
	return nil
}

// fill offers a poll the heads of its client's subscriptions, oldest first.
func (h *liteHandler) fill(batch *queue.Batch, cursor *queue.Cursor, poll *statepb.Lease) error {
	s := h.state
	for box := s.Mailbox(cursor, poll); box != nil && !batch.Full(); {
		head, found, err := s.NextLiteHead(box, cursor, poll.Filter, s.Root.Clock)
		if !found {
			return err
		}
		end, err := h.extend(batch.Offer(head.Offset, head.Entry), cursor, head)
		if err != nil {
			return err
		}
		progress := lite.Progress{Offset: head.LiteOffset}
		if end = max(end, head.Progress.RunEnd); end > head.LiteOffset+1 {
			progress.RunEnd = end
		}
		if progress != head.Progress {
			s.LiteTopics.SetProgress(cursor.Group, head.Topic.Name, progress)
		}
	}
	return nil
}

// extend offers a run the messages that follow a lite topic's head, and returns where it stopped.
func (h *liteHandler) extend(run *queue.Run, cursor *queue.Cursor, head state.LiteHead) (end uint64, _ error) {
	for end = head.LiteOffset + 1; end < head.Topic.Next && run.Open(); end++ {
		switch offset, entry, held, err := h.state.LiteMessage(head.Topic, end); {
		case err != nil:
			return 0, err
		case held && !cursor.Finished(offset) && entry.IsFor(cursor.Group):
			run.Offer(offset, entry)
		default:
			run.Pass()
		}
	}
	return end, nil
}

// reopenRun makes new again what runs have taken or finished behind a lite topic's head, from an
// offset on. It returns how many messages it looked at.
func (h *liteHandler) reopenRun(cursor *queue.Cursor, head state.LiteHead, from uint64) (looked int, _ error) {
	for at := max(from, head.LiteOffset+1); at < min(head.Progress.RunEnd, head.Topic.Next); at, looked = at+1, looked+1 {
		if offset, entry, held, err := h.state.LiteMessage(head.Topic, at); err != nil {
			return 0, err
		} else if held && entry.IsFor(cursor.Group) {
			cursor.Reopen(offset, entry)
		}
	}
	return looked, nil
}

// seek moves a group towards a start in some lite topics, and reports whether it got there.
func (h *liteHandler) seek(cursor *queue.Cursor, names []string, start *apipb.LiteStart) (arrived bool, _ error) {
	if start.GetPlace() == nil {
		return true, nil
	}
	s, room := h.state, seekMessages
	for _, name := range names {
		head, err := s.LiteHead(cursor, name)
		if err != nil {
			return false, err
		}
		topic, at := head.Topic, head.LiteOffset
		target, err := h.offsetOf(topic, start)
		if err != nil {
			return false, err
		} else if at == target && head.Progress.RunEnd == 0 {
			continue
		} else if room <= 0 && head.Progress.RunEnd != 0 {
			return false, nil
		}
		looked, err := h.reopenRun(cursor, head, target)
		if err != nil {
			return false, err
		}
		room -= looked
		// Seeking back also reopens the head, whose lease is no longer next in order.
		if target < at && head.Exists() && room > 0 {
			cursor.Reopen(head.Offset, head.Entry)
		}
		// Other groups' redriven copies take no room. A repeat starts from the head again, and
		// would never get past a long run of them.
		for ; at > target && room > 0; at-- {
			if offset, entry, held, err := s.LiteMessage(topic, at-1); err != nil {
				return false, err
			} else if held && entry.IsFor(cursor.Group) {
				cursor.Reopen(offset, entry)
				room--
			}
		}
		for ; at < target && room > 0; at++ {
			offset, entry, _, err := s.LiteMessage(topic, at)
			if err != nil {
				return false, err
			}
			cursor.PassOver(offset, entry, s.Root.Clock)
			room--
		}
		if s.LiteTopics.SetProgress(cursor.Group, name, lite.Progress{Offset: at}); at != target {
			return false, nil
		}
	}
	return true, nil
}

// offsetOf resolves a start to an offset in a lite topic.
func (h *liteHandler) offsetOf(topic *lite.Topic, start *apipb.LiteStart) (_ uint64, err error) {
	held := topic.Next - topic.First
	switch place := start.Place.(type) {
	case *apipb.LiteStart_Offset:
		return min(max(place.Offset, topic.First), topic.Next), nil
	case *apipb.LiteStart_Tail:
		return topic.Next - min(place.Tail, held), nil
	}
	index := h.state.Queues.Index(topic.Parent)
	before := sort.Search(int(held), func(i int) bool {
		// A message that retention has deleted is no newer than the next in its parent.
		offset := index.SkipSwept(h.state.LiteTopics.At(topic, topic.First+uint64(i)))
		if offset >= index.Next() {
			return false
		}
		entry, getErr := index.Get(offset)
		err = cmp.Or(err, getErr)
		return entry.Visible >= start.GetTimeMs()
	})
	return topic.First + uint64(before), err
}

func (h *liteHandler) deleteTopic(command *apipb.LiteTopicName, result *statepb.Result) error {
	parent, err := h.state.Catalog.Topic(command.Topic)
	if err != nil {
		return err
	}
	topic, exists := h.state.LiteTopics.Get(parent.Id, command.Name)
	if !exists {
		return refusal.LiteTopicNotFound(parent.Name, command.Name)
	}
	result.Count, err = h.drop(topic, deleteMessages, func(uint64) {})
	result.Unfinished = topic.First < topic.Next
	return err
}

// drop deletes up to limit of a lite topic's messages, and the lite topic too if that was all.
// For each message it calls unread with each group that had not finished it, or with 0 if the
// message was waiting for a first group.
func (h *liteHandler) drop(topic *lite.Topic, limit uint32, unread func(group uint64)) (deleted uint32, _ error) {
	s := h.state
	index, count := s.Queues.Index(topic.Parent), min(topic.Next-topic.First, uint64(limit))
	for i := range count {
		offset, entry, held, err := s.LiteMessage(topic, topic.First+i)
		if err != nil {
			return 0, err
		} else if !held {
			continue
		}
		if !index.HasGroups() && offset >= index.FinishedByAll() {
			unread(0)
		}
		for cursor := range index.Cursors() {
			if !cursor.Finished(offset) {
				unread(cursor.Group)
			}
		}
		h.messages.remove(topic.Parent, offset, entry)
	}
	if s.LiteTopics.Trim(topic, count); topic.First == topic.Next {
		s.LiteTopics.Delete(topic)
		s.Activity.Topic(topic.Parent)
		for cursor := range index.Cursors() {
			if cursor.Lite() {
				s.LiteTopics.ForgetProgress(cursor.Group, topic.Name)
			}
		}
	}
	return uint32(count), nil
}

// trim drops the lite topic's row for a message that retention is about to delete. Behind an
// unfinished message the row stays, until that message has gone too.
func (h *liteHandler) trim(parent, offset uint64, entry queue.Entry) error {
	s := h.state
	stored, err := record.ReadLive(s.Log(), entry.Position)
	if err != nil {
		return err
	}
	topic, _ := s.LiteTopics.Get(parent, stored.LiteTopic)
	if stored.LiteOffset != topic.First {
		return nil
	}
	index, count := s.Queues.Index(parent), uint64(1)
	for index.Swept(offset) && topic.First+count < topic.Next && s.KV.Err() == nil && !index.Holds(s.LiteTopics.At(topic, topic.First+count)) {
		count++
	}
	s.LiteTopics.Trim(topic, count)
	return nil
}
