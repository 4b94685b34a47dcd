package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/queuemap"
)

var (
	pullCall           = onLeader(forwardpb.LeaderServer.Pull)
	commitCall         = onLeader(forwardpb.LeaderServer.Commit)
	queuePositionCall  = onLeader(forwardpb.LeaderServer.QueuePosition)
	sendBackCall       = onLeader(forwardpb.LeaderServer.SendBack)
	describeQueuesCall = onLeader(forwardpb.LeaderServer.DescribeQueues)
	readMessagesCall   = onLeader(forwardpb.LeaderServer.ReadMessages)
)

// queueCalls serves the classic consumers, which read a topic as queues.
type queueCalls struct {
	router *router
	// stopping ends as the node begins to stop.
	stopping context.Context
}

// checkSource takes the empty topic of a retry queue.
func checkSource(topic, group string) error {
	if topic == "" {
		return limits.CheckGroup(group)
	}
	return cmp.Or(limits.CheckTopic(topic), limits.CheckGroup(group))
}

func checkQueue(queue *forwardpb.Queue) error {
	return cmp.Or(checkSource(queue.GetTopic(), queue.GetGroup()), limits.CheckClientID(queue.GetClientId()))
}

// Pull reads a queue. It returns as soon as there is a message, and with none when the wait
// ends or the node begins to stop.
func (c queueCalls) Pull(ctx context.Context, request *forwardpb.PullRequest) (*forwardpb.PullResponse, error) {
	if err := checkQueue(request.Queue); err != nil {
		return nil, err
	} else if request.MaxMessages == 0 {
		return nil, fault.New(apipb.Code_BAD_REQUEST, "the pull asks for 0 messages; ask for 1 to %d", limits.Batch)
	}
	wait := time.Duration(min(request.WaitMs, limits.LongestPoll.Milliseconds())) * time.Millisecond
	end := time.Now().Add(min(wait, time.Until(deadline.Before(ctx, deadline.PollMargin))))
	// A pull that is cut short loses nothing, since the next one repeats its leases.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.stopping, cancel)()
	queue := request.Queue
	defer func() { request.Queue = queue }()
	response, err := onQueues(ctx, c.router, use{topic: queue.Topic, group: queue.Group, creates: true}, func(ctx context.Context, parts queueParts) (*forwardpb.PullResponse, error) {
		shard, local, err := parts.localQueue(queue)
		if request.Queue = local; err != nil {
			return nil, err
		}
		return pullUntil(ctx, shard, request, end)
	})
	for _, delivery := range response.GetDeliveries() {
		delivery.Placement.Queue = queue.Queue
	}
	if c.stopping.Err() != nil && len(response.GetDeliveries()) == 0 {
		return nil, errStopping
	}
	return response, err
}

// pullUntil has the leader serve a pull. A follower reads a backlog from its own commit log, which spares
// the leader the bodies. If it cannot, it pulls again, and gets the same messages from the leader's.
func pullUntil(ctx context.Context, shard *dispatcher, request *forwardpb.PullRequest, end time.Time) (*forwardpb.PullResponse, error) {
	hosted := shard.hosted.Load()
	for ownLog := hosted != nil; ; ownLog = false {
		response, err := pullCall.callWith(ctx, shard, request, func(to *route) {
			if request.WaitMs, request.LogEnd = max(0, time.Until(end).Milliseconds()), 0; ownLog && to.local == nil {
				request.LogEnd = hosted.FSM().Query().LogEnd()
			}
		})
		positions := response.GetPositions()
		if err != nil || positions == nil {
			return response, err
		}
		batch := hosted.FSM().Query().Batch(0, positions.Leased)
		if call := memory.CallOf(ctx); call != nil {
			if err := call.Reserve(ctx, batch.Bytes(), deadline.Before(ctx, deadline.PollMargin)); err != nil {
				return nil, err
			}
		}
		if response.Deliveries = batch.ReadIdentical(positions.Checksums, positions.Topic, request.Queue.Queue); response.Deliveries != nil {
			return response, nil
		}
	}
}

// Commit says that a consumer is done with a queue below an offset.
func (c queueCalls) Commit(ctx context.Context, request *forwardpb.CommitRequest) (*apipb.Empty, error) {
	if err := checkQueue(request.Queue); err != nil {
		return nil, err
	}
	names := use{topic: request.Queue.Topic, group: request.Queue.Group, creates: true}
	return onQueues(ctx, c.router, names, func(ctx context.Context, parts queueParts) (*apipb.Empty, error) {
		shard, local, err := parts.localQueue(request.Queue)
		if err != nil {
			return nil, err
		}
		return commitCall.call(ctx, shard, &forwardpb.CommitRequest{Queue: local, Offset: request.Offset})
	})
}

// Position says where a consumer starts in a queue.
func (c queueCalls) Position(ctx context.Context, queue *forwardpb.Queue) (*forwardpb.Position, error) {
	if err := checkQueue(queue); err != nil {
		return nil, err
	}
	position, err := onQueues(ctx, c.router, use{topic: queue.Topic, group: queue.Group}, func(ctx context.Context, parts queueParts) (*forwardpb.Position, error) {
		shard, local, err := parts.localQueue(queue)
		if err != nil {
			return nil, err
		}
		return queuePositionCall.call(ctx, shard, local)
	})
	if unbornQueues(c.router, queue.Topic, err) > 0 {
		return &forwardpb.Position{Offset: new(uint64)}, nil
	}
	return position, err
}

// SendBack fails a delivery. The message comes again through the retry queue or a poll, or is dead-lettered.
// The offset is a queuemap.PhysicalOffset.
func (c queueCalls) SendBack(ctx context.Context, request *forwardpb.SendBackRequest) (*apipb.Empty, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group),
		limits.CheckMillis(apipb.Code_BAD_REQUEST, "the wait before a retry", request.GetDelayMs(), 0, limits.LongestInvisible))
	if err != nil {
		return nil, err
	}
	return onShards(ctx, c.router, use{topic: request.Topic, group: request.Group}, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
		place, offset := placeOfOffset(shards, request.TopicOffset)
		if place < 0 {
			return nil, fault.New(apipb.Code_BAD_REQUEST, "topic %q has no message at offset %d; send a message back as it came", request.Topic, request.TopicOffset)
		}
		local := request.CloneVT()
		local.TopicOffset = offset
		return sendBackCall.call(ctx, shards[place], local)
	})
}

// placeOfOffset returns -1 for a physical offset that is on none of some shards.
func placeOfOffset(shards []*dispatcher, physical uint64) (place int, offset uint64) {
	if !shards[0].split() {
		return 0, physical
	}
	id, offset := queuemap.SplitOffset(physical)
	return slices.IndexFunc(shards, func(shard *dispatcher) bool { return shard.id == id }), offset
}

// Queues describes a topic's queues, with a group's position in each if one is named.
func (c queueCalls) Queues(ctx context.Context, request *forwardpb.QueuesRequest) (*forwardpb.QueueList, error) {
	err := limits.CheckTopic(request.Topic)
	if request.Group != "" {
		err = checkSource(request.Topic, request.Group)
	}
	if err != nil {
		return nil, err
	}
	list, err := onQueues(ctx, c.router, use{topic: request.Topic, group: request.Group}, func(ctx context.Context, parts queueParts) (*forwardpb.QueueList, error) {
		return describeParts(ctx, parts, request)
	})
	count := unbornQueues(c.router, request.Topic, err)
	if request.GetQueue() >= count {
		return list, err
	}
	list = &forwardpb.QueueList{}
	for id := range count {
		if request.Queue == nil || id == *request.Queue {
			list.Queues = append(list.Queues, &forwardpb.QueueState{Queue: id})
		}
	}
	return list, nil
}

func describeParts(ctx context.Context, parts queueParts, request *forwardpb.QueuesRequest) (*forwardpb.QueueList, error) {
	var only *dispatcher
	if request.Queue != nil {
		shard, local, err := parts.find(*request.Queue)
		if err != nil {
			return nil, err
		}
		only, request = shard, &forwardpb.QueuesRequest{Topic: request.Topic, Group: request.Group, Queue: &local, FromMs: request.FromMs}
	}
	lists, errs := onEach(parts.shards, func(_ int, shard *dispatcher) (*forwardpb.QueueList, error) {
		if only != nil && shard != only {
			return nil, nil
		}
		return describeQueuesCall.call(ctx, shard, request)
	})
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return parts.JoinQueues(lists), nil
}

// ReadMessages reads messages by their physical offsets in a topic, and changes no group's progress.
func (c queueCalls) ReadMessages(ctx context.Context, request *forwardpb.ReadRequest) (*forwardpb.ReadResponse, error) {
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckBatch("offsets", len(request.TopicOffsets))); err != nil {
		return nil, err
	}
	return onQueues(ctx, c.router, use{topic: request.Topic}, func(ctx context.Context, parts queueParts) (*forwardpb.ReadResponse, error) {
		return readParts(ctx, parts, request)
	})
}

// readParts asks one shard after another, so that it holds little more than one reply.
func readParts(ctx context.Context, parts queueParts, request *forwardpb.ReadRequest) (*forwardpb.ReadResponse, error) {
	offsets, order := make([][]uint64, len(parts.shards)), make(map[uint64]int)
	for i, physical := range request.TopicOffsets {
		if place, offset := placeOfOffset(parts.shards, physical); place >= 0 {
			offsets[place], order[physical] = append(offsets[place], offset), i
		}
	}
	orderOf := func(delivery *apipb.Delivery) int {
		return order[queuemap.PhysicalOffset(delivery.Shard, delivery.Placement.TopicOffset)]
	}
	var found []*apipb.Delivery
	for place, shard := range parts.shards {
		if len(offsets[place]) == 0 {
			continue
		}
		response, err := readMessagesCall.call(ctx, shard, &forwardpb.ReadRequest{Topic: request.Topic, TopicOffsets: offsets[place]})
		if err != nil {
			return nil, err
		}
		for _, delivery := range response.Deliveries {
			delivery.Placement.Queue = parts.ID(place, delivery.Placement.Queue)
		}
		if found == nil {
			found = response.Deliveries
			continue
		}
		found = append(found, response.Deliveries...)
		slices.SortFunc(found, func(a, b *apipb.Delivery) int { return orderOf(a) - orderOf(b) })
		for i, bytes := 0, 0; i < len(found); i++ {
			if bytes += found[i].SizeVT(); bytes > limits.ReplyBytes && i > 0 {
				found = slices.Delete(found, i, len(found))
			}
		}
	}
	return &forwardpb.ReadResponse{Deliveries: found}, nil
}
