package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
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
	if id := queue.GetQueue(); id >= limits.Queues || queue.GetTopic() == "" && id != 0 {
		return fault.New(apipb.Code_BAD_REQUEST, "there is no queue %d; take the queues from the topic's route", id)
	}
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
	response, err := pullUntil(ctx, c.router.shardOf(request.Queue.Topic), request, end)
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
	return commitCall.call(ctx, c.router.shardOf(request.Queue.Topic), request)
}

// Position says where a consumer starts in a queue.
func (c queueCalls) Position(ctx context.Context, queue *forwardpb.Queue) (*forwardpb.Position, error) {
	if err := checkQueue(queue); err != nil {
		return nil, err
	}
	return queuePositionCall.call(ctx, c.router.shardOf(queue.Topic), queue)
}

// SendBack fails a delivery. The message comes again through the retry queue or a poll, or is dead-lettered.
func (c queueCalls) SendBack(ctx context.Context, request *forwardpb.SendBackRequest) (*apipb.Empty, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group),
		limits.CheckMillis(apipb.Code_BAD_REQUEST, "the wait before a retry", request.GetDelayMs(), 0, limits.LongestInvisible))
	if err != nil {
		return nil, err
	}
	return sendBackCall.call(ctx, c.router.shardOf(request.Topic), request)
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
	return describeQueuesCall.call(ctx, c.router.shardOf(request.Topic), request)
}

// ReadMessages reads messages by their offsets in a topic, and changes no group's progress.
func (c queueCalls) ReadMessages(ctx context.Context, request *forwardpb.ReadRequest) (*forwardpb.ReadResponse, error) {
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckBatch("offsets", len(request.TopicOffsets))); err != nil {
		return nil, err
	}
	return readMessagesCall.call(ctx, c.router.shardOf(request.Topic), request)
}
