package rocketmq

import (
	"context"
	"io"
	"net"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/listener"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const pollDeadline = 23 * time.Second

// replyStream is a receive's stream that calls sent with the count of its frames.
type replyStream struct {
	grpc.ServerStream
	ctx    context.Context
	frames int
	sent   func(frames int) error
}

func (s *replyStream) Context() context.Context { return s.ctx }

func (s *replyStream) Send(*rmqpb.ReceiveMessageResponse) error {
	s.frames++
	return s.sent(s.frames)
}

// pusher is a push consumer on one connection. Only its first poll finds messages.
type pusher struct {
	*fakeNode
	language     string
	near, far    net.Conn
	polls        int
	failAt, quit int
}

func (p *pusher) connect() {
	near, far := net.Pipe()
	p.near, p.far = listener.Watch(near), far
}

func (p *pusher) poll(change ...func(*rmqpb.ReceiveMessageRequest)) {
	ctx := peer.NewContext(incoming(p.t, "me", languageHeader, p.language), &peer.Peer{LocalAddr: p.near.LocalAddr()})
	ctx, leave := context.WithTimeout(ctx, pollDeadline)
	defer leave()
	request := simplePoll("orders", "billing", 0)
	request.AutoRenew, request.AttemptId = true, new(strconv.Itoa(p.polls))
	for _, change := range change {
		change(request)
	}
	if p.broker.deliveries = nil; p.polls == 0 {
		p.broker.deliveries = []*apipb.Delivery{{Handle: "h0"}, {Handle: "h1"}}
	}
	p.polls++
	_ = p.handler.ReceiveMessage(request, &replyStream{ctx: ctx, sent: func(frames int) error {
		switch frames {
		case p.failAt:
			return io.ErrClosedPipe
		case p.quit:
			leave()
		}
		return nil
	}})
}

func (p *pusher) heartbeatAfter(wait time.Duration) {
	time.Sleep(wait)
	go func() { _, _ = p.far.Write([]byte{0}) }()
	_, err := p.near.Read(make([]byte, 1))
	check(p.t, err)
}

func (p *pusher) reset() { check(p.t, p.near.Close()) }

func (p *pusher) verdicts() []proto.Message {
	synctest.Wait()
	p.broker.mu.Lock()
	defer p.broker.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.broker.requests), func(request proto.Message) bool {
		_, isPoll := request.(*apipb.ReceiveRequest)
		return isPoll
	})
}

func TestAPushReplyIsConfirmedOnlyOnceItHasArrived(t *testing.T) {
	type request = rmqpb.ReceiveMessageRequest
	leases := &apipb.AckRequest{Topic: "orders", Group: "billing", Handles: []string{"h0", "h1"}}
	arrived, lost := proto.Message(leases), undelivered(leases)
	for name, c := range map[string]struct {
		play func(*pusher)
		want proto.Message
		at   time.Duration
	}{
		"it polls on":         {func(p *pusher) { p.poll(); p.poll() }, arrived, resetWait},
		"its cache is full":   {func(p *pusher) { p.poll(); p.heartbeatAfter(10 * time.Second) }, arrived, decideAfter},
		"Rust says nothing":   {func(p *pusher) { p.language = "RUST"; p.poll() }, arrived, decideAfter},
		"Rust is reset":       {func(p *pusher) { p.language = "RUST"; p.poll(); p.reset() }, lost, decideAfter},
		"a reset":             {func(p *pusher) { p.poll(); p.reset(); p.connect(); p.poll() }, lost, decideAfter},
		"a poll crosses it":   {func(p *pusher) { p.poll(); p.poll(); p.reset() }, lost, decideAfter},
		"a call crosses it":   {func(p *pusher) { p.poll(); p.heartbeatAfter(crossingTime / 2) }, lost, decideAfter},
		"the network is dead": {func(p *pusher) { p.poll(); p.connect(); p.poll() }, lost, decideAfter},
		"it comes too late":   {func(p *pusher) { p.poll(); p.heartbeatAfter(pollDeadline); p.poll() }, lost, decideAfter},
		"it is asked for again": {func(p *pusher) {
			p.poll()
			p.poll(func(r *request) { r.AttemptId = new("0") })
		}, lost, decideAfter},
		"another queue is polled": {func(p *pusher) {
			p.poll()
			p.poll(func(r *request) { r.MessageQueue.Broker = &rmqpb.Broker{Name: "ferry-1"} })
		}, lost, decideAfter},
		"a message fails":      {func(p *pusher) { p.failAt = 3; p.poll(); p.poll() }, lost, decideAfter},
		"the last frame fails": {func(p *pusher) { p.failAt = 4; p.poll(); p.poll() }, lost, decideAfter},
		"the client has left":  {func(p *pusher) { p.quit = 4; p.poll(); p.poll() }, lost, decideAfter},
		"a simple consumer":    {func(p *pusher) { p.poll(func(r *request) { r.AutoRenew = false }); p.poll() }, nil, decideAfter},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, began := &pusher{fakeNode: newFakeNode(t, &fakeBroker{}), language: "GOLANG"}, time.Now()
				p.connect()
				c.play(p)
				time.Sleep(time.Until(began.Add(c.at - time.Millisecond)))
				if early := p.verdicts(); len(early) > 0 {
					t.Fatalf("got %v before %v", early, c.at)
				}
				for _, wait := range []time.Duration{time.Millisecond, time.Hour} {
					time.Sleep(wait)
					if got := p.verdicts(); c.want == nil && len(got) > 0 || c.want != nil && (len(got) != 1 || !proto.Equal(got[0], c.want)) {
						t.Fatalf("got %v, want %v", got, c.want)
					}
				}
				if kept := p.handler.replies; kept.handles != 0 || len(kept.waiting) != 0 {
					t.Errorf("%d handles and %d loops are still followed", kept.handles, len(kept.waiting))
				}
			})
		})
	}
}
