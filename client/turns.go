package client

import (
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// promptReply is how soon a shard that has a backlog, or a steady flow, answers a poll.
const promptReply = 50 * time.Millisecond

// shardTurns aims a consumer's polls. The shards take turns, and the poll of a busy one goes to its
// leader and prefers it, so that no other node carries the messages. Any other poll is for the whole topic.
type shardTurns struct {
	mu sync.Mutex
	// shards is from the last reply.
	shards []uint32
	turn   int
	busy   map[uint32]bool
	// last is the shard that delivered last.
	last uint32
}

// aim sets a poll's preference, and returns the options of its call.
func (t *shardTurns) aim(request *apipb.ReceiveRequest) []grpc.CallOption {
	t.mu.Lock()
	defer t.mu.Unlock()
	if request.PreferShard = nil; len(t.shards) == 0 {
		return nil
	}
	t.turn = (t.turn + 1) % len(t.shards)
	shard := t.shards[t.turn]
	switch {
	case len(t.shards) == 1:
	case t.busy[shard]:
		request.PreferShard = &shard
	default:
		shard = t.last
	}
	return []grpc.CallOption{adminclient.OnShard(shard)}
}

// note takes a poll's reply, and the preference that aim gave it.
func (t *shardTurns) note(preferred *uint32, response *apipb.ReceiveResponse, took time.Duration) {
	if len(response.GetShards()) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.busy == nil {
		t.busy, t.last = make(map[uint32]bool), response.Shards[0]
	}
	if t.shards = response.Shards; preferred != nil {
		t.busy[*preferred] = false
	}
	if len(response.Deliveries) > 0 {
		t.last = response.Deliveries[0].Shard
		t.busy[t.last] = took < promptReply
	}
}

func (t *shardTurns) several() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.shards) > 1
}
