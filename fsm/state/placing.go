package state

import (
	"cmp"
	"math/big"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// leastTopicBytes is the least that a topic is expected to grow. Replicas must agree on it.
const leastTopicBytes = 16 << 20

// CheckShardsOfNew refuses a new topic that asks for shards which the cluster lacks.
func (v *View) CheckShardsOfNew(request *apipb.TopicRequest) error {
	switch serving := v.ServingShards(); {
	case request.Shard != nil && !slices.Contains(serving, *request.Shard):
		return refusal.NoSuchShard(request.Name, *request.Shard)
	case int(request.Shards) > len(serving):
		return refusal.TooFewShards(request.Name, request.Shards, len(serving))
	}
	return nil
}

// CheckShardsStay refuses an update that asks for other shards than the topic has.
func (v *View) CheckShardsStay(request *apipb.TopicRequest, topic *statepb.Topic) error {
	shards := topic.GetShards()
	if v.Root.Sharding == nil {
		shards = []uint32{0}
	}
	if request.Shard != nil && !slices.Equal(shards, []uint32{*request.Shard}) || request.Shards != 0 && int(request.Shards) != len(shards) {
		return refusal.ShardsAreFixed(request.Name, shards)
	}
	return nil
}

// Roomiest returns, in order of id, the shards that would be least full with one more topic. Each
// topic counts as if it grew by the mean size of all, so a burst of empty ones spreads too. A shard
// that is full, or is not among the rooms, comes last.
func (v *View) Roomiest(count int, rooms []*statepb.ShardRoom) []uint32 {
	shards, roomOf := v.ServingShards(), map[uint32]*statepb.ShardRoom{}
	var used, topics uint64
	for _, room := range rooms {
		roomOf[room.Shard], used, topics = room, used+room.UsedBytes, topics+v.Revisions.TopicsOn(room.Shard)
	}
	growth := max(leastTopicBytes, used/max(topics, 1))
	// Fractions are exact, where floating point may differ between processors.
	fullness := map[uint32]*big.Rat{}
	for _, shard := range shards {
		if room := roomOf[shard]; room.GetFreeBytes() > 0 {
			fullness[shard] = big.NewRat(int64(room.UsedBytes+(v.Revisions.TopicsOn(shard)+1)*growth), int64(room.UsedBytes+room.FreeBytes))
		}
	}
	slices.SortStableFunc(shards, func(a, b uint32) int {
		switch first, second := fullness[a], fullness[b]; {
		case first != nil && second != nil:
			return first.Cmp(second)
		case first != nil:
			return -1
		case second != nil:
			return 1
		}
		return cmp.Compare(v.Revisions.TopicsOn(a), v.Revisions.TopicsOn(b))
	})
	return slices.Sorted(slices.Values(shards[:min(count, len(shards))]))
}
