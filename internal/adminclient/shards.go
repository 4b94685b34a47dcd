package adminclient

import (
	"context"
	"maps"
	"sync"

	"google.golang.org/grpc"
)

// OnShard has an Application's call go first to the node that leads a shard, if that is known and can
// be reached. Any node serves any call, so a wrong guess only costs a hop.
func OnShard(shard uint32) grpc.CallOption { return onShard{shard: shard} }

type onShard struct {
	grpc.EmptyCallOption
	shard uint32
}

// shardLeaders has the servers that have answered as the leaders of shards. It is empty until the
// cluster has been split.
type shardLeaders struct {
	mu sync.Mutex
	// byShard is copied on write.
	byShard map[uint32]*server
}

func (l *shardLeaders) all() map[uint32]*server {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byShard
}

// chosenBy returns the leader that a call's options ask for, or nil.
func (l *shardLeaders) chosenBy(options []grpc.CallOption) *server {
	for _, option := range options {
		if on, ok := option.(onShard); ok {
			return l.all()[on.shard]
		}
	}
	return nil
}

// forget keeps calls off a server until learn finds it again.
func (l *shardLeaders) forget(failed *server) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byShard = maps.Clone(l.byShard)
	maps.DeleteFunc(l.byShard, func(_ uint32, s *server) bool { return s == failed })
}

// learn takes each shard's leader by its node's id, and reports whether all of them can be reached.
func (l *shardLeaders) learn(ctx context.Context, c *failoverConn, nodeIDs map[uint32]string) (reachable bool) {
	before, found := l.all(), make(map[uint32]*server)
	var (
		probes sync.WaitGroup
		mu     sync.Mutex
	)
	for shard, id := range nodeIDs {
		probes.Go(func() {
			leader := before[shard]
			if leader == nil || leader.memberID != id { // A seed does not say which node it is, and is asked again.
				leader = findMember(ctx, c.servers(), id)
			}
			mu.Lock()
			defer mu.Unlock()
			if leader != nil {
				found[shard] = leader
			}
		})
	}
	probes.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.byShard = found
	return len(found) == len(nodeIDs)
}
