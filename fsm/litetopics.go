package fsm

import (
	"cmp"
	"math"
	"slices"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// deleteMessages bounds what one command takes of a lite topic. Replicas must
// agree on it.
const deleteMessages = 8192

func (f *FSM) checkRoomForLiteTopics(parent *statepb.Topic, messages []*statepb.Produced) error {
	count := f.liteTopics.Count(parent.Id)
	if count+uint64(len(messages)) <= limits.LiteTopics {
		return nil
	}
	added := make(map[string]bool)
	for _, message := range messages {
		if _, exists := f.liteTopics.Get(parent.Id, message.LiteTopic); !exists && message.LiteTopic != "" {
			added[message.LiteTopic] = true
		}
	}
	if len(added) == 0 || count+uint64(len(added)) <= limits.LiteTopics {
		return nil
	}
	return fault.New(apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED,
		"topic %q has %d lite topics, and the limit is %d; delete some, shorten its --lite-idle or use another parent", parent.Name, count, limits.LiteTopics)
}

// trimLiteTopic follows retention, which is about to take a message. Behind an
// unfinished one, a message's row stays until that has gone too.
func (f *FSM) trimLiteTopic(parent, offset uint64, entry queue.Entry) {
	record := f.mustRead(entry.Position)
	if record == nil {
		return
	}
	topic, _ := f.liteTopics.Get(parent, record.LiteTopic)
	if record.LiteOffset != topic.First {
		return
	}
	index, count := f.queues.Index(parent), uint64(1)
	for index.Swept(offset) && topic.First+count < topic.Next && f.keyed.Err() == nil && !index.Holds(f.liteTopics.At(topic, topic.First+count)) {
		count++
	}
	f.liteTopics.Trim(topic, count)
}

func (f *FSM) deleteLiteTopic(command *apipb.LiteTopicName, result *statepb.Result) error {
	parent, err := f.catalog.topic(command.Topic)
	if err != nil {
		return err
	}
	topic, exists := f.liteTopics.Get(parent.Id, command.Name)
	if !exists {
		return fault.New(apipb.Code_NOT_FOUND, "topic %q has no lite topic %q; see `ferry lite list %s`", parent.Name, command.Name, parent.Name)
	}
	result.Count = f.dropLiteTopic(topic, deleteMessages, func(uint64) {})
	result.Unfinished = topic.First < topic.Next
	return nil
}

// dropLiteTopic takes up to limit of a lite topic's messages, and then, if that
// was all, the lite topic. It calls unread for each group that had not finished each,
// or with 0 if the message was waiting for a first group.
func (f *FSM) dropLiteTopic(topic *lite.Topic, limit uint32, unread func(group uint64)) (taken uint32) {
	index, count := f.queues.Index(topic.Parent), min(topic.Next-topic.First, uint64(limit))
	for i := range count {
		offset, entry, held := f.liteMessage(topic, topic.First+i)
		if f.keyed.Err() != nil {
			return 0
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
		f.remove(topic.Parent, offset, entry)
	}
	if f.liteTopics.Trim(topic, count); topic.First == topic.Next {
		f.liteTopics.Delete(topic)
		for cursor := range index.Cursors() {
			if cursor.Lite() {
				f.liteTopics.ForgetProgress(cursor.Group, topic.Name)
			}
		}
	}
	return uint32(count)
}

func idleness(parent *statepb.Topic, clock int64) lite.Idleness {
	config := parent.Config
	return lite.Idleness{
		Parent: parent.Id, SentBy: clock - cmp.Or(config.GetLiteIdleMs(), config.GetRetentionMs(), math.MaxInt64),
		// With no idle time of its own, a lite topic lasts while retention keeps its messages.
		Patient: config.GetLiteIdleMs() == 0 && config.GetKeepUnacked(),
	}
}

// expireIdle deletes idle lite topics. It returns its work, in lite topics and
// messages, which room bounds.
func (f *FSM) expireIdle(parent *statepb.Topic, room uint32) (work uint32) {
	if room < 2 {
		return 0
	}
	looked := f.liteTopics.Idle(idleness(parent, f.root.Clock), int(room/2), func(topic *lite.Topic) bool {
		work += f.dropLiteTopic(topic, room/2-work, func(group uint64) { f.countUnread(parent, queue.Unread{Group: group, Count: 1}) })
		return work < room/2
	})
	f.metrics.Expired.Add(float64(work))
	return work + uint32(looked)
}

// LiteTopics describes a page of a parent's lite topics.
func (f *FSM) LiteTopics(request *apipb.LiteTopicsRequest) (*apipb.LiteTopicList, error) {
	return look(f, func() (*apipb.LiteTopicList, error) {
		parent, err := f.catalog.topic(request.Topic)
		if err != nil {
			return nil, err
		}
		groups := slices.SortedFunc(slices.Values(f.catalog.bound[parent.Name]), func(a, b *statepb.Group) int { return cmp.Compare(a.Name, b.Name) })
		limit := max(1, min(pageSize(request.Limit), 4*limits.Batch/max(len(groups), 1)))
		names := f.liteTopics.Names(parent.Id, request.Page, limit+1)
		for _, group := range groups {
			names = append(names, f.lites.Names(group.Id, request.Page, limit+1)...)
		}
		slices.Sort(names)
		list := &apipb.LiteTopicList{}
		if names = slices.Compact(names); len(names) > limit {
			names, list.NextPage = names[:limit], names[limit-1]
		}
		if len(groups) == 0 {
			groups = []*statepb.Group{{}}
		}
		for _, name := range names {
			for _, group := range groups {
				list.LiteTopics = append(list.LiteTopics, f.describeLiteTopic(parent.Id, name, group))
			}
		}
		return list, nil
	})
}

func (f *FSM) describeLiteTopic(parent uint64, name string, group *statepb.Group) *apipb.LiteTopic {
	topic, _ := f.liteTopics.Get(parent, name)
	described := &apipb.LiteTopic{Name: name, Group: group.Name, FirstOffset: topic.First, NextOffset: topic.Next, Backlog: topic.Next - topic.First}
	described.Subscribers, described.Owner = f.lites.Subscribers(group.Id, name)
	if cursor := f.queues.Cursor(group.Id, parent); cursor != nil {
		described.Backlog = topic.Next - f.liteHead(cursor, name).liteOffset
	}
	return described
}
