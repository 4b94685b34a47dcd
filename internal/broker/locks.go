package broker

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

const (
	queuesInALock = 10_000
	// lockMargin lets a client that waits 1 s get the locks of the shards that have answered.
	lockMargin = 150 * time.Millisecond
)

var lockQueuesCall = onLeader(forwardpb.LeaderServer.LockQueues)

// lockCalls serves the locks of orderly classic consumers. A lock is on its queue's shard.
type lockCalls struct {
	router *router
	// granted has, for each shard, the log index of the latest lock that this node has passed on.
	granted *[shardid.Limit]atomic.Uint64
}

// shardLocks is one shard's part of a command.
type shardLocks struct {
	shard    *dispatcher
	revision uint64
	queues   []*statepb.QueueName
	// asked has the caller's name for each of the queues.
	asked map[localQueue]*statepb.QueueName
}

type localQueue struct {
	topic string
	id    uint32
}

// LockQueues returns the queues that it has locked or renewed, unless the command unlocks. It leaves
// out those of a shard that fails, unless all do.
func (c lockCalls) LockQueues(ctx context.Context, command *statepb.LockQueues) ([]*statepb.QueueName, error) {
	err := checkMember(command.Group, command.ClientId)
	if len(command.Queues) > queuesInALock {
		err = fault.New(apipb.Code_BAD_REQUEST, "the call names %d queues, and the limit is %d; run more consumers, or divide the topics among groups", len(command.Queues), queuesInALock)
	}
	for _, queue := range command.Queues {
		err = cmp.Or(err, unlessEmpty(limits.CheckTopic, queue.Topic))
	}
	if err != nil {
		return nil, err
	}
	return rerouted(ctx, c.router, func() ([]*statepb.QueueName, error) {
		if !c.router.split() {
			return c.lockOn(ctx, c.router.shard(0), command, command.Queues)
		}
		return c.lockOnShards(ctx, command)
	})
}

func (c lockCalls) lockOnShards(ctx context.Context, command *statepb.LockQueues) ([]*statepb.QueueName, error) {
	parts := c.divide(ctx, command.Queues)
	shards := make([]*dispatcher, len(parts))
	for i, part := range parts {
		shards[i] = part.shard
	}
	if len(parts) > 1 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Before(ctx, lockMargin))
		defer cancel()
	}
	locked, errs := onEach(shards, func(at int, shard *dispatcher) ([]*statepb.QueueName, error) {
		locked, err := c.lockOn(leader.WithRevision(ctx, parts[at].revision), shard, command, parts[at].queues)
		for i, queue := range locked {
			locked[i] = parts[at].asked[localQueue{queue.Topic, queue.Id}]
		}
		return locked, err
	})
	if command.Unlock || !slices.Contains(errs, nil) {
		return nil, cmp.Or(errs...)
	}
	return slices.Concat(locked...), nil
}

// divide leaves out a queue that it cannot find, which a shard would not grant either.
func (c lockCalls) divide(ctx context.Context, queues []*statepb.QueueName) (divided []*shardLocks) {
	type located struct {
		queueParts
		revision uint64
	}
	r := c.router
	ctx, cancel := context.WithTimeout(ctx, shortTimeout/2)
	defer cancel()
	topics := map[string]*located{"": {queueParts: partsOf(r, "", r.everyShard())}}
	for _, queue := range queues {
		topic, asked := topics[queue.Topic]
		if !asked {
			if location, err := r.locate(ctx, &forwardpb.Use{Topic: queue.Topic}); err == nil {
				topic = &located{partsOf(r, queue.Topic, r.dispatchersOf(location)), location.Revision}
			}
			topics[queue.Topic] = topic
		}
		if topic == nil {
			continue
		}
		shard, local, err := topic.find(queue.Id)
		if err != nil {
			continue
		}
		at := slices.IndexFunc(divided, func(part *shardLocks) bool { return part.shard == shard })
		if at < 0 {
			at, divided = len(divided), append(divided, &shardLocks{shard: shard, asked: make(map[localQueue]*statepb.QueueName)})
		}
		part := divided[at]
		part.revision, part.queues = max(part.revision, topic.revision), append(part.queues, &statepb.QueueName{Topic: queue.Topic, Id: local})
		part.asked[localQueue{queue.Topic, local}] = queue
	}
	return divided
}

func (c lockCalls) lockOn(ctx context.Context, shard *dispatcher, whole *statepb.LockQueues, queues []*statepb.QueueName) ([]*statepb.QueueName, error) {
	command := &statepb.LockQueues{Group: whole.Group, ClientId: whole.ClientId, User: whole.User, Process: whole.Process, Unlock: whole.Unlock, Queues: queues}
	granted := &c.granted[shard.id]
	if command.Unlock {
		// If this node is cut off, the call may reach the leader after its client has locked the queue again.
		command.Through = new(max(granted.Load(), appliedOn(ctx, shard)))
	}
	result, err := lockQueuesCall.call(ctx, shard, command)
	for known := granted.Load(); known < result.GetIndex() && !granted.CompareAndSwap(known, result.GetIndex()); {
		known = granted.Load()
	}
	return slices.Clone(result.GetLocked()), err
}

// appliedOn returns an index that a shard has applied by now, or within a moment, or else 0.
func appliedOn(ctx context.Context, shard *dispatcher) uint64 {
	if hosted := shard.hosted.Load(); hosted != nil {
		return hosted.FSM().Applied()
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	result, _ := readIndexCall.call(ctx, shard, &apipb.Empty{})
	return result.GetIndex()
}
