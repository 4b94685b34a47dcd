package client

import (
	"context"
	"iter"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// SendAll stores any number of messages in order, and stops at the first failure. It pipelines atomic
// requests of up to 1,000 messages, and passes the receipts of each to onStored, which may be nil.
//
// The first stored messages are stored, the next unknown may be, and no later one is. When ctx ends,
// SendAll waits for the requests that are under way, so that it adds nothing to unknown. On a topic of
// several shards each request is split by shard, and counts as unknown if only some parts are stored.
func (c *Client) SendAll(ctx context.Context, topic string, messages iter.Seq[Message], onStored func([]Receipt)) (stored, unknown int, _ error) {
	if !c.loops.add() {
		return 0, 0, ErrClosed
	}
	defer c.loops.running.Done()
	c.producer.awaitLanes(topic)
	ch := chain{client: c, topic: topic, onStored: onStored}
	var stopped error
	for b := range c.producer.fullBatches(messages) {
		if ch.makeRoom(len(*b.encoded)); ctx.Err() != nil {
			stopped = &failure{cause: ctx.Err(), kind: kindOf(ctx.Err())}
		} else if c.closing.Err() != nil {
			stopped = ErrClosed
		}
		if stopped != nil || ch.err != nil {
			break
		}
		ch.start(b)
	}
	for len(ch.inFlight) > 0 {
		ch.endOldest()
	}
	if ch.err != nil {
		stopped = ch.err
	}
	return ch.stored, ch.unknown, stopped
}

// awaitLanes returns once a topic's earlier sends have ended.
func (p *producer) awaitLanes(topic string) {
	p.mu.Lock()
	newest := p.newestOf(topic)
	p.mu.Unlock()
	for _, b := range newest {
		<-b.done
	}
}

// fullBatches makes each batch as large as a request may be, since that is the unit of atomicity.
func (p *producer) fullBatches(messages iter.Seq[Message]) iter.Seq[*batch] {
	// These allow for the topic, the client id and the tokens, and for a message's tag and length.
	const mostBytes, framingBytes = limits.RequestBytes - 1024, 5
	return func(yield func(*batch) bool) {
		b, items := newBatch(new([]byte), true), 0
		for message := range messages {
			var wire apipb.Message
			message.fill(&wire, p.ids, time.Now())
			count, ownItems := len(b.messages), len(wire.Keys)+len(wire.Properties)
			if count == limits.Batch || count > 0 && (len(*b.encoded)+wire.SizeVT()+framingBytes > mostBytes || items+ownItems > limits.RequestItems) {
				if !yield(b) {
					return
				}
				b, items = newBatch(new([]byte), true), 0
			}
			b.add(&wire, false)
			items += ownItems
		}
		if len(b.messages) > 0 {
			yield(b)
		}
	}
}

// chain is the requests of one SendAll, each of which is stored only if the one before it is.
type chain struct {
	client   *Client
	topic    string
	onStored func([]Receipt)

	inFlight  []*sender
	bytes     int
	pipelines bool

	stored, unknown int
	err             error
	// broken says that a batch is known not to be stored, and so no later one is.
	broken bool
}

// makeRoom keeps no more bytes in flight than one request may have. So on a slow link, pipelining
// makes no request miss its timeout.
func (c *chain) makeRoom(bytes int) {
	for len(c.inFlight) > 0 && (!c.pipelines || len(c.inFlight) == mostInFlight || c.bytes+bytes > limits.RequestBytes || c.inFlight[0].batch.ended()) {
		c.endOldest()
	}
}

func (c *chain) start(b *batch) {
	var previous *batch
	if count := len(c.inFlight); count > 0 {
		previous = c.inFlight[count-1].batch
	}
	b.deadline = time.Now().Add(c.client.timeout)
	s := &sender{producer: c.client.producer, topic: c.topic, batch: b, needsPrevious: true}
	c.inFlight, c.bytes = append(c.inFlight, s), c.bytes+len(*b.encoded)
	go func() {
		defer close(b.done)
		s.send(previous)
	}()
}

func (c *chain) endOldest() {
	s := c.inFlight[0]
	b := s.batch
	<-b.done
	c.inFlight[0], c.inFlight, c.bytes = nil, c.inFlight[1:], c.bytes-len(*b.encoded)
	if c.err == nil {
		c.err = b.err()
	}
	switch {
	case c.err == nil:
		if c.stored, c.pipelines = c.stored+len(b.messages), s.keepsOrder; c.onStored != nil {
			c.onStored(b.receipts())
		}
	case c.broken || b.err() != nil && !s.unknown:
		c.broken = true
	default:
		c.unknown += len(b.messages)
	}
}
