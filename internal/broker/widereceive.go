package broker

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/broker/leader"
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
	mayRepeat := request.Push && request.AttemptId != ""
	request = request.CloneVT() // A question that is cancelled may read it after the return.
	if request.AttemptId == "" {
		request.AttemptId = rand.Text()
	}
	attempt := leader.AttemptID(request)
	own, polled := make([]polledShard, len(shards)), make([]widepoll.Shard, len(shards))
	for i, shard := range shards {
		shard.skipped.remove(attempt)
		own[i] = polledShard{shard: shard, request: request, end: end}
		if polled[i] = &own[i]; request.PreferShard == nil || *request.PreferShard != shard.id || shard.route.Load().local == nil {
			continue
		}
		response, err := own[i].take(ctx, min(preferredWait, time.Until(end)))
		if len(response.GetDeliveries())+len(response.GetTooLarge()) > 0 || fault.CodeOf(err) == apipb.Code_OUTCOME_UNKNOWN {
			return response, err
		}
	}
	response, err := widepoll.Run(ctx, polled, end, polling.Done())
	switch {
	case err != nil:
	case len(response.Deliveries) == 0 && polling.Err() != nil:
		return nil, errStopping
	case len(response.Deliveries) > 0 && mayRepeat:
		for i, shard := range shards {
			if shard.id != response.Deliveries[0].Shard && !own[i].lacksAttempt.Load() {
				shard.skipped.add(shard, attempt)
			}
		}
	}
	return response, err
}

// polledShard implements widepoll.Shard. Its calls run at once, so each has a copy of the request.
type polledShard struct {
	shard   *dispatcher
	request *apipb.ReceiveRequest
	end     time.Time
	// lacksAttempt is set once the shard has said that the attempt id has no lease there.
	lacksAttempt atomic.Bool
}

func (p *polledShard) Peek(ctx context.Context) (*forwardpb.Prospect, error) {
	prospect, err := p.ask(ctx, peekCall)
	p.lacksAttempt.Store(err == nil && !prospect.Repeat)
	return prospect, err
}

func (p *polledShard) Watch(ctx context.Context) (*forwardpb.Prospect, error) {
	return p.ask(ctx, watchCall)
}

func (p *polledShard) ask(ctx context.Context, question leaderCall[*apipb.ReceiveRequest, *forwardpb.Prospect]) (*forwardpb.Prospect, error) {
	request := p.request.CloneVT()
	prospect, err := question.callWith(ctx, p.shard, request, waitUntil(request, p.end))
	return prospect, unsent(err)
}

func (p *polledShard) Take(ctx context.Context) (*apipb.ReceiveResponse, error) {
	return p.take(ctx, 0)
}

func (p *polledShard) take(ctx context.Context, wait time.Duration) (*apipb.ReceiveResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, takeTimeout)
	defer cancel()
	request := p.request.CloneVT()
	return receiveCall.callWith(ctx, p.shard, request, waitUntil(request, time.Now().Add(wait)))
}

func (p *polledShard) SilentFor() time.Duration { return p.shard.silentFor() }

func (p *polledShard) NoteSilence(since time.Time) { p.shard.noteSilence(since) }
