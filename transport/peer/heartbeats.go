package peer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// batchTimeout only ends a call that all of its callers have given up.
const batchTimeout = 10 * time.Second

// errSendAlone says that a batch did not get as far as a heartbeat.
var errSendAlone = errors.New("send the heartbeat by itself")

// heartbeats makes one message of the heartbeats that a node's groups send to one peer.
//
// Raft pauses for a random time after each answer. A heartbeat waits here until the other groups'
// have come, and at most until Raft's longest pause would have ended. They are answered together,
// so they stay in step, and no follower waits longer for one than it might have anyway.
type heartbeats struct {
	// A group that has sent a peer no heartbeat for expectFor is no longer waited for.
	expectFor time.Duration

	mu        sync.Mutex
	byAddress map[string]*gathering
}

// gathering is the next batch to one peer.
type gathering struct {
	// seen is when each group last had a heartbeat that could wait.
	seen    map[uint32]time.Time
	waiting []*heartbeat
}

type heartbeat struct {
	request *peerpb.HeartbeatRequest
	restamp func()
	// done is closed once the outcome is set.
	done     chan struct{}
	response *peerpb.HeartbeatResponse
	err      error
}

func newHeartbeats() *heartbeats {
	return &heartbeats{expectFor: time.Second, byAddress: map[string]*gathering{}}
}

func (h *heartbeats) send(ctx context.Context, c client, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	if slack, given := rpc.SlackOf(ctx); given {
		beat := &heartbeat{request: request, restamp: slack.Restamp, done: make(chan struct{})}
		if response, err := h.sendInBatch(ctx, c, beat, slack.Until); !errors.Is(err, errSendAlone) {
			return response, err
		}
		slack.Restamp()
	}
	return call[peerpb.HeartbeatResponse](ctx, c, controlLane, peerpb.Peer_Heartbeat_FullMethodName, request)
}

func (h *heartbeats) sendInBatch(ctx context.Context, c client, beat *heartbeat, until time.Time) (*peerpb.HeartbeatResponse, error) {
	alone, complete := h.join(c.address, beat)
	if alone {
		return nil, errSendAlone
	} else if complete {
		until = time.Time{}
	}
	// It fires even if this caller has left, so that nothing stays behind.
	leave := time.AfterFunc(time.Until(until), func() { sendBatch(c, h.take(c.address, beat)) })
	select {
	case <-beat.done:
		leave.Stop()
		return beat.response, beat.err
	case <-ctx.Done():
		return nil, fromStatus(ctx.Err(), c.address, true)
	}
}

// join adds a heartbeat to the next batch, unless no other group sends any to that peer.
func (h *heartbeats) join(address string, beat *heartbeat) (alone, complete bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	stale := func(_ uint32, at time.Time) bool { return now.Sub(at) > h.expectFor }
	next := h.byAddress[address]
	if next == nil {
		maps.DeleteFunc(h.byAddress, func(_ string, old *gathering) bool {
			maps.DeleteFunc(old.seen, stale)
			return len(old.seen) == 0 && len(old.waiting) == 0
		})
		next = &gathering{seen: map[uint32]time.Time{}}
		h.byAddress[address] = next
	}
	maps.DeleteFunc(next.seen, stale)
	if next.seen[beat.request.Route.Shard] = now; len(next.seen) == 1 {
		return true, false
	}
	next.waiting = append(next.waiting, beat)
	return false, len(next.waiting) >= len(next.seen)
}

// take returns the batch that a heartbeat waits in, or nil if that has left.
func (h *heartbeats) take(address string, beat *heartbeat) (batch []*heartbeat) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if next := h.byAddress[address]; next != nil && slices.Contains(next.waiting, beat) {
		batch, next.waiting = next.waiting, nil
	}
	return batch
}

func sendBatch(c client, batch []*heartbeat) {
	if len(batch) == 0 {
		return
	}
	request := &peerpb.HeartbeatBatch{}
	for _, beat := range batch {
		beat.restamp()
		request.Heartbeats = append(request.Heartbeats, beat.request)
	}
	ctx, cancel := context.WithTimeout(context.Background(), batchTimeout)
	defer cancel()
	reply, err := call[peerpb.HeartbeatAnswers](ctx, c, controlLane, peerpb.Peer_Heartbeats_FullMethodName, request)
	for i, beat := range batch {
		switch {
		case err != nil:
			beat.err = err
		case i >= len(reply.Answers):
			beat.err = errSendAlone
		case reply.Answers[i].Response == nil:
			beat.err = cmp.Or(fault.Decode(reply.Answers[i].Fault), errSendAlone)
		default:
			beat.response = reply.Answers[i].Response
		}
		close(beat.done)
	}
}

// Heartbeats leaves out the answers from the first one that is slow. The caller repeats those one by one.
func (s *server) Heartbeats(ctx context.Context, batch *peerpb.HeartbeatBatch) (*peerpb.HeartbeatAnswers, error) {
	if len(batch.Heartbeats) > 4*shardid.Limit {
		return nil, toStatus(rpc.Malformed("it has %d heartbeats", len(batch.Heartbeats)))
	}
	ctx, cancel := context.WithTimeout(ctx, s.answerWithin)
	defer cancel()
	answers, ended := make(chan *peerpb.HeartbeatAnswer, len(batch.Heartbeats)), make(chan struct{})
	go func() {
		defer close(ended)
		for _, request := range batch.Heartbeats {
			var response *peerpb.HeartbeatResponse
			local, err := s.admit(request)
			if err == nil {
				response, err = local.Heartbeat(ctx, request)
			}
			if ctx.Err() != nil {
				return
			}
			answers <- &peerpb.HeartbeatAnswer{Response: response, Fault: fault.Encode(err)}
		}
	}()
	select {
	case <-ended:
	case <-ctx.Done():
	}
	reply := &peerpb.HeartbeatAnswers{}
	for range len(answers) {
		reply.Answers = append(reply.Answers, <-answers)
	}
	return reply, nil
}
