package state

import (
	"cmp"
	"sort"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/lite"
)

// A lite group is handed only the head of a lite topic: the first message that it has not
// finished, and any run that this starts. That keeps the order, and needs no state for a lite
// topic that the group has never read.

// LiteHead is a group's place in a lite topic.
type LiteHead struct {
	Topic *lite.Topic
	// Progress is what is stored for the group, and may trail LiteOffset.
	Progress   lite.Progress
	LiteOffset uint64
	// Offset is in the parent. It and Entry are valid only if the head exists.
	Offset uint64
	Entry  queue.Entry
}

// Exists is false once the group has finished the whole lite topic.
func (h LiteHead) Exists() bool { return h.LiteOffset < h.Topic.Next }

// LiteRules returns a group's settings for lite subscriptions.
func LiteRules(group *statepb.Group) lite.Rules {
	return lite.Rules{Exclusive: group.Config.GetExclusive(), Quota: int(group.Config.GetLiteQuota())}
}

// EncodeEvictions returns evictions as the API has them.
func EncodeEvictions(evictions []lite.Eviction) (encoded []*apipb.Eviction) {
	for _, eviction := range evictions {
		encoded = append(encoded, &apipb.Eviction{ClientId: eviction.ClientID, LiteTopic: eviction.Name})
	}
	return encoded
}

// CheckPollKind refuses an ordinary consumer of a lite group, which would wait for ever.
func (v *View) CheckPollKind(cursor *queue.Cursor, poll *statepb.Lease) error {
	if !cursor.Lite() || poll.Lite == nil || *poll.Lite || v.Subscriptions.Knows(lite.Client{Group: cursor.Group, ID: poll.Holder}) {
		return nil
	}
	return refusal.GroupIsLite(poll.Group, poll.Topic)
}

// LiteMessage looks up a message of a lite topic. It is not held if retention has deleted it.
func (v *View) LiteMessage(topic *lite.Topic, liteOffset uint64) (offset uint64, entry queue.Entry, held bool, err error) {
	offset, index := v.LiteTopics.At(topic, liteOffset), v.Queues.Index(topic.Parent)
	if held = index.Holds(offset); held {
		entry, err = index.Get(offset)
	}
	return offset, entry, held, cmp.Or(v.kv.Err(), err)
}

// LiteHead finds a group's place in a lite topic.
func (v *View) LiteHead(cursor *queue.Cursor, name string) (head LiteHead, err error) {
	topic, exists := v.LiteTopics.Get(cursor.Topic, name)
	if head.Topic = topic; !exists {
		return head, v.kv.Err()
	}
	progress, moved := v.LiteTopics.Progress(cursor.Group, name)
	if !cursor.Lite() { // Any progress is in the group's lite parent, which may have a lite topic of this name too.
		progress, moved = lite.Progress{}, false
	}
	head.Progress = progress
	// Seeking back in one lite topic lowers the cursor's floor, and must reopen nothing in the others.
	floor := cursor.Floor()
	if !moved {
		floor = max(floor, cursor.Start())
	}
	from := max(progress.Offset, topic.First)
	for head.LiteOffset = from; head.Exists() && v.kv.Err() == nil; head.LiteOffset++ {
		head.Offset = v.LiteTopics.At(topic, head.LiteOffset)
		if !cursor.Finished(head.Offset) {
			if head.Entry, err = v.Queues.Index(cursor.Topic).Get(head.Offset); err != nil || head.Entry.IsFor(cursor.Group) {
				break
			}
		} else if head.LiteOffset > from && head.Offset < floor {
			// The group started past these, and they may be many.
			head.LiteOffset += uint64(sort.Search(int(topic.Next-head.LiteOffset-1), func(i int) bool {
				return v.LiteTopics.At(topic, head.LiteOffset+1+uint64(i)) >= floor
			}))
		}
	}
	return head, cmp.Or(v.kv.Err(), err)
}

// Mailbox returns the mailbox of a poll's lite client, or nil if it has no subscription.
func (s *State) Mailbox(cursor *queue.Cursor, poll *statepb.Lease) *lite.Mailbox {
	return s.Subscriptions.Mailbox(lite.Client{Group: cursor.Group, ID: poll.Holder}, cursor.Topic)
}

// NextLiteHead returns the oldest head among a client's subscriptions that a poll could
// lease. It updates the mailbox's hints, which are wrong after an error.
func (s *State) NextLiteHead(box *lite.Mailbox, cursor *queue.Cursor, polled *statepb.Filter, clock int64) (head LiteHead, found bool, err error) {
	found = box.Next(clock, filter.Key(polled), func(name string) lite.Head {
		if err == nil {
			head, err = s.LiteHead(cursor, name)
		}
		if err != nil || !head.Exists() {
			return lite.Head{}
		}
		return lite.Head{Exists: true, Offset: head.Offset, FreeAt: cursor.FreeAt(head.Offset, polled)}
	})
	return head, found, err
}
