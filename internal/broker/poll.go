package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A push consumer that holds too much for the next suspect looks again after a pause,
// which doubles. The acks that it waits for may be in any topic.
const (
	shortestPause = 10 * time.Millisecond
	longestPause  = 250 * time.Millisecond
)

// poll is one receive's wait for messages.
type poll struct {
	*tenure
	end      time.Time
	farewell <-chan struct{}
	place    place
	rested   time.Duration
}

// spotOf is where a poll waits: with those that use its filter, or alone while it is busy.
func spotOf(lease *statepb.Lease, prospect fsm.Prospect) spot {
	if prospect.Busy {
		return spot{prospect.Where, ^filter.Hash(lease.Holder)}
	}
	return spot{prospect.Where, filter.Key(lease.Filter)}
}

// run proposes a lease command whenever it would find something, until one does,
// the wait ends or its client says farewell. While there is nothing, it proposes nothing.
func (p *poll) run(ctx context.Context, command *statepb.Command) (*statepb.Result, error) {
	defer p.lines.leave(&p.place)
	asked := command.GetLease()
	wanted := uint64(asked.MaxMessages)
	for {
		prospect, err := p.fsm.Prospect(command, p.cluster.Now())
		if err != nil {
			return nil, err
		}
		if asked.Push && !prospect.Busy {
			p.clients.note(asked.Group, asked.Holder, func(h *habits) { prospect.Busy = h.mustDrain(asked.Topic) })
		}
		left, where := time.Until(p.end), spotOf(asked, prospect)
		outcome := func(ctx context.Context) (*statepb.Result, error) { return p.lease(ctx, command, prospect) }
		release := p.lines.reserve(prospect, where, wanted, left <= 0)
		if release == nil {
			if left <= 0 {
				return nil, nil
			}
			taken, over, err := p.wait(ctx, command, prospect, left)
			if over {
				return nil, err
			} else if taken == nil {
				continue
			}
			outcome, release = taken.Wait, p.lines.claim(where, wanted)
		}
		p.lines.leave(&p.place)
		result, err := outcome(ctx)
		release()
		if result.GetCrowded() {
			p.clients.note(asked.Group, asked.Holder, func(h *habits) { h.noteCrowded(asked.Topic) })
		}
		// Past its wait a poll goes on only to get through a long run of
		// messages that it cannot have.
		digging := result.GetUnfinished() && time.Until(lastMoment(ctx, 0)) > pollMargin/2
		if err != nil || len(result.Leased) > 0 || left <= 0 && !digging {
			return result, err
		}
		if result.Crowded && !p.rest(ctx) {
			return nil, nil
		}
	}
}

// rest pauses, and reports whether the poll goes on.
func (p *poll) rest(ctx context.Context) bool {
	p.rested = min(max(2*p.rested, shortestPause), longestPause)
	select {
	case <-time.After(min(p.rested, time.Until(p.end))):
		return true
	case <-ctx.Done():
	case <-p.farewell:
	}
	return false
}

// wait stands in line until there is a reason to look again, the poll is over, or an
// entry has taken its command along.
func (p *poll) wait(ctx context.Context, command *statepb.Command, prospect fsm.Prospect, left time.Duration) (taken *cluster.Standby, over bool, err error) {
	joined, first := p.lines.stand(&p.place, spotOf(command.GetLease(), prospect))
	if joined {
		return nil, false, nil // A change before it stood here woke nobody.
	}
	if first && prospect.WaitMillis > 0 {
		left = time.Duration(min(left.Milliseconds()+1, prospect.WaitMillis)) * time.Millisecond
	}
	if prospect.Busy {
		left = min(left, longestPause)
	}
	var standby *cluster.Standby
	// Most sends to a lite group's topic are for other clients.
	if first && prospect.Where.Client == "" && !prospect.Busy {
		standby = p.cluster.StandBy(prospect.Where.Topic, command)
	}
	select {
	case <-standby.Taken():
	case <-p.place.wake:
	case <-time.After(left):
	case <-p.active.Done():
		over, err = true, errNotLeader
	case <-ctx.Done():
		over = true
	case <-p.farewell:
		over = true
	}
	if !standby.Withdraw() {
		return standby, false, nil
	}
	return nil, over, err
}
