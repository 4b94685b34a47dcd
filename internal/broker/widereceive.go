package broker

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/ferrymq/ferry/internal/broker/widepoll"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

const (
	// preferredWait is how long a receive waits on the shard that it prefers before it asks the others.
	preferredWait = 25 * time.Millisecond
	// takeTimeout keeps a shard that dies from holding a receive for the rest of its wait.
	takeTimeout = 10 * time.Second
)

var (
	peekCall  = onLeader(forwardpb.LeaderServer.Peek)
	watchCall = onLeader(forwardpb.LeaderServer.Watch)
)

// pollAll is pollUntil for a topic of several shards.
func pollAll(ctx, polling context.Context, shards []*dispatcher, request *apipb.ReceiveRequest, end time.Time) (*apipb.ReceiveResponse, error) {
	if request.AttemptId == "" {
		request.AttemptId = rand.Text()
	}
	request = request.CloneVT() // A question that is cancelled may read it after the return.
	polled := make([]widepoll.Shard, len(shards))
	for i, shard := range shards {
		one := polledShard{shard, request, end}
		if polled[i] = one; request.PreferShard == nil || *request.PreferShard != shard.id || shard.route.Load().local == nil {
			continue
		}
		response, err := one.take(ctx, min(preferredWait, time.Until(end)))
		if len(response.GetDeliveries())+len(response.GetTooLarge()) > 0 || fault.CodeOf(err) == apipb.Code_OUTCOME_UNKNOWN {
			return response, err
		}
	}
	response, err := widepoll.Run(ctx, polled, end, polling.Done())
	if err == nil && len(response.Deliveries) == 0 && polling.Err() != nil {
		return nil, errStopping
	}
	return response, err
}

// polledShard implements widepoll.Shard. Its calls run at once, so each has a copy of the request.
type polledShard struct {
	shard   *dispatcher
	request *apipb.ReceiveRequest
	end     time.Time
}

func (p polledShard) Peek(ctx context.Context) (*forwardpb.Prospect, error) {
	return p.ask(ctx, peekCall)
}

func (p polledShard) Watch(ctx context.Context) (*forwardpb.Prospect, error) {
	return p.ask(ctx, watchCall)
}

func (p polledShard) ask(ctx context.Context, question leaderCall[*apipb.ReceiveRequest, *forwardpb.Prospect]) (*forwardpb.Prospect, error) {
	request := p.request.CloneVT()
	prospect, err := question.callWith(ctx, p.shard, request, waitUntil(request, p.end))
	return prospect, unsent(err)
}

func (p polledShard) Take(ctx context.Context) (*apipb.ReceiveResponse, error) { return p.take(ctx, 0) }

func (p polledShard) take(ctx context.Context, wait time.Duration) (*apipb.ReceiveResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, takeTimeout)
	defer cancel()
	request := p.request.CloneVT()
	return receiveCall.callWith(ctx, p.shard, request, waitUntil(request, time.Now().Add(wait)))
}

func (p polledShard) Silent() bool { return p.shard.silent.Load() }

func (p polledShard) NoteSilence() { p.shard.noteSilence() }
