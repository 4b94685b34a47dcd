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
	// resetNotice lets a reset follow a poll that crossed the reply. It also lets most
	// messages be acked, which saves their renewal.
	resetNotice = 50 * time.Millisecond
	// deadlineSlack allows for a client's deadline being earlier than it looks here.
	deadlineSlack = 200 * time.Millisecond
	// crossing is how long after a reply a client's bytes may still be older than it.
	crossing = time.Second
	// verdictAfter is inside the first lease, of 30 s, and past the 24 s in which some
	// clients regain a lost reply by repeating its attempt id.
	verdictAfter = 25 * time.Second
	// A reply past this many handles is not followed, and keeps its short leases.
	mostFollowedHandles = 250_000
)

// replies follows the replies to push consumers until each is known to have arrived,
// or is given up for lost. That one was written proves nothing, and the protocol has
// no receipt for it. But a consumer polls a queue again as soon as it has the reply,
// and a connection that has lost one carries no more polls.
type replies struct {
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

// sign is what a client has shown of one reply.
type sign int

const (
	noSign sign = iota
	pollsOn
	missed
)

type reply struct {
	loop      pollLoop
	leases    *apipb.AckRequest
	attemptID string
	// deadline is when its client stops waiting for it, or zero.
	written, deadline time.Time
	// quiet is for a client that may send nothing for a whole lease.
	quiet   bool
	sign    sign
	verdict *time.Timer
}

func newReplies(broker Broker) *replies {
	return &replies{broker: broker, waiting: make(map[pollLoop][]*reply)}
}

// follow takes a reply that has just been written, whole or not.
func (r *replies) follow(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest, deliveries []*apipb.Delivery, whole bool) {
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
	if r.handles+len(deliveries) > mostFollowedHandles {
		return
	}
	r.handles += len(deliveries)
	sent.verdict = time.AfterFunc(verdictAfter, func() { r.judge(sent) })
	if whole {
		r.waiting[sent.loop] = append(r.waiting[sent.loop], sent)
	} else {
		sent.sign = missed
	}
}

// polled notes what a new poll shows of the replies before it.
func (r *replies) polled(ctx context.Context, from target, request *rmqpb.ReceiveMessageRequest) {
	loop := loopOf(ctx, from, request)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, sent := range r.waiting[loop] {
		timedOut := !sent.deadline.IsZero() && time.Until(sent.deadline) < deadlineSlack
		if repeated := sent.attemptID != "" && sent.attemptID == request.GetAttemptId(); repeated || timedOut {
			sent.sign = missed
		} else if sent.sign = pollsOn; sent.verdict.Stop() {
			sent.verdict.Reset(resetNotice)
		}
	}
	delete(r.waiting, loop)
}

func (r *replies) judge(sent *reply) {
	switch arrived, final := r.weigh(sent); {
	case arrived:
		r.broker.Delivered(sent.leases)
	case final:
		r.broker.Undelivered(sent.leases)
	}
}

// weigh leaves a reply that seems lost its full time, since it may yet be acked.
func (r *replies) weigh(sent *reply) (arrived, final bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	link := sent.loop.link
	if sent.sign == noSign {
		// A consumer with no room for more does not poll, but its connection goes on working.
		arrived = link.Open() && (sent.quiet || link.HeardSince(sent.written.Add(crossing)))
		if r.waiting[sent.loop] = slices.DeleteFunc(r.waiting[sent.loop], func(other *reply) bool { return other == sent }); len(r.waiting[sent.loop]) == 0 {
			delete(r.waiting, sent.loop)
		}
	} else {
		arrived = link.Open() && sent.sign == pollsOn
	}
	if left := verdictAfter - time.Since(sent.written); !arrived && left > 0 {
		sent.sign = missed
		sent.verdict.Reset(left)
		return false, false
	}
	r.handles -= len(sent.leases.Handles)
	return arrived, true
}
