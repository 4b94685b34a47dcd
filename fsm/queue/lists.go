package queue

import (
	"cmp"
	"sort"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Classic clients see a topic as numbered queues, each with dense offsets. A queue is a list of
// topic offsets. A topic has no lists until such a client uses it, and they then catch up with
// the index in bounded steps.

// listEntries bounds one such step. Replicas must agree on it.
const listEntries = scanEntries

// Listed reports whether every message of the topic is in the list of a queue.
func (x *Index) Listed() bool { return x.state.Lists != nil && x.state.Lists.End == x.Next() }

// Queues is how many queues the topic has lists for.
func (x *Index) Queues() uint32 { return uint32(len(x.state.Lists.GetExtents())) }

// QueuesInUse reports whether a message has been listed, after which the queues cannot become fewer.
func (x *Index) QueuesInUse() bool { return x.state.Lists.GetEnd() > 0 }

// SetQueues starts the lists, or spreads the messages that are not yet listed over another
// number of queues. That may be fewer only while none is in use.
func (x *Index) SetQueues(count uint32) {
	if count == x.Queues() {
		return
	}
	if !x.QueuesInUse() {
		x.state.Lists = &statepb.QueueLists{}
	}
	lists := x.state.Lists
	lists.Spreads = append(lists.Spreads, &statepb.QueueLists_Spread{From: lists.End, Queues: count})
	for len(lists.Extents) < int(count) {
		lists.Extents = append(lists.Extents, &statepb.QueueLists_Extent{})
	}
	x.unflushed = true
}

// ListMore does one step of catching up, after SetQueues.
func (x *Index) ListMore() error {
	lists := x.state.Lists
	x.unflushed = true
	for range listEntries {
		if lists.End = x.SkipSwept(max(lists.End, x.First())); lists.End == x.Next() {
			break
		}
		entry, err := x.Get(lists.End)
		if err != nil {
			return err
		}
		x.list(entry)
	}
	return nil
}

// list adds the first message that is in no list.
func (x *Index) list(entry Entry) {
	lists := x.state.Lists
	x.Queue(x.queueOf(lists.End, entry)).append(lists.End)
	lists.End++
}

// queueOf follows the sender's choice, keeps a message group together, and spreads the rest evenly.
func (x *Index) queueOf(offset uint64, entry Entry) uint32 {
	spreads := x.state.Lists.Spreads
	last := len(spreads) - 1
	for spreads[last].From > offset {
		last--
	}
	count := spreads[last].Queues
	if entry.Queue != 0 {
		return uint32(entry.Queue-1) % count
	}
	return uint32(cmp.Or(entry.Order, offset) % uint64(count))
}

// Place returns the queue and the queue offset of a message that the topic holds and has listed.
func (x *Index) Place(offset uint64, entry Entry) (queue uint32, queueOffset uint64) {
	queue = x.queueOf(offset, entry)
	list := x.Queue(queue)
	if list.End() > list.extent.Stored && list.At(list.End()-1) == offset { // As for a send's receipt.
		return queue, list.End() - 1
	}
	return queue, list.Search(offset)
}

// trimLists drops the chunks of messages that retention has deleted.
func (x *Index) trimLists() {
	for queue := range x.Queues() {
		list := x.Queue(queue)
		for list.extent.Stored+chunkOffsets <= list.End() && list.At(list.extent.Stored+chunkOffsets-1) < x.First() {
			x.shared.kv.Delete(list.chunkAt(list.extent.Stored).key())
			list.extent.Stored += chunkOffsets
		}
	}
}

// List is one queue of a topic. It is valid until the topic changes.
type List struct {
	index  *Index
	id     uint32
	extent *statepb.QueueLists_Extent
}

// Queue returns a queue's list, which is empty if the topic has no such queue.
func (x *Index) Queue(id uint32) List {
	if id >= x.Queues() {
		return List{x, id, &statepb.QueueLists_Extent{}}
	}
	return List{x, id, x.state.Lists.Extents[id]}
}

// First is the queue offset of the oldest message that retention has left.
func (l List) First() uint64 { return l.Search(l.index.First()) }

// End is the queue offset that the next message gets.
func (l List) End() uint64 { return l.extent.End }

// At returns the topic offset at a queue offset from First up to End.
func (l List) At(queueOffset uint64) uint64 {
	if offsets := l.index.shared.chunks.get(l.chunkAt(queueOffset)); queueOffset%chunkOffsets < uint64(len(offsets)) {
		return offsets[queueOffset%chunkOffsets]
	}
	return l.index.Next() // The KV store has failed.
}

// Search returns the queue offset of the first message at or after a topic offset, or End.
func (l List) Search(offset uint64) uint64 {
	from, to := l.extent.Stored, l.End()
	// Most searches end in the last chunk or the first.
	switch last := max(to, 1) - 1 - (max(to, 1)-1)%chunkOffsets; {
	case from == to:
	case l.At(last) <= offset:
		from = last
	case l.At(min(from+chunkOffsets, to)-1) >= offset:
		to = min(from+chunkOffsets, to)
	}
	return from + uint64(sort.Search(int(to-from), func(i int) bool { return l.At(from+uint64(i)) >= offset }))
}

// Next returns the first message that the topic still holds from a queue offset on, or End as
// its queue offset.
func (l List) Next(from uint64) (queueOffset, offset uint64) {
	for queueOffset = from; queueOffset < l.End() && l.index.shared.kv.Err() == nil; {
		switch offset = l.At(queueOffset); {
		case l.index.Holds(offset):
			return queueOffset, offset
		case l.index.Swept(offset):
			queueOffset = l.Search(l.index.SkipSwept(offset + 1))
		default:
			queueOffset++
		}
	}
	return l.End(), 0
}

func (l List) append(offset uint64) {
	l.index.shared.chunks.append(l.chunkAt(l.extent.End), l.extent.End%chunkOffsets == 0, offset)
	l.extent.End++
}

func (l List) chunkAt(queueOffset uint64) chunkID {
	return chunkID{l.index.topic, uint64(l.id), queueOffset - queueOffset%chunkOffsets}
}
