package client

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardkey"
)

const (
	// bufferBytes bounds the messages that have no outcome yet, each counted with messageOverhead.
	bufferBytes     = 32 << 20
	messageOverhead = 256
	// A batch is full at batchBytes, or at limits.Batch messages.
	batchBytes = 256 << 10
	// mostInFlight bounds one lane's requests.
	mostInFlight = 8
	// shortestSpacing keeps the requests large where the cluster answers quickly.
	shortestSpacing = 2 * time.Millisecond
)

// mode is how a message was sent.
type mode int

const (
	awaited mode = iota
	detached
	// allOrNone messages have a batch to themselves, which is never split.
	allOrNone
)

// producer gathers each topic's messages into batches, and pipelines those. A batch leaves at once if
// none is in flight, and else when it is full or a fraction of a round trip has passed.
type producer struct {
	api      *adminclient.Client
	timeout  time.Duration
	clientID string
	ids      *adminclient.IDs
	room     *semaphore.Weighted
	buffers  sync.Pool

	replaceGate replaceGate

	mu      sync.Mutex
	lanes   map[laneKey]*lane
	layouts map[string]layout
	// pipelines is set once the cluster has said that it keeps pipelined sends in order.
	pipelines bool
	roundTrip time.Duration
	closed    bool
	// failed counts the detached messages that have failed since the last flush.
	failed       int
	firstFailure error
}

// laneKey names a place among the shards of one layout of a topic.
type laneKey struct {
	topic             string
	generation, place int
}

// lane is the batches for one of a topic's shards that have no outcome yet. They end in order.
type lane struct {
	laneKey
	// The first inFlight batches have left.
	batches  []*batch
	inFlight int
	leftAt   time.Time
	timer    *time.Timer
}

func newProducer(api *adminclient.Client, timeout time.Duration) *producer {
	return &producer{
		api: api, timeout: timeout, clientID: newClientID(), ids: adminclient.NewIDs(), room: semaphore.NewWeighted(bufferBytes),
		buffers: sync.Pool{New: func() any { return new([]byte) }}, lanes: make(map[laneKey]*lane), layouts: make(map[string]layout),
	}
}

// enqueue checks the messages first, so that few bad ones get into a batch with others.
func (p *producer) enqueue(ctx context.Context, topic string, messages []*apipb.Message, how mode) (Pending, error) {
	request := apipb.SendRequest{Topic: topic, Messages: messages}
	if err := limits.CheckSend(&request); err != nil {
		return Pending{}, public(err)
	}
	size := request.SizeVT()
	weight := int64(size + len(messages)*messageOverhead)
	if err := p.room.Acquire(ctx, weight); err != nil {
		return Pending{}, &failure{cause: fmt.Errorf("the message was not sent: %w", err), kind: kindOf(err)}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		p.room.Release(weight)
		return Pending{}, ErrClosed
	}
	known := p.layouts[topic]
	key := laneKey{topic: topic, generation: known.generation}
	if known.count() > 1 {
		key.place, _ = shardkey.PlaceSend(&request, known.count()) // The cluster refuses it too, unless the layout is stale.
	}
	l, now := p.lanes[key], time.Now()
	if l == nil {
		l = &lane{laneKey: key}
		p.lanes[key] = l
	}
	b := p.openBatch(l, size, how == allOrNone, limits.Replaces(messages[0]))
	pending := Pending{b, len(b.messages)}
	if pending.index == 0 {
		b.place, b.among, b.separable, b.behind = key.place, known.count(), how != allOrNone, slices.Clip(known.earlier)
	}
	for _, message := range messages {
		if b.add(message, how == detached); b.among > 1 {
			b.behind = append(b.behind, p.crossed(key, b.among, message)...)
		}
	}
	b.weight, b.deadline, b.sealed = b.weight+weight, now.Add(p.timeout), how == allOrNone || len(b.messages) == limits.Batch
	p.release(l, now)
	return pending, nil
}

// openBatch returns the batch that takes the next message. It needs the lock.
func (p *producer) openBatch(l *lane, size int, alone, replaces bool) *batch {
	if count := len(l.batches); count > 0 {
		last := l.batches[count-1]
		// The gate may refuse a batch, and other messages must not fail with it.
		apart := replaces != last.replaces && !p.replaceGate.open.Load()
		if last.sealed = last.sealed || alone || apart || len(*last.encoded)+size > batchBytes; !last.sealed {
			return last
		}
	}
	b := newBatch(p.buffers.Get().(*[]byte), alone)
	l.batches = append(l.batches, b)
	return b
}

// release starts the batches that may leave now. It needs the lock.
func (p *producer) release(l *lane, now time.Time) {
	for l.inFlight < len(l.batches) && (l.inFlight == 0 || p.pipelines && l.inFlight < mostInFlight) {
		next := l.batches[l.inFlight]
		var previous *batch
		if l.inFlight > 0 {
			previous = l.batches[l.inFlight-1]
			if wait := max(p.roundTrip/mostInFlight, shortestSpacing) - now.Sub(l.leftAt); wait > 0 && !next.sealed {
				p.releaseLater(l, wait)
				return
			}
		}
		l.inFlight, l.leftAt = l.inFlight+1, now
		go p.run(l, next, previous)
	}
}

func (p *producer) releaseLater(l *lane, wait time.Duration) {
	if l.timer == nil {
		l.timer = time.AfterFunc(wait, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			l.timer = nil
			p.release(l, time.Now())
		})
	}
}

// run sends a batch, and ends it after the previous one, which may be nil.
func (p *producer) run(l *lane, b, previous *batch) {
	runtime.Gosched() // Callers that are ready to run still get into the batch.
	p.mu.Lock()
	b.sealed = true
	p.mu.Unlock()
	for _, earlier := range b.behind {
		<-earlier.done
	}
	began := time.Now()
	s := sender{producer: p, topic: l.topic, batch: b}
	s.send(previous)
	p.buffers.Put(b.encoded)
	p.room.Release(b.weight)

	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.pipelines = p.pipelines || s.keepsOrder; s.keepsOrder {
		// One slow answer, as in an election, moves the estimate little.
		p.roundTrip += (min(now.Sub(began), 2*p.roundTrip+mostInFlight*shortestSpacing) - p.roundTrip) / 4
	}
	for _, message := range b.messages {
		if message.err != nil && message.detached {
			if p.failed++; p.failed == 1 {
				p.firstFailure = message.err
			}
		}
	}
	b.encoded, b.behind, b.keys = nil, nil, timerKeys{}
	close(b.done)
	l.batches[0] = nil
	if l.batches, l.inFlight = l.batches[1:], l.inFlight-1; len(l.batches) == 0 {
		delete(p.lanes, l.laneKey)
	}
	p.release(l, now)
}

func (p *producer) flush(ctx context.Context) error {
	p.mu.Lock()
	var newest []*batch
	for _, l := range p.lanes {
		newest = append(newest, l.batches[len(l.batches)-1])
	}
	p.mu.Unlock()
	for _, b := range newest {
		select {
		case <-b.done:
		case <-ctx.Done():
			return unknownOutcome(ctx.Err())
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	failed := p.failed
	if p.failed = 0; failed == 0 {
		return nil
	}
	return fmt.Errorf("%d of the messages given to SendAsync failed, the first with: %w", failed, p.firstFailure)
}

func (p *producer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
}
