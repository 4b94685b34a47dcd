package leader

import (
	"context"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// promiseTime is how long the messages that a watch has reported stay reserved for its receive.
// Without that, one message would wake every watch. The receive may go to another shard instead.
const promiseTime = 25 * time.Millisecond

// Peek says at once what a receive would find. Like a first poll, it ties the group to the topic.
func (l *Leader) Peek(ctx context.Context, request *apipb.ReceiveRequest) (*forwardpb.Prospect, error) {
	return l.receiver.prospect(ctx, request, false)
}

// Watch waits until a receive may find something, and leases nothing.
func (l *Leader) Watch(ctx context.Context, request *apipb.ReceiveRequest) (*forwardpb.Prospect, error) {
	return l.receiver.prospect(ctx, request, true)
}

func (r *receiver) prospect(ctx context.Context, request *apipb.ReceiveRequest, waits bool) (prospect *forwardpb.Prospect, _ error) {
	needsOwnID, err := r.withPoll(ctx, request, func(p *poll, command *statepb.Command) (err error) {
		p.watching = true
		prospect, err = p.prospect(ctx, command, waits)
		return err
	})
	if needsOwnID {
		return &forwardpb.Prospect{NeedsOwnId: true}, nil
	}
	return prospect, err
}

// prospect is run, up to the point where that would propose its lease.
func (p *poll) prospect(ctx context.Context, command *statepb.Command, waits bool) (*forwardpb.Prospect, error) {
	defer p.queues.leave(&p.waiter)
	lease := command.GetLease()
	for tied := false; ; {
		peek, err := p.peek(command)
		if err != nil || peek.Repeat {
			return &forwardpb.Prospect{Repeat: peek.Repeat}, err
		}
		if (peek.Needed || peek.Where == fsm.Change{}) && !tied {
			tie := lease.CloneVT()
			tie.MaxMessages, tied = 0, true
			if _, err := p.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Lease{Lease: tie}}); err != nil {
				return nil, err
			}
			continue
		}
		left := time.Until(p.end)
		release := p.queues.tryReserve(peek, queueOf(lease, peek), min(uint64(lease.MaxMessages), peek.Ready), left <= 0)
		switch {
		case release != nil && waits:
			p.queues.promises.make(command.RequestId, release)
			return &forwardpb.Prospect{Ready: true}, nil
		case release != nil:
			release()
			return &forwardpb.Prospect{Ready: true}, nil
		case !waits || left <= 0:
			return &forwardpb.Prospect{}, nil
		}
		if _, over, err := p.wait(ctx, command, peek, left); over {
			return &forwardpb.Prospect{Unregistered: ctx.Err() == nil}, err
		}
		tied = false
	}
}

// promises has the reservations of watches whose receives have yet to come, by request id.
type promises struct{ byID sync.Map }

func (p *promises) make(id []byte, release func()) {
	key, promise := RequestID(id), new(sync.OnceFunc(release))
	p.byID.Store(key, promise)
	time.AfterFunc(promiseTime, func() {
		p.byID.CompareAndDelete(key, promise)
		(*promise)()
	})
}

// keep ends a promise, if there is one.
func (p *promises) keep(id []byte) {
	if promise, made := p.byID.LoadAndDelete(RequestID(id)); made {
		(*promise.(*func()))()
	}
}
