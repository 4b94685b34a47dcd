package replica

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/cluster/diskguard"
	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/proposal"
)

const (
	// entryBytes ends an entry, unless its first request is larger by itself.
	entryBytes = 1 << 20
	// unappliedBytes bounds what a leader has accepted and not yet applied.
	unappliedBytes = 64 << 20
	// reserveBytes more are open to every command but a send, so that a flood of
	// sends cannot keep out the acks and timers that relieve it.
	reserveBytes = 8 << 20
	// requestOverhead makes the bound on bytes a bound on requests too.
	requestOverhead = 512
	// maxInFlight is how many entries may be pipelined. The margin is for the barriers of a
	// leader that stalls, and then serves again in the same term.
	maxInFlight = settledAfter / 2
	// fullInFlight is how many may be pipelined between near peers, if all but one are full.
	fullInFlight = 4
)

// Proposal is a command for the state machine.
type Proposal struct {
	// Command must not change once it is proposed.
	Command []byte
	Class   Class
	// Triggers names the piggybacks that should share the command's entry.
	Triggers []Trigger
	// OnQueued, if set, is called once the command has its place in the order of the log.
	OnQueued func()
}

// proposer is the group commit. Between near peers, the requests that queue while one entry is in
// flight go into the next. Between distant ones, several entries are spread over each round trip.
type proposer struct {
	*core
	running *instance
	disks   diskAdmission
	wake    lifecycle.Signal

	mu              sync.Mutex
	queue           []queuedRequest
	queuedBytes     int
	inFlightEntries int
	inFlightBytes   int
	pauses          int
	closed          bool
	piggybacks      piggybacks
	// roundTrip is the network's part of a commit.
	roundTrip time.Duration
	lastTaken time.Time
}

type queuedRequest struct {
	request   *proposal.Request
	bytes     int
	abandoned <-chan struct{}
	class     Class
	triggers  []Trigger
}

func newProposer(c *core, running *instance, disks diskAdmission) *proposer {
	return &proposer{core: c, running: running, disks: disks, wake: lifecycle.NewSignal(), piggybacks: piggybacks{}}
}

func (p *proposer) propose(ctx context.Context, next Proposal) (any, error) {
	if size := len(next.Command); size > limits.CommandBytes {
		return nil, fault.New(apipb.Code_REQUEST_TOO_LARGE, "the request takes %d bytes in the log, and the limit is %d; send less at a time",
			size, limits.CommandBytes)
	}
	request := proposal.NewRequest(next.Command)
	if err := p.enqueue(queuedRequest{request, request.Size() + requestOverhead, ctx.Done(), next.Class, next.Triggers}); err != nil {
		return nil, err
	}
	if next.OnQueued != nil {
		next.OnQueued()
	}
	return request.Wait(ctx)
}

func (p *proposer) enqueue(next queuedRequest) error {
	limit := unappliedBytes
	if next.class != Send {
		limit += reserveBytes
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return p.errNotLeader()
	}
	if held := p.queuedBytes + p.inFlightBytes; held+next.bytes > limit {
		return fault.New(apipb.Code_OVERLOADED, "the leader has %d bytes of requests waiting, and its limit is %d; nothing was done, so try again shortly",
			held, limit)
	}
	p.queue = append(p.queue, next)
	p.queuedBytes += next.bytes
	if p.batchReady() {
		p.wake.Raise()
	}
	return nil
}

// batchReady needs the lock. Between near peers it holds back a second entry until that is full,
// as sending it earlier would only cost more syncs for the same requests.
func (p *proposer) batchReady() bool {
	depth := depthFor(p.roundTrip)
	if p.queuedBytes >= entryBytes {
		depth = max(depth, fullInFlight)
	}
	return len(p.queue) > 0 && p.pauses == 0 && p.inFlightEntries < depth
}

// untilSpaced needs the lock. Without the spacing, a burst would use up the pipeline in its first
// moment, and the requests after that would wait out the round trip.
func (p *proposer) untilSpaced() time.Duration {
	depth := depthFor(p.roundTrip)
	if depth == 1 || p.inFlightEntries == 0 || p.queuedBytes >= entryBytes {
		return 0
	}
	return p.roundTrip/time.Duration(depth) - time.Since(p.lastTaken)
}

func (p *proposer) setRoundTrip(roundTrip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.roundTrip = roundTrip; p.batchReady() {
		p.wake.Raise()
	}
}

func (p *proposer) run(ctx context.Context) {
	waiters := p.life.NewWorkers(ctx)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		p.mu.Lock()
		ready, wait := p.batchReady(), p.untilSpaced()
		p.mu.Unlock()
		var spaced <-chan time.Time
		if ready && wait > 0 {
			timer.Reset(wait)
			spaced = timer.C
		} else if ready {
			// Yield, so that callers that are ready to run get into this entry.
			runtime.Gosched()
			if requests, bytes := p.takeBatch(p.disks.survey()); len(requests) > 0 {
				p.submit(waiters, requests, bytes)
			}
			continue
		}
		select {
		case <-p.wake:
		case <-spaced:
		case <-ctx.Done():
			return
		}
	}
}

// takeBatch removes one entry's worth of requests from the queue, if an entry may go now.
// Sends meet disk admission here, as the disks may have filled while the sends waited.
func (p *proposer) takeBatch(disks diskguard.Survey) (requests []*proposal.Request, bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.batchReady() {
		return nil, 0
	}
	taken := 0
	var triggers []Trigger
	for _, next := range p.queue {
		if len(requests) > 0 && bytes+next.bytes > entryBytes {
			break
		}
		taken++
		p.queuedBytes -= next.bytes
		select {
		case <-next.abandoned: // Its caller has given up, so spare the cluster the work.
			continue
		default:
		}
		if next.class == Send {
			if err := disks.AdmitSend(int64(p.inFlightBytes + bytes + next.bytes)); err != nil {
				next.request.Fail(err)
				continue
			}
		}
		requests = append(requests, next.request)
		bytes += next.bytes
		if len(p.piggybacks) > 0 {
			triggers = append(triggers, next.triggers...)
		}
	}
	clear(p.queue[:taken])
	p.queue = p.queue[taken:]
	if len(requests) > 0 {
		extra, extraBytes := p.piggybacks.take(triggers)
		requests, bytes = append(requests, extra...), bytes+extraBytes
		p.inFlightEntries++
		p.inFlightBytes += bytes
		p.lastTaken = time.Now()
	}
	return requests, bytes
}

// submit stamps a batch with cluster time, and gives it to Raft as one entry.
func (p *proposer) submit(waiters lifecycle.Workers, requests []*proposal.Request, bytes int) {
	batch := p.inFlight.Pack(p.clock.AsLeader(), requests)
	future := p.running.raft.Apply(batch.Data(), p.timeouts.Stall())
	waiters.Go(func() {
		err := p.running.await(future)
		p.complete(bytes)
		if errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrEnqueueTimeout) {
			batch.Fail(p.errNotLeader())
			return
		}
		// The entry may be in the log. If leadership was lost, the next leader either
		// commits the entry or causes a correction, and both answer the batch.
		select {
		case <-batch.Done():
		case <-p.running.stopping:
			batch.Fail(fault.New(apipb.Code_OUTCOME_UNKNOWN, "node %q stopped with the request in flight; it may still take effect", p.self.Name))
		}
	})
}

func (p *proposer) complete(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlightEntries--
	p.inFlightBytes -= bytes
	if p.batchReady() {
		p.wake.Raise()
	}
}

// pause lets requests queue, but sends no more entries until resume is called.
func (p *proposer) pause() (resume func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pauses++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pauses--
		p.wake.Raise()
	}
}

func (p *proposer) idle() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inFlightEntries == 0
}

func (p *proposer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	refusal := p.errNotLeader()
	for _, queued := range p.queue {
		queued.request.Fail(refusal)
	}
	p.queue, p.queuedBytes, p.closed = nil, 0, true
}
