package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/shardkey"
	"github.com/ferrymq/ferry/timer"
)

var sendCall = onLeader(forwardpb.LeaderServer.Send)

// Send stores all of the messages or none. It continues in leader.Leader.Send.
func (b *Broker) Send(ctx context.Context, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	if err := limits.CheckSend(request); err != nil {
		return nil, err
	}
	err := b.router.meta().checkBelowLevel3(ctx, func(level uint32) error {
		fitted, err := fitLevel2(request)
		if err = cmp.Or(limits.CheckSendLevel(request, level), err); err == nil {
			request = fitted
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return onShards(ctx, b.router, use{topic: request.Topic, creates: true}, func(ctx context.Context, shards []*dispatcher) (*apipb.SendResponse, error) {
		response, err := b.sendAmong(ctx, shards, request)
		if err == nil {
			response.Shards = shownIDs(shards)
		}
		return response, err
	})
}

// sendAmong looks only at the request, and never at which shards are up. So a retry meets its first try.
func (b *Broker) sendAmong(ctx context.Context, shards []*dispatcher, request *apipb.SendRequest) (*apipb.SendResponse, error) {
	if len(shards) == 1 {
		return sendCall.call(ctx, shards[0], request)
	}
	if request.Separable && !shardkey.Together(request.Messages, len(shards)) {
		return &apipb.SendResponse{}, nil
	}
	place, err := shardkey.PlaceSend(request, len(shards))
	if err != nil {
		return nil, err
	}
	return b.strays.around(ctx, shards, place, request, func() (*apipb.SendResponse, error) { return sendCall.call(ctx, shards[place], request) })
}

// fitLevel2 keeps a send within what a node of feature level 2 can take. It runs on the node
// that took the call, because the leader may be such a node, and checks nothing again.
func fitLevel2(request *apipb.SendRequest) (*apipb.SendRequest, error) {
	const (
		// Such a node would write a larger message to a client that cannot receive it.
		messageBytes = limits.BodyBytes - 32<<10
		advice       = ", and the limit is %d until every node is upgraded; see `ferry cluster status`"
	)
	// Such a node would crash on redriving a dead letter that has no origin.
	if err := limits.CheckOwnTopic(request.Topic); err != nil {
		return nil, err
	}
	for i, message := range request.Messages {
		var err error
		if size := message.SizeVT(); size > messageBytes {
			err = fault.New(apipb.Code_BODY_TOO_LARGE, "the message has %d bytes"+advice, size, messageBytes)
		} else if len(message.Keys) > timer.UsualKeys && limits.TypeOf(message) == apipb.TopicType_TOPIC_TYPE_DELAY {
			err = fault.New(apipb.Code_ILLEGAL_KEY, "the delayed message has %d keys"+advice, len(message.Keys), timer.UsualKeys)
		}
		if err != nil {
			return nil, limits.InBatch(err, i, len(request.Messages))
		}
	}
	// Such a leader would not clamp a priority to the highest level.
	tooHigh := func(message *apipb.Message) bool { return message.GetPriority() > limits.HighestPriority }
	if slices.ContainsFunc(request.Messages, tooHigh) {
		request = request.CloneVT()
		for _, message := range request.Messages {
			if tooHigh(message) {
				*message.Priority = limits.HighestPriority
			}
		}
	}
	return request, nil
}
