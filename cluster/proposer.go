package cluster

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/proposal"
)

const (
	commandBytes = limits.CommandBytes
	// entryBytes ends an entry, unless its first request is larger by itself.
	entryBytes = 1 << 20
	// unappliedBytes bounds what a leader has accepted and not yet applied.
	unappliedBytes = 64 << 20
	// reserveBytes more are open to every command but a send, so that a flood of
	// sends cannot keep out the acks and timers that relieve it.
	reserveBytes = 8 << 20
	// requestOverhead makes the bound on bytes a bound on requests too.
	requestOverhead = 512
	// fullFlights is how many entries may be in flight, if all but one are full.
	fullFlights = 4
)

// Propose replicates a command and returns what applying it gave. A Barrier
// command is the linearizable read: once it returns, the FSM reflects everything
// that was acknowledged before the call.
//
// NOT_LEADER, OVERLOADED and DISK_FULL mean that nothing was done. After
// OUTCOME_UNKNOWN the command may still take effect. A leader that is deposed goes on
// waiting, for the true result, until its entry is committed or overwritten or ctx ends.
func (n *Node) Propose(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	leading, err := n.serving()
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(n.fsm.CheckLevel(command), leading.refuseEarly(command)); err != nil {
		return nil, err
	}
	return leading.proposer.propose(ctx, command)
}

// proposer is the group commit. It has no timer: whatever gathers while one entry
// is in flight goes into the next.
type proposer struct {
	tenure *tenure
	wake   signal

	mu          sync.Mutex
	queue       []queuedRequest
	queuedBytes int
	flights     int
	flyingBytes int
	pauses      int
	closed      bool
	standbys    map[feed]map[*Standby]struct{}
}

type queuedRequest struct {
	request   *proposal.Request
	bytes     int
	abandoned <-chan struct{}
	send      bool
	feeds     []feed
}

func (p *proposer) propose(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	request, err := newRequest(command)
	if err != nil {
		return nil, err
	}
	if request.Size() > commandBytes {
		return nil, fault.New(apipb.Code_REQUEST_TOO_LARGE, "the request takes %d bytes in the log, and the limit is %d; send less at a time",
			request.Size(), commandBytes)
	}
	limit := unappliedBytes
	if command.GetProduce() == nil {
		limit += reserveBytes
	}
	if err := p.enqueue(queuedRequest{request, request.Size() + requestOverhead, ctx.Done(), command.GetProduce() != nil, feedsOf(command, request.Size())}, limit); err != nil {
		return nil, err
	}
	return wait(ctx, request)
}

func (p *proposer) enqueue(next queuedRequest, limit int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return p.tenure.errNotLeader()
	}
	if held := p.queuedBytes + p.flyingBytes; held+next.bytes > limit {
		return fault.New(apipb.Code_OVERLOADED, "the leader has %d bytes of requests waiting, and its limit is %d; nothing was done, so try again shortly",
			held, limit)
	}
	p.queue = append(p.queue, next)
	p.queuedBytes += next.bytes
	if p.mayLaunch() {
		p.wake.raise()
	}
	return nil
}

// mayLaunch holds back a second entry until it is full, as sending it earlier
// would only cost more syncs for the same requests.
func (p *proposer) mayLaunch() bool {
	return len(p.queue) > 0 && p.pauses == 0 && (p.flights == 0 || p.flights < fullFlights && p.queuedBytes >= entryBytes)
}

func (p *proposer) run() {
	for {
		if p.launchable() {
			// Calls that are ready to run get into this entry. With none, this costs nothing.
			runtime.Gosched()
			if requests, bytes := p.take(p.tenure.surveyDisks()); len(requests) > 0 {
				p.launch(requests, bytes)
			}
			continue
		}
		select {
		case <-p.wake:
		case <-p.tenure.ctx.Done():
			return
		}
	}
}

func (p *proposer) launchable() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.mayLaunch()
}

// take removes one entry's worth of requests from the queue, if one may go now.
// Sends meet the disk's limit here, as it may have filled while they waited.
func (p *proposer) take(disks diskSurvey) (requests []*proposal.Request, bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.mayLaunch() {
		return nil, 0
	}
	taken := 0
	var feeds []feed
	for _, next := range p.queue {
		if len(requests) > 0 && bytes+next.bytes > entryBytes {
			break
		}
		taken++
		p.queuedBytes -= next.bytes
		select {
		case <-next.abandoned: // Its caller has given up, so spare the cluster the work.
		default:
			if next.send {
				if err := disks.admitSend(int64(p.flyingBytes + bytes + next.bytes)); err != nil {
					next.request.Fail(err)
					continue
				}
			}
			requests = append(requests, next.request)
			bytes += next.bytes
			if len(p.standbys) > 0 {
				feeds = append(feeds, next.feeds...)
			}
		}
	}
	clear(p.queue[:taken])
	p.queue = p.queue[taken:]
	if len(requests) > 0 {
		leases, leaseBytes := p.takeStandbys(feeds)
		requests, bytes = append(requests, leases...), bytes+leaseBytes
		p.flights++
		p.flyingBytes += bytes
	}
	return requests, bytes
}

func (p *proposer) launch(requests []*proposal.Request, bytes int) {
	t := p.tenure
	flight := t.inFlight.Pack(t.clock.asLeader(), requests)
	future := t.running.raft.Apply(flight.Data(), t.tuning.patience())
	t.background.Go(func() {
		err := t.running.await(future)
		p.land(bytes)
		if errors.Is(err, raft.ErrNotLeader) || errors.Is(err, raft.ErrEnqueueTimeout) {
			flight.Fail(t.errNotLeader())
			return
		}
		// The entry may be in the log. If leadership was lost, the next leader
		// either commits it or causes a correction, and both release the flight.
		select {
		case <-flight.Done():
		case <-t.running.stopping:
			flight.Fail(fault.New(apipb.Code_OUTCOME_UNKNOWN, "node %q stopped with the request in flight; it may still take effect", t.self.Name))
		}
	})
}

func (p *proposer) land(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flights--
	p.flyingBytes -= bytes
	if p.mayLaunch() {
		p.wake.raise()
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
		p.wake.raise()
	}
}

func (p *proposer) grounded() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flights == 0
}

func (p *proposer) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	refusal := p.tenure.errNotLeader()
	for _, queued := range p.queue {
		queued.request.Fail(refusal)
	}
	p.queue, p.queuedBytes, p.closed = nil, 0, true
}

func newRequest(command *statepb.Command) (*proposal.Request, error) {
	encoded, err := fsm.Encode(command)
	return proposal.NewRequest(encoded), err
}

func wait(ctx context.Context, request *proposal.Request) (*statepb.Result, error) {
	outcome, err := request.Wait(ctx)
	result, _ := outcome.(*statepb.Result)
	return result, err
}
