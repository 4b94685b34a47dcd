package fsm

import (
	"sort"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// A lite group is handed only the head of a lite topic: the first message that it
// has not finished. That keeps the order, and needs no state for a lite topic
// that the group has never read.

// head is a group's place in a lite topic. At its end only liteOffset is set.
type head struct {
	topic      *lite.Topic
	progress   uint64
	liteOffset uint64
	// offset is in the parent.
	offset uint64
	entry  queue.Entry
}

func (h head) exists() bool { return h.liteOffset < h.topic.Next }

// liteMessage says of a message that retention has taken that it is not held.
func (f *FSM) liteMessage(topic *lite.Topic, liteOffset uint64) (offset uint64, entry queue.Entry, held bool) {
	offset = f.liteTopics.At(topic, liteOffset)
	if held = f.queues.Index(topic.Parent).Holds(offset); held {
		entry = f.entryAt(topic.Parent, offset)
	}
	return offset, entry, held
}

func (f *FSM) liteHead(cursor *queue.Cursor, name string) head {
	topic, exists := f.liteTopics.Get(cursor.Topic, name)
	h := head{topic: topic}
	if !exists {
		return h
	}
	progress, moved := f.liteTopics.Progress(cursor.Group, name)
	h.progress = progress
	// Going back in one lite topic lowers the floor, and reopens nothing in the others.
	floor := cursor.Floor()
	if !moved {
		floor = max(floor, cursor.Start())
	}
	from := max(h.progress, topic.First)
	for h.liteOffset = from; h.exists() && f.keyed.Err() == nil; h.liteOffset++ {
		h.offset = f.liteTopics.At(topic, h.liteOffset)
		if !cursor.Finished(h.offset) {
			if h.entry = f.entryAt(cursor.Topic, h.offset); h.entry.IsFor(cursor.Group) {
				break
			}
		} else if h.liteOffset > from && h.offset < floor {
			// The group started past these, and they may be many.
			h.liteOffset += uint64(sort.Search(int(topic.Next-h.liteOffset-1), func(i int) bool {
				return f.liteTopics.At(topic, h.liteOffset+1+uint64(i)) >= floor
			}))
		}
	}
	return h
}

// nextHead returns the oldest head that is free among a client's subscriptions.
func (f *FSM) nextHead(box *lite.Mailbox, cursor *queue.Cursor, polled *statepb.Filter, clock int64) (h head, found bool) {
	found = box.Next(clock, filter.Key(polled), func(name string) lite.Head {
		if h = f.liteHead(cursor, name); !h.exists() || f.keyed.Err() != nil {
			return lite.Head{}
		}
		return lite.Head{Exists: true, Offset: h.offset, FreeAt: cursor.FreeAt(h.offset, polled)}
	})
	return h, found
}

func (f *FSM) leaseLite(cursor *queue.Cursor, poll *statepb.Lease, batch *queue.Batch) {
	box := f.lites.Mailbox(lite.Client{Group: cursor.Group, ID: poll.Holder}, cursor.Topic)
	for box != nil && !batch.Full() {
		h, found := f.nextHead(box, cursor, poll.Filter, f.root.Clock)
		if !found {
			return
		}
		if h.progress != h.liteOffset {
			f.liteTopics.SetProgress(cursor.Group, h.topic.Name, h.liteOffset)
		}
		batch.Offer(h.offset, h.entry)
	}
}

// liteProspect says whether a client has a message to take, or else before when not.
func (f *FSM) liteProspect(cursor *queue.Cursor, poll *statepb.Lease, clock int64) (free bool, next int64) {
	box := f.lites.Mailbox(lite.Client{Group: cursor.Group, ID: poll.Holder}, cursor.Topic)
	if box == nil {
		return false, queue.Never
	}
	_, free = f.nextHead(box, cursor, poll.Filter, clock)
	return free, box.FreeAt()
}

func (f *FSM) liteChanged(cursor *queue.Cursor, hash uint64) {
	f.lites.Changed(cursor.Topic, cursor.Group, hash, f.wakeMailbox)
}

func (f *FSM) wakeMailbox(box *lite.Mailbox) {
	f.changes[Change{Topic: box.Parent, Group: box.Client.Group, Client: box.Client.ID}] = struct{}{}
}
