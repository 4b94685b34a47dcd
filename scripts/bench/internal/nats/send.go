package nats

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"

	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

const (
	idHeader = "Nats-Msg-Id"
	// The operations of a fast batch.
	fastStart, fastAppend, fastEnd = 0, 1, 3
)

// publisher sends from one goroutine, so that messages share writes to the socket.
type publisher struct {
	*topic
	sending system.SendConfig
	feed    system.Feed
	inbox   string
	// message is reused. id and schedule are its headers' values.
	message      nats.Msg
	id, schedule []string
	// window holds a token for each request in flight.
	window chan struct{}
	// published counts messages, which is how a fast batch numbers them.
	published int

	mu sync.Mutex
	// pending holds the unanswered requests, by sequence number.
	pending map[int]*pendingRequest
}

type pendingRequest struct {
	request    system.Request
	sent       time.Time
	unanswered int
}

// Send publishes with an ack for each message. A fast batch instead lasts for the
// whole load, and has one ack for each request's worth of stored messages.
func (t *topic) Send(ctx context.Context, sending system.SendConfig, feed system.Feed) error {
	p := &publisher{
		topic: t, sending: sending, feed: feed, inbox: "_I." + nuid.Next()[14:] + ".", id: []string{""}, schedule: []string{""},
		window: make(chan struct{}, sending.InFlight), pending: make(map[int]*pendingRequest),
	}
	p.message = nats.Msg{Subject: t.subject, Header: nats.Header{idHeader: p.id}}
	if sending.Due != nil {
		p.message.Header["Nats-Schedule"], p.message.Header["Nats-Schedule-Target"] = p.schedule, []string{t.subject}
	}
	onReply := p.onAck
	if t.spec.FastBatch {
		onReply = p.onFlow
	}
	replies, err := t.api.Conn().Subscribe(p.inbox+">", onReply)
	if err != nil {
		return err
	}
	defer func() { _ = replies.Unsubscribe() }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go p.expire(ctx)
	return p.run(ctx)
}

func (p *publisher) run(ctx context.Context) error {
	for key := 0; ; key++ {
		if err := p.reserve(ctx); err != nil {
			return err
		}
		request, more := p.feed.Next()
		if !more {
			break
		}
		p.mu.Lock()
		p.pending[key] = &pendingRequest{request: request, sent: time.Now(), unanswered: p.sending.Batch}
		p.mu.Unlock()
		if err := p.publish(key, request); err != nil {
			return err
		}
	}
	for range p.sending.InFlight - 1 {
		if err := p.reserve(ctx); err != nil {
			return err
		}
	}
	if p.spec.FastBatch && p.published > 0 {
		return p.api.Conn().PublishRequest(p.subject, p.fastReply(p.published+1, fastEnd), nil)
	}
	return nil
}

func (p *publisher) reserve(ctx context.Context) error {
	select {
	case p.window <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *publisher) publish(key int, request system.Request) error {
	p.message.Reply = p.inbox + strconv.Itoa(key)
	for number := request.First; number < request.First+p.sending.Batch; number++ {
		p.published++
		p.id[0], p.message.Data = p.sending.Ledger.ID(number), p.sending.Ledger.Body(number)
		if p.sending.Due != nil {
			p.message.Subject = p.timerSubject(p.id[0])
			p.schedule[0] = "@at " + p.sending.Due(number).UTC().Format(time.RFC3339Nano)
		}
		switch {
		case p.spec.FastBatch && p.published == 1:
			p.message.Reply = p.fastReply(p.published, fastStart)
		case p.spec.FastBatch:
			p.message.Reply = p.fastReply(p.published, fastAppend)
		}
		if err := p.api.Conn().PublishMsg(&p.message); err != nil {
			return err
		}
	}
	return nil
}

// fastReply is PREFIX.BATCH.MESSAGES-AN-ACK.ON-A-GAP.SEQUENCE.OPERATION.$FI.
func (p *publisher) fastReply(sequence, operation int) string {
	return p.inbox + strconv.Itoa(p.sending.Batch) + ".fail." + strconv.Itoa(sequence) + "." + strconv.Itoa(operation) + ".$FI"
}

func (p *publisher) onAck(reply *nats.Msg) {
	key, _ := strconv.Atoi(strings.TrimPrefix(reply.Subject, p.inbox))
	p.mu.Lock()
	defer p.mu.Unlock()
	request := p.pending[key]
	switch {
	case request == nil:
	case !bytes.HasPrefix(reply.Data, []byte(`{"stream":`)):
		p.complete(key, refusal(reply))
	default:
		if request.unanswered--; request.unanswered == 0 {
			p.complete(key, nil)
		}
	}
}

func (p *publisher) onFlow(reply *nats.Msg) {
	var flow struct {
		Type   string `json:"type"`
		Stored int    `json:"seq"`
	}
	acked := json.Unmarshal(reply.Data, &flow) == nil && flow.Type == "ack"
	p.mu.Lock()
	defer p.mu.Unlock()
	for key := range p.pending {
		switch {
		case !acked:
			p.complete(key, refusal(reply))
		case (key+1)*p.sending.Batch <= flow.Stored:
			p.complete(key, nil)
		}
	}
}

func refusal(reply *nats.Msg) error {
	return fmt.Errorf("NATS answered %s%s", reply.Header.Get("Status"), reply.Data)
}

// complete reports a pending request's outcome, and frees its place in the window. The caller holds mu.
func (p *publisher) complete(key int, err error) {
	p.feed.Done(p.pending[key].request, err)
	delete(p.pending, key)
	<-p.window
}

var errUnanswered = errors.New("NATS did not answer")

// expire times out pending requests. Through a follower the timeout is short, since NATS drops what is sent
// while it has no leader.
func (p *publisher) expire(ctx context.Context) {
	limit := system.SendTimeout
	if p.spec.ViaFollower {
		limit = apiTimeout
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(250 * time.Millisecond):
		}
		p.mu.Lock()
		for key, request := range p.pending {
			if time.Since(request.sent) > limit {
				p.complete(key, errUnanswered)
			}
		}
		p.mu.Unlock()
	}
}
