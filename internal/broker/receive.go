package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	receiveCall = onLeader(forwardpb.LeaderServer.Receive)
	settleCall  = onLeader(forwardpb.LeaderServer.Settle)
	tieCall     = onLeader(forwardpb.LeaderServer.Tie)
)

// Receive leases messages. It returns as soon as there is one, and with none
// when the wait ends.
func (b *Broker) Receive(ctx context.Context, request *apipb.ReceiveRequest) (*apipb.ReceiveResponse, error) {
	request = request.CloneVT()
	if request.Push {
		request.InvisibleMs = pushLease.Milliseconds()
	}
	err := checkReceive(request)
	if err == nil {
		// An older leader would propose the filter unparsed, and only the newer replicas would serve the poll.
		err = b.router.meta().checkBelowLevel3(ctx, func(uint32) error { return filter.CheckLevel2(request.GetSqlFilter()) })
	}
	if err == nil && request.GetLite() {
		err = checkLiteBinding(ctx, b.router, request.Topic, request.Group)
	}
	if err != nil {
		return nil, err
	}
	end := time.Now().Add(min(time.Duration(request.WaitMs)*time.Millisecond, time.Until(deadline.Before(ctx, deadline.PollMargin))))
	names := use{topic: request.Topic, group: request.Group, creates: true, lite: request.GetLite()}
	return onShards(ctx, b.router, names, func(ctx context.Context, shards []*dispatcher) (response *apipb.ReceiveResponse, err error) {
		if len(shards) == 1 {
			response, err = pollUntil(ctx, b.polling, shards[0], request, waitUntil(request, end))
		} else {
			response, err = pollAll(ctx, b.polling, shards, request, end)
		}
		if err == nil {
			response.Shards = shownIDs(shards)
		}
		return response, err
	})
}

// waitUntil has each try of a poll wait for what is left of its time.
func waitUntil(request *apipb.ReceiveRequest, end time.Time) func(*route) {
	return func(*route) { request.WaitMs = max(0, (time.Until(end) + time.Millisecond - 1).Milliseconds()) }
}

func checkReceive(request *apipb.ReceiveRequest) error {
	_, err := filter.Of(request)
	if request.MaxMessages == 0 {
		err = fault.New(apipb.Code_BAD_REQUEST, "the receive asks for 0 messages; ask for 1 to %d", limits.Batch)
	}
	return cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId), err,
		limits.CheckMillis(apipb.Code_ILLEGAL_INVISIBLE_TIME, "the invisible time", request.InvisibleMs, limits.ShortestInvisible, limits.LongestInvisible),
		limits.CheckMillis(apipb.Code_ILLEGAL_POLLING_TIME, "the wait", request.WaitMs, 0, limits.LongestPoll))
}

// EndPolls ends the long polls of this node's clients, which would otherwise hold up its
// stop. From now on a receive that finds nothing at once fails. EndPolls does not wait.
func (b *Broker) EndPolls() { b.endPolls() }

// ClockStepped passes a step of the wall clock on to the leaders on this node.
func (b *Broker) ClockStepped() {
	for _, d := range b.router.known() {
		if local := d.route.Load().local; local != nil {
			local.ClockStepped()
		}
	}
}

// pollUntil has the leader serve a poll, and cancels it when polling ends. The cancelled poll may
// have leased messages, which would stay invisible and have spent an attempt. So pollUntil then
// polls once more with the same attempt id, which returns them.
func pollUntil(ctx, polling context.Context, shard *dispatcher, request *apipb.ReceiveRequest, beforeTry func(*route)) (*apipb.ReceiveResponse, error) {
	if polling.Err() == nil {
		if request.AttemptId == "" {
			request.AttemptId = rand.Text()
		}
		wait, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(polling, cancel)()
		response, err := receiveCall.callWith(wait, shard, request, beforeTry)
		if len(response.GetDeliveries()) > 0 || polling.Err() == nil {
			return response, err
		}
		// A piggybacked lease may still be in flight. An older leader does not know this call.
		_, _ = settleCall.call(ctx, shard, &apipb.Empty{})
	}
	request.WaitMs = 0
	response, err := receiveCall.call(ctx, shard, request)
	if err == nil && len(response.Deliveries) == 0 {
		return nil, errStopping
	}
	return response, err
}

// Tie has a group hold a topic's messages, and remember a filter, from before the
// first poll of a consumer that has said what it subscribes to.
func (b *Broker) Tie(ctx context.Context, request *apipb.ReceiveRequest) error {
	_, err := filter.Of(request)
	if err = cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId), err); err == nil {
		names := use{topic: request.Topic, group: request.Group, creates: true}
		_, err = onShards(ctx, b.router, names, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
			_, errs := onEach(shards, func(_ int, shard *dispatcher) (*apipb.Empty, error) { return tieCall.call(ctx, shard, request) })
			return nil, cmp.Or(errs...)
		})
	}
	return err
}
