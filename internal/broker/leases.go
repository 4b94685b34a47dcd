package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/broker/spread"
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
	deadLetterCall      = onLeader(forwardpb.LeaderServer.DeadLetter)
	renewCall           = onLeader(forwardpb.LeaderServer.Renew)
	takeBackCall        = onLeader(forwardpb.LeaderServer.TakeBack)
)

// leaseCalls takes consumers' answers to their messages.
type leaseCalls struct{ router *router }

// Ack finishes messages. Each handle has its own result.
func (c leaseCalls) Ack(ctx context.Context, request *apipb.AckRequest) (*apipb.AckResponse, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckBatch("handles", len(request.Handles)))
	if err != nil {
		return nil, err
	}
	return onHandles(ctx, c.router, request.Handles, func(parts []spread.Part) (*apipb.AckResponse, error) {
		if len(parts) == 1 {
			return ackCall.call(ctx, c.router.shard(parts[0].Shard), request)
		}
		answers, errs := onParts(c.router, parts, func(shard *dispatcher, handles []string) (*apipb.AckResponse, error) {
			return ackCall.call(ctx, shard, withHandles(request, handles))
		})
		return spread.Acks(len(request.Handles), parts, answers, errs)
	})
}

func withHandles(request *apipb.AckRequest, handles []string) *apipb.AckRequest {
	return &apipb.AckRequest{Topic: request.Topic, Group: request.Group, Handles: handles}
}

// ChangeInvisible moves the end of a lease.
func (c leaseCalls) ChangeInvisible(ctx context.Context, request *apipb.ChangeInvisibleRequest) (*apipb.Empty, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group),
		limits.CheckMillis(apipb.Code_ILLEGAL_INVISIBLE_TIME, "the invisible time", request.InvisibleMs, 0, limits.LongestInvisible))
	if err != nil {
		return nil, err
	}
	return onHandle(ctx, c.router, request.Handle, func(shard *dispatcher) (*apipb.Empty, error) {
		return changeInvisibleCall.call(ctx, shard, request)
	})
}

// DeadLetter dead-letters a leased message now.
func (c leaseCalls) DeadLetter(ctx context.Context, request *apipb.DeadLetterRequest) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group)); err != nil {
		return nil, err
	}
	return onHandle(ctx, c.router, request.Handle, func(shard *dispatcher) (*apipb.Empty, error) { return deadLetterCall.call(ctx, shard, request) })
}

// Delivered says that a reply has reached its push consumer. Its leases then last
// until the consumer answers or goes.
func (c leaseCalls) Delivered(request *apipb.AckRequest) {
	reportReply(c.router, renewCall, request)
}

// Undelivered says that a reply seems not to have reached its push consumer.
func (c leaseCalls) Undelivered(request *apipb.AckRequest) {
	reportReply(c.router, takeBackCall, request)
}

func reportReply(r *router, report leaderCall[*apipb.AckRequest, *apipb.Empty], request *apipb.AckRequest) {
	ctx, cancel := context.WithTimeout(r.ctx, pushLease)
	defer cancel()
	for {
		// After any other failure the leases expire, and the messages are delivered again.
		if err := reportLeases(ctx, r, report, request); fault.CodeOf(err) != apipb.Code_OVERLOADED {
			return
		}
		select {
		case <-time.After(overloadPause):
		case <-ctx.Done():
			return
		}
	}
}

// reportLeases tells each shard of the leases that it gave.
func reportLeases(ctx context.Context, r *router, report leaderCall[*apipb.AckRequest, *apipb.Empty], request *apipb.AckRequest) error {
	_, err := onHandles(ctx, r, request.Handles, func(parts []spread.Part) (*apipb.Empty, error) {
		_, errs := onParts(r, parts, func(shard *dispatcher, handles []string) (*apipb.Empty, error) {
			return report.call(ctx, shard, withHandles(request, handles))
		})
		return nil, cmp.Or(errs...)
	})
	return err
}
