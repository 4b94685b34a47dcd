package rocketmq

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	// resetWait allows for a connection reset that follows a poll which crossed the reply
	// in flight. Most messages are also acked in this time, and need no renewal.
	resetWait = 50 * time.Millisecond
	// deadlineSlack allows for a client's deadline being earlier than it looks here.
	deadlineSlack = 200 * time.Millisecond
	// crossingTime is how long after a reply the bytes read from a client may still
	// predate that reply.
	crossingTime = time.Second
	// decideAfter is shorter than the first lease, 30 s, and longer than the 24 s in which
	// some clients recover a lost reply by repeating its attempt id.
	decideAfter = 25 * time.Second
	// Past this many handles, replies are not tracked and keep their short leases.
	maxTrackedHandles = 250_000
)

// replyTracker tracks each reply to a push consumer until it is known to have arrived or
// is presumed lost. A successful write proves nothing, and the protocol does not
// acknowledge replies. But a consumer polls a queue again as soon as it has the reply, and
// a connection that lost a reply carries no more polls.
type replyTracker struct {
	broker Broker

	mu      sync.Mutex
	waiting map[pollLoop][]*reply
	handles int
}

// pollLoop is one client's polls of one queue, on one connection.
type pollLoop struct {
	target
	link            *listener.Link
	clientID, queue string
}

func loopOf(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest) pollLoop {
	loop := pollLoop{target: from, clientID: grpcx.Header(ctx, clientIDHeader), queue: request.GetMessageQueue().GetBroker().GetName()}
	if connection, ok := peer.FromContext(ctx); ok {
		loop.link, _ = connection.LocalAddr.(*listener.Link)
	}
	return loop
}

// evidence is what a client's later polls show about one reply.
type evidence int

const (
	noEvidence evidence = iota
	polledAgain
	missed
)

type reply struct {
	loop      pollLoop
	leases    *apipb.AckRequest
	attemptID string
	// deadline is the poll's deadline, or zero.
	written, deadline time.Time
	// quiet is true for a client that may send nothing for a whole lease.
	quiet    bool
	evidence evidence
	decision *time.Timer
}

func newReplyTracker(broker Broker) *replyTracker {
	return &replyTracker{broker: broker, waiting: make(map[pollLoop][]*reply)}
}

// track starts tracking a reply that was just written. whole is false if the write failed.
func (r *replyTracker) track(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest, deliveries []*apipb.Delivery, whole bool) {
	sent := &reply{
		loop: loopOf(ctx, from, request), attemptID: request.GetAttemptId(), written: time.Now(),
		quiet: libraryOf(ctx).RareHeartbeat,
	}
	sent.deadline, _ = ctx.Deadline()
	sent.leases = &apipb.AckRequest{Topic: sent.loop.topic, Group: sent.loop.group, Handles: make([]string, len(deliveries))}
	for i, delivery := range deliveries {
		sent.leases.Handles[i] = delivery.Handle
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.handles+len(deliveries) > maxTrackedHandles {
		return
	}
	r.handles += len(deliveries)
	sent.decision = time.AfterFunc(decideAfter, func() { r.decide(sent) })
	if whole {
		r.waiting[sent.loop] = append(r.waiting[sent.loop], sent)
	} else {
		sent.evidence = missed
	}
}

// polled records what a new poll implies about the earlier replies of the same loop.
func (r *replyTracker) polled(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest) {
	loop := loopOf(ctx, from, request)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sent := range r.waiting[loop] {
		timedOut := !sent.deadline.IsZero() && time.Until(sent.deadline) < deadlineSlack
		if repeated := sent.attemptID != "" && sent.attemptID == request.GetAttemptId(); repeated || timedOut {
			sent.evidence = missed
		} else if sent.evidence = polledAgain; sent.decision.Stop() {
			sent.decision.Reset(resetWait)
		}
	}
	delete(r.waiting, loop)
}

func (r *replyTracker) decide(sent *reply) {
	switch arrived, final := r.evaluate(sent); {
	case arrived:
		r.broker.Delivered(sent.leases)
	case final:
		r.broker.Undelivered(sent.leases)
	}
}

// evaluate decides whether a reply arrived. A reply that seems lost gets the full
// decideAfter, since its messages may still be acked.
func (r *replyTracker) evaluate(sent *reply) (arrived, final bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	link := sent.loop.link
	if sent.evidence == noEvidence {
		// A consumer whose buffer is full does not poll, but its connection stays active.
		arrived = link.Open() && (sent.quiet || link.HeardSince(sent.written.Add(crossingTime)))
		if r.waiting[sent.loop] = slices.DeleteFunc(r.waiting[sent.loop], func(other *reply) bool { return other == sent }); len(r.waiting[sent.loop]) == 0 {
			delete(r.waiting, sent.loop)
		}
	} else {
		arrived = link.Open() && sent.evidence == polledAgain
	}
	if left := decideAfter - time.Since(sent.written); !arrived && left > 0 {
		sent.evidence = missed
		sent.decision.Reset(left)
		return false, false
	}
	r.handles -= len(sent.leases.Handles)
	return arrived, true
}
