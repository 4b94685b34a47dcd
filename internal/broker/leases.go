package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// A push consumer names no invisible time and never extends one. But a lease that lasted for
// as long as the consumer lives would strand the messages of a lost reply. So a push lease
// starts short, and the node that wrote the reply has it renewed once the reply is known to
// have arrived.
//
// pushLease outlasts a poll's deadline of 23 s, after which a client that got no reply
// repeats its attempt id.
const pushLease = 30 * time.Second

var (
	ackCall             = onLeader(forwardpb.LeaderServer.Ack)
	changeInvisibleCall = onLeader(forwardpb.LeaderServer.ChangeInvisible)
	renewCall           = onLeader(forwardpb.LeaderServer.Renew)
	takeBackCall        = onLeader(forwardpb.LeaderServer.TakeBack)
)

// Ack finishes messages. Each handle has its own result.
func (b *Broker) Ack(ctx context.Context, request *apipb.AckRequest) (*apipb.AckResponse, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckBatch("handles", len(request.Handles)))
	if err != nil {
		return nil, err
	}
	return ackCall.call(ctx, b.router.shardOf(request.Topic), request)
}

// ChangeInvisible moves the end of a lease.
func (b *Broker) ChangeInvisible(ctx context.Context, request *apipb.ChangeInvisibleRequest) (*apipb.Empty, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group),
		limits.CheckMillis(apipb.Code_ILLEGAL_INVISIBLE_TIME, "the invisible time", request.InvisibleMs, 0, limits.LongestInvisible))
	if err != nil {
		return nil, err
	}
	return changeInvisibleCall.call(ctx, b.router.shardOf(request.Topic), request)
}

// Delivered says that a reply has reached its push consumer. Its leases then last
// until the consumer answers or goes.
func (b *Broker) Delivered(request *apipb.AckRequest) {
	reportReply(b.router.shardOf(request.Topic), renewCall, request)
}

// Undelivered says that a reply seems not to have reached its push consumer.
func (b *Broker) Undelivered(request *apipb.AckRequest) {
	reportReply(b.router.shardOf(request.Topic), takeBackCall, request)
}

func reportReply(shard *dispatcher, report leaderCall[*apipb.AckRequest, *apipb.Empty], request *apipb.AckRequest) {
	ctx, cancel := context.WithTimeout(shard.ctx, pushLease)
	defer cancel()
	for {
		// After any other failure the leases expire, and the messages are delivered again.
		if _, err := report.call(ctx, shard, request); fault.CodeOf(err) != apipb.Code_OVERLOADED {
			return
		}
		select {
		case <-time.After(overloadPause):
		case <-ctx.Done():
			return
		}
	}
}
