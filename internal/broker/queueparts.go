package broker

import (
	"context"
	"strings"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/queuemap"
)

// queueParts is the shards that have a topic's queues, or a group's retry queues.
type queueParts struct {
	queuemap.Layout
	shards []*dispatcher
}

// partsOf takes the empty topic of a retry queue.
func partsOf(r *router, topic string, shards []*dispatcher) queueParts {
	return queueParts{layoutOf(r, topic, len(shards)), shards}
}

func layoutOf(r *router, topic string, shards int) queuemap.Layout {
	layout := queuemap.Layout{Shards: shards}
	if topic == "" {
		layout.Block = 1
	} else if r.split() && strings.HasPrefix(topic, limits.DeadLetterPrefix) {
		config, _ := r.catalog().Query().TopicConfig(topic) // Its shards refuse a topic that cannot be used.
		layout.Block = limits.QueuesOf(topic, config)
	}
	return layout
}

// find returns a queue's shard, and its id there.
func (p queueParts) find(id uint32) (_ *dispatcher, local uint32, _ error) {
	place, local := p.Find(id)
	switch split := p.shards[0].split(); {
	case place < len(p.shards) && local < limits.Queues:
		return p.shards[place], local, nil
	case split && p.Block > 0: // Another node may have given the route.
		return nil, 0, fault.New(apipb.Code_UNAVAILABLE, "queue %d is on no shard that this node knows of yet; take the queues from the topic's route, and try again", id)
	}
	return nil, 0, fault.New(apipb.Code_BAD_REQUEST, "there is no queue %d; take the queues from the topic's route", id)
}

// localQueue is find for a consumer's queue, which it does not change.
func (p queueParts) localQueue(queue *forwardpb.Queue) (*dispatcher, *forwardpb.Queue, error) {
	shard, local, err := p.find(queue.Queue)
	if local != queue.Queue {
		queue = queue.CloneVT()
		queue.Queue = local
	}
	return shard, queue, err
}

// onQueues is onShards for a classic consumer's call. Such a call may come from a group that does not
// exist, so the group is made only if a shard asks for it.
func onQueues[T any](ctx context.Context, r *router, names use, run func(context.Context, queueParts) (T, error)) (T, error) {
	if names.topic == "" { // A shard that has yet to learn of the group has no retry for it either.
		return rerouted(ctx, r, func() (T, error) { return run(ctx, partsOf(r, "", r.everyShard())) })
	}
	onTopic := func(ctx context.Context, shards []*dispatcher) (T, error) {
		return run(ctx, partsOf(r, names.topic, shards))
	}
	known := names
	if r.split() && names.group != "" {
		if _, err := r.catalog().Query().Locate(&forwardpb.Use{Group: names.group}); err != nil {
			known.group = ""
		}
	}
	result, err := onShards(ctx, r, known, onTopic)
	if known != names && fault.CodeOf(err) == apipb.Code_GROUP_NOT_FOUND {
		return onShards(ctx, r, names, onTopic)
	}
	return result, err
}

// unbornQueues is the queues of a topic that a call did not find, if first use would create it. Otherwise it
// is 0. Until the split, shard 0 answers for such a topic itself.
func unbornQueues(r *router, topic string, err error) uint32 {
	if fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND || !r.split() {
		return 0
	}
	config, err := r.catalog().Query().TopicConfig(topic)
	if err != nil {
		return 0
	}
	return limits.QueuesOf(topic, config)
}

// QueueCount is how many queues a topic has on all of its shards, or would get by being used.
func (c queueCalls) QueueCount(ctx context.Context, topic string) (uint32, error) {
	if err := limits.CheckTopic(topic); err != nil {
		return 0, err
	}
	parts, err := c.Parts(ctx, topic)
	if err != nil {
		return 0, err
	}
	config, err := lookUpKnown(ctx, c.router, topicConfigCall, &apipb.Name{Name: topic}, topic, func(catalog *query.Reader) (*apipb.TopicConfig, error) {
		return catalog.TopicConfig(topic)
	})
	if parts == 0 { // It may have been created since, on several shards.
		return limits.QueuesOf(topic, nil), err
	}
	return limits.QueuesOf(topic, config) * parts, err
}

// Parts is how many shards have a part of a topic's queues, or for no topic of a retry queue. It is 0 for
// a topic that the leader does not have.
func (c queueCalls) Parts(ctx context.Context, topic string) (uint32, error) {
	r, question := c.router, &forwardpb.Use{Topic: topic}
	if _, missing := r.catalog().Query().Locate(question); missing == nil && !r.split() {
		return 1, nil
	}
	location, err := lookUpKnown(ctx, r, locateCall, question, topic, func(catalog *query.Reader) (*forwardpb.Location, error) { return catalog.Locate(question) })
	if fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND {
		return 0, nil
	}
	return uint32(max(len(location.GetShards()), 1)), err
}

// lookUpKnown is preferLeader for an answer that must be no guess. A topic that this replica lacks may yet
// exist, as after a start, so only the leader answers for it.
func lookUpKnown[Request, Response message](
	ctx context.Context, r *router, remote leaderCall[Request, Response], request Request, topic string, local func(*query.Reader) (Response, error),
) (Response, error) {
	if _, missing := r.catalog().Query().Locate(&forwardpb.Use{Topic: topic}); missing == nil {
		return preferLeader(ctx, r, remote, request, local)
	}
	response, err := remote.onMeta(ctx, r, request)
	return response, unsent(err)
}

// LeaderOfQueue is the peer address of the leader of a queue's shard. It is empty until the split, and if this node knows of none.
func (c queueCalls) LeaderOfQueue(queue *forwardpb.Queue) (peerAddress string) {
	r := c.router
	if !r.split() {
		return ""
	}
	location, _ := r.catalog().Query().Locate(&forwardpb.Use{Topic: queue.Topic})
	if len(location.GetShards()) == 0 {
		return ""
	}
	if shard, _, err := partsOf(r, queue.Topic, r.dispatchersOf(location)).find(queue.Queue); err == nil {
		if now := shard.route.Load(); now.known {
			return now.leaderAddress
		}
	}
	return ""
}

// Split reports whether the cluster has shards that can fail apart. It never becomes false again.
func (c queueCalls) Split() bool { return c.router.split() }

// mayPass reports whether an error is the fault of one Raft group, for now, and not of the call.
func mayPass(err error) bool {
	code := fault.CodeOf(err)
	return fault.Transient(err) || code == apipb.Code_OVERLOADED || code == apipb.Code_DISK_FULL || code == apipb.Code_DAMAGED
}
