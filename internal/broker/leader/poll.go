package leader

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A push consumer that holds too many messages to be given a suspect (a message that may have
// crashed its last consumer) polls again after a back-off. No wait queue can wake it, because
// the acks that it waits for may be in any topic.
const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = 250 * time.Millisecond
)

// poll is one receive's wait for messages.
type poll struct {
	*term
	sessions *sessions
	queues   *waitQueues

	end time.Time
	// unregistered is closed if the consumer unregisters.
	unregistered <-chan struct{}
	waiter       waiter
	backoff      time.Duration
	// watching is set for a poll that must lease nothing.
	watching bool
}

// queueOf is where a poll waits: with the polls that share its filter, or alone while its
// consumer is busy.
func queueOf(lease *statepb.Lease, peek plan.Peek) queueKey {
	if peek.Busy {
		return queueKey{peek.Where, ^filter.Hash(lease.Holder)}
	}
	return queueKey{peek.Where, filter.Key(lease.Filter)}
}

// run proposes the lease command whenever a peek shows that it would get something. It returns
// when the command does, the wait ends or the consumer unregisters. An empty poll proposes nothing.
func (p *poll) run(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	defer p.queues.leave(&p.waiter)
	lease := command.GetLease()
	wanted := uint64(lease.MaxMessages)
	for {
		peek, err := p.peek(command)
		if err != nil {
			return nil, err
		}
		left, key := time.Until(p.end), queueOf(lease, peek)
		outcome := func(ctx context.Context) (*statepb.Result, error) { return p.propose(ctx, command, peek) }
		release := p.queues.tryReserve(peek, key, wanted, left <= 0)
		if release == nil {
			if left <= 0 {
				return nil, nil
			}
			piggybacked, over, err := p.wait(ctx, command, peek, left)
			if over {
				return nil, err
			} else if piggybacked == nil {
				continue
			}
			outcome, release = piggybacked.Wait, p.queues.reserve(key, wanted)
		}
		p.queues.leave(&p.waiter)
		result, err := outcome(ctx)
		release()
		if result.GetCrowded() {
			p.sessions.withProfile(lease.Group, lease.Holder, func(consumer *profile) { consumer.noteCrowded(lease.Topic) })
		}
		// After its wait has ended, a poll goes on only to scan past a long run of
		// messages that it cannot have.
		scanning := result.GetUnfinished() && time.Until(deadline.Before(ctx, 0)) > deadline.PollMargin/2
		if err != nil || len(result.Leased) > 0 || left <= 0 && !scanning {
			return result, err
		}
		if result.Crowded && !p.backOff(ctx) {
			return nil, nil
		}
	}
}

func (p *poll) peek(command *statepb.Command) (plan.Peek, error) {
	peek, err := p.fsm.Plan().Peek(command, p.shard.Now())
	if lease := command.GetLease(); err == nil && lease.Push && !peek.Busy {
		p.sessions.withProfile(lease.Group, lease.Holder, func(consumer *profile) { peek.Busy = consumer.mustDrain(lease.Topic) })
	}
	return peek, err
}

// propose proposes the lease command once there is memory for its likely reply. Waiting for
// memory afterwards would use up the leases' time, and a refusal then would cost an attempt.
func (p *poll) propose(ctx context.Context, command *statepb.Command, peek plan.Peek) (*statepb.Result, error) {
	messages := uint64(command.GetLease().MaxMessages)
	if peek.Ready > 0 && !peek.Needed {
		messages = min(messages, peek.Ready+peek.Behind)
	}
	likely := min(messages*(p.fsm.Query().MeanMessageBytes(command.GetLease().Topic)+query.DeliveryBytes), limits.ReplyBytes)
	call := memory.CallOf(ctx)
	if err := call.Reserve(ctx, int(likely), memoryDeadline(ctx, p.end)); err != nil {
		return nil, err
	}
	select {
	case <-p.unregistered:
		p.end = time.Now()
		return &statepb.Result{}, nil
	default:
	}
	result, err := p.shard.Propose(ctx, command)
	if len(result.GetLeased()) == 0 {
		_ = call.Resize(ctx, 0) // Shrinking cannot fail.
	}
	return result, err
}

// backOff pauses, and reports whether the poll goes on.
func (p *poll) backOff(ctx context.Context) bool {
	p.backoff = min(max(2*p.backoff, minBackoff), maxBackoff)
	select {
	case <-time.After(min(p.backoff, time.Until(p.end))):
		return true
	case <-ctx.Done():
	case <-p.unregistered:
	}
	return false
}

// wait blocks in the poll's wait queue until there is a reason to peek again, the poll is
// over, or its command has been piggybacked on an entry.
func (p *poll) wait(ctx context.Context, command *statepb.Command, peek plan.Peek, left time.Duration) (piggybacked *cluster.PiggybackLease, over bool, err error) {
	added, first := p.queues.enqueue(&p.waiter, queueOf(command.GetLease(), peek))
	if added {
		return nil, false, nil // Peek again after enqueueing, to avoid a lost wakeup.
	}
	if first && peek.WaitMillis > 0 {
		left = time.Duration(min(left.Milliseconds()+1, peek.WaitMillis)) * time.Millisecond
	}
	if peek.Busy {
		left = min(left, maxBackoff)
	}
	var offer *cluster.PiggybackLease
	// A lite poll does not piggyback: most sends to its topic are for other clients. Nor does one
	// beside classic consumers, whose pulls it would always beat.
	if first && peek.Where.Client == "" && !peek.Busy && !peek.Shared && !p.watching {
		offer = p.shard.Piggyback(peek.Where.Topic, command)
	}
	select {
	case <-offer.Taken():
	case <-p.waiter.wake:
	case <-time.After(left):
	case <-p.active.Done():
		over, err = true, ErrNotLeader
	case <-ctx.Done():
		over = true
	case <-p.unregistered:
		over = true
	}
	if !offer.Withdraw() {
		return offer, false, nil
	}
	return nil, over, err
}
