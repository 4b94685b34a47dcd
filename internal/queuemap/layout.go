// Package queuemap joins the parts that shards have of a topic into what classic clients see: one
// run of queue ids, one space of offset ids, and one list of members. It has no state.
//
// A queue belongs to one shard, so its offsets are dense. Clients keep queue ids and offset ids, so
// neither mapping ever changes. A place is an index into a topic's list of shards.
package queuemap

import (
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

// Layout numbers the queues of a topic's parts. With one part it changes no number.
//
// A topic's shards are fixed and its queues may grow, so its parts take turns at the ids. A retry or
// dead-letter queue has a fixed number of queues and gains shards, so each part has a block of ids.
type Layout struct {
	Shards int
	// Block is the queues of each part, or 0 if the parts take turns.
	Block uint32
}

// ID returns the id that clients know one of a part's queues by.
func (l Layout) ID(place int, local uint32) uint32 {
	if l.Block > 0 {
		return uint32(place)*l.Block + local
	}
	return local*uint32(l.Shards) + uint32(place)
}

// Find undoes ID. With blocks, the place of an id that no route has is Shards or more.
func (l Layout) Find(id uint32) (place int, local uint32) {
	if l.Block > 0 {
		return int(id / l.Block), id % l.Block
	}
	return int(id % uint32(l.Shards)), id / uint32(l.Shards)
}

// PlaceSend returns the place of a classic send, whose messages name one queue or none. A message
// group, a lite topic or a timer's key wins over the queue, so that it meets those of other clients.
func (l Layout) PlaceSend(request *apipb.SendRequest) (place int, _ error) {
	queue := request.Messages[0].Queue
	if queue == nil || slices.ContainsFunc(request.Messages, func(message *apipb.Message) bool { return shardkey.Key(message) != "" }) {
		return shardkey.PlaceSend(request, l.Shards)
	}
	place, _ = l.Find(*queue)
	return place % l.Shards, nil
}

// PlaceEach returns the place of some messages, if each would have the same when sent alone.
func (l Layout) PlaceEach(messages []*apipb.Message) (place int, same bool) {
	alone := &apipb.SendRequest{}
	for i := range messages {
		alone.Messages = messages[i : i+1]
		own, _ := l.PlaceSend(alone) // Only a batch is refused.
		if i > 0 && own != place {
			return 0, false
		}
		place = own
	}
	return place, true
}

// JoinQueues renumbers the queues that each part has described, and lists them in order of id.
func (l Layout) JoinQueues(parts []*forwardpb.QueueList) *forwardpb.QueueList {
	joined := &forwardpb.QueueList{}
	for place, part := range parts {
		for _, queue := range part.GetQueues() {
			queue.Queue = l.ID(place, queue.Queue)
			joined.Queues = append(joined.Queues, queue)
		}
	}
	slices.SortFunc(joined.Queues, func(a, b *forwardpb.QueueState) int { return int(a.Queue) - int(b.Queue) })
	return joined
}

// JoinRepositions makes one notice of each part's. It returns nil unless all have one, with the same
// number of queues. A consumer that is not told is moved by its next pull.
func (l Layout) JoinRepositions(parts []*forwardpb.Reposition) *forwardpb.Reposition {
	if slices.ContainsFunc(parts, func(part *forwardpb.Reposition) bool {
		return part == nil || len(part.Offsets) != len(parts[0].Offsets)
	}) ||
		l.Block > 0 && len(parts[0].Offsets) != int(l.Block) {
		return nil
	}
	joined := parts[0].CloneVT()
	joined.Offsets = make([]uint64, len(parts)*len(joined.Offsets))
	for place, part := range parts {
		joined.ClientIds = append(joined.ClientIds, part.ClientIds...)
		for local, offset := range part.Offsets {
			joined.Offsets[l.ID(place, uint32(local))] = offset
		}
	}
	slices.Sort(joined.ClientIds)
	joined.ClientIds = slices.Compact(joined.ClientIds)
	return joined
}

// offsetBits leaves room for 64 shards in a positive Java long.
const offsetBits = 56

// PhysicalOffset is what a classic client knows a message by within its topic, as in an offset id or
// a send-back. On shard 0 that is the offset itself, so what a client got before the split stays valid.
func PhysicalOffset(shard uint32, offset uint64) uint64 { return uint64(shard)<<offsetBits | offset }

// SplitOffset undoes PhysicalOffset.
func SplitOffset(physical uint64) (shard uint32, offset uint64) {
	return uint32(physical >> offsetBits), physical & (1<<offsetBits - 1)
}
