package replica

import (
	"context"
	"errors"
	"runtime"
	"sync"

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
	// maxInFlight is how many entries may be pipelined, if all but one are full.
	maxInFlight = 4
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

// proposer is the group commit. It has no timer: the requests that queue while one entry
// is in flight go into the next.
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

// batchReady needs the lock. It holds back a second entry until that is full, as sending it
// earlier would only cost more syncs for the same requests.
func (p *proposer) batchReady() bool {
	return len(p.queue) > 0 && p.pauses == 0 && (p.inFlightEntries == 0 || p.inFlightEntries < maxInFlight && p.queuedBytes >= entryBytes)
}

func (p *proposer) run(ctx context.Context) {
	waiters := p.life.NewWorkers(ctx)
	for {
		p.mu.Lock()
		ready := p.batchReady()
		p.mu.Unlock()
		if ready {
			// Yield, so that callers that are ready to run get into this entry.
			runtime.Gosched()
			if requests, bytes := p.takeBatch(p.disks.survey()); len(requests) > 0 {
				p.submit(waiters, requests, bytes)
			}
			continue
		}
		select {
		case <-p.wake:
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
