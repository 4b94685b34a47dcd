package replica

import (
	"context"
	"errors"
	"runtime"
	"slices"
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
	// Token, if set, names the command, and After one that it must not overtake if that is queued.
	// Otherwise a small command may overtake a large send.
	Token, After uint64
	// OnQueued, if set, is called once the command is queued.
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
	large           largeSends
	// roundTrip is the network's part of a commit.
	roundTrip time.Duration
	lastTaken time.Time
}

type queuedRequest struct {
	request      *proposal.Request
	bytes        int
	abandoned    <-chan struct{}
	class        Class
	triggers     []Trigger
	token, after uint64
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
	if err := p.enqueue(queuedRequest{request, request.Size() + requestOverhead, ctx.Done(), next.Class, next.Triggers, next.Token, next.After}); err != nil {
		return nil, err
	}
	if next.OnQueued != nil {
		next.OnQueued()
	}
	return request.Wait(ctx)
}

func (p *proposer) enqueue(next queuedRequest) error {
	limit := p.sizes.proposals()
	if next.class != Send {
		limit += reserveBytes
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return p.errNotLeader()
	}
	if held := p.large.waitingBytes + p.queuedBytes + p.inFlightBytes; held+next.bytes > limit {
		return fault.New(apipb.Code_OVERLOADED, "the leader has %d bytes of requests waiting, and its limit is %d; nothing was done, so try again shortly",
			held, limit)
	}
	if !p.large.hold(next) {
		p.push(next)
	}
	p.wakeIfReady()
	return nil
}

// push, releaseLarge and wakeIfReady need the lock.
func (p *proposer) push(next queuedRequest) {
	p.queue = append(p.queue, next)
	p.queuedBytes += next.bytes
}

// releaseLarge returns how long the next large send pauses, or 0.
func (p *proposer) releaseLarge() (wait time.Duration) {
	for {
		next, released, wait := p.large.release()
		if !released {
			return wait
		}
		p.push(next)
	}
}

func (p *proposer) wakeIfReady() {
	if p.releaseLarge() > 0 || p.batchReady() {
		p.wake.Raise()
	}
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

// due needs the lock. It reports whether an entry may go now, or else may give a time after which to ask again.
func (p *proposer) due() (ready bool, wait time.Duration) {
	if wait = p.releaseLarge(); !p.batchReady() {
		return false, wait
	}
	wait = p.untilSpaced()
	return wait <= 0, wait
}

func (p *proposer) setRoundTrip(roundTrip time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.roundTrip = roundTrip
	p.wakeIfReady()
}

func (p *proposer) run(ctx context.Context) {
	waiters := p.life.NewWorkers(ctx)
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		p.mu.Lock()
		ready, wait := p.due()
		p.mu.Unlock()
		if ready {
			// Yield, so that callers that are ready to run get into this entry.
			runtime.Gosched()
			if requests, bytes, large := p.takeBatch(p.disks.survey()); len(requests) > 0 {
				p.submit(waiters, requests, bytes, large)
			}
			continue
		}
		var waited <-chan time.Time
		if wait > 0 {
			timer.Reset(wait)
			waited = timer.C
		}
		select {
		case <-p.wake:
		case <-waited:
		case <-ctx.Done():
			return
		}
	}
}

// takeBatch removes one entry's worth of requests from the queue, if an entry may go now.
// A large send is always alone in it.
func (p *proposer) takeBatch(disks diskguard.Survey) (requests []*proposal.Request, bytes int, large bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.batchReady() {
		return nil, 0, false
	}
	taken := 0
	var triggers []Trigger
	for _, next := range p.queue {
		if len(requests) > 0 && bytes+next.bytes > entryBytes {
			break
		}
		taken++
		p.queuedBytes -= next.bytes
		if !next.admit(disks, p.inFlightBytes+bytes) {
			if next.isLarge() {
				p.large.finish(0)
			}
			continue
		}
		requests, large = append(requests, next.request), next.isLarge()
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
	return requests, bytes, large
}

// admit reports whether a request should still be proposed, behind some bytes that are not stored yet.
// Sends meet disk admission here, as the disks may have filled while the sends waited.
func (r queuedRequest) admit(disks diskguard.Survey, ahead int) bool {
	select {
	case <-r.abandoned: // Its caller has given up, so spare the cluster the work.
		return false
	default:
	}
	if r.class == Send {
		if err := disks.AdmitSend(int64(ahead + r.bytes)); err != nil {
			r.request.Fail(err)
			return false
		}
	}
	return true
}

// submit stamps a batch with cluster time, and gives it to Raft as one entry.
func (p *proposer) submit(waiters lifecycle.Workers, requests []*proposal.Request, bytes int, large bool) {
	began := time.Now()
	batch := p.inFlight.Pack(p.clock.AsLeader(), requests)
	future := p.running.raft.Apply(batch.Data(), p.timeouts.Stall())
	waiters.Go(func() {
		err := p.running.await(future)
		p.complete(bytes, large, began)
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

func (p *proposer) complete(bytes int, large bool, began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inFlightEntries--
	p.inFlightBytes -= bytes
	if large {
		p.large.finish(time.Since(began) - p.roundTrip)
	}
	p.wakeIfReady()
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
	for _, queued := range slices.Concat(p.queue, p.large.waiting) {
		queued.request.Fail(refusal)
	}
	p.queue, p.queuedBytes, p.closed = nil, 0, true
	p.large.waiting, p.large.waitingBytes = nil, 0
}
