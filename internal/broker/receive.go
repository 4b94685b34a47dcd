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
	shard := b.router.shardOf(request.Topic)
	err := checkReceive(request)
	if err == nil {
		// An older leader would propose the filter unparsed, and only the newer replicas would serve the poll.
		err = shard.checkBelowLevel3(ctx, func(uint32) error { return filter.CheckLevel2(request.GetSqlFilter()) })
	}
	if err != nil {
		return nil, err
	}
	end := time.Now().Add(min(time.Duration(request.WaitMs)*time.Millisecond, time.Until(deadline.Before(ctx, deadline.PollMargin))))
	return pollUntil(ctx, b.polling, shard, request, func(*route) {
		request.WaitMs = max(0, (time.Until(end) + time.Millisecond - 1).Milliseconds())
	})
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
		_, err = tieCall.call(ctx, b.router.shardOf(request.Topic), request)
	}
	return err
}
