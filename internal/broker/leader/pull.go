package leader

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// repeekPeriod is for a pull that no change wakes: one of a retry queue, whose messages wait for
// longer anyway, or one whose caller is not yet known.
const repeekPeriod = 500 * time.Millisecond

// Pull reads a queue, and waits for messages if there are none. It needs no request id, since a
// repeat gets the same leases.
func (l *Leader) Pull(ctx context.Context, request *forwardpb.PullRequest) (*forwardpb.PullResponse, error) {
	p := pull{
		queueReader: l.queueReader, request: request, end: time.Now().Add(time.Duration(request.WaitMs) * time.Millisecond),
		command: &statepb.Pull{
			Queue: groupQueue(request.Queue), From: request.Offset, Commit: request.Commit,
			MaxMessages: min(request.MaxMessages, limits.Batch), MaxBytes: min(cmp.Or(request.MaxBytes, limits.ReplyBytes), limits.ReplyBytes),
		},
	}
	defer p.queues.leave(&p.waiter)
	response, err := p.run(ctx)
	if fault.CodeOf(err) == apipb.Code_DAMAGED && l.receiver.awaitStepDown(ctx) {
		return nil, ErrNotLeader
	}
	return response, err
}

// pull is one call's wait for messages.
type pull struct {
	*queueReader
	request *forwardpb.PullRequest
	// command's From moves past the messages that the caller does not get.
	command *statepb.Pull
	end     time.Time
	waiter  waiter
	assumed assumedMember
}

func (p *pull) run(ctx context.Context) (*forwardpb.PullResponse, error) {
	for first := true; ; first = false {
		peek, err := p.fsm.Plan().PeekPull(p.command, p.request.Lite, p.request.Filter != nil, p.shard.Now())
		if err != nil {
			return nil, err
		}
		if p.assumed.changed(p.request, peek.Member) {
			return &forwardpb.PullResponse{First: peek.First, End: peek.End, Next: p.command.From}, nil
		}
		p.holders.heard(p.command.Queue, peek.Holder)
		response, over := &forwardpb.PullResponse{First: peek.First, End: peek.End, Next: peek.Next}, time.Until(p.end) <= 0
		switch peek.Step {
		case plan.PullNotSubscribed:
			if first { // Otherwise its consumer has just shut down or subscribed anew, which is no error.
				response.Outcome = forwardpb.PullOutcome_PULL_OUTCOME_NOT_SUBSCRIBED
			}
			return response, nil
		case plan.PullMoved:
			response.Outcome = forwardpb.PullOutcome_PULL_OUTCOME_MOVED
			return response, nil
		case plan.PullList:
			if err := p.list(ctx, p.command.Queue.Topic); err != nil {
				return nil, err
			}
			return p.run(ctx)
		case plan.PullPropose:
			err = p.lease(ctx, response)
			over = over && response.Next != p.request.Offset // It may only have committed.
		case plan.PullPlainly:
			if err = p.readPlainly(ctx, peek, response); err == nil {
				p.plainReads.Add(uint64(len(response.Deliveries) + len(response.Positions.GetLeased())))
			}
		case plan.PullWait:
			if !over {
				over, err = p.wait(ctx, peek)
			}
		}
		if err != nil || over || len(response.Deliveries) > 0 || response.Positions != nil {
			response.End = max(response.End, response.Next)
			return response, err
		}
		p.command.From = response.Next
	}
}

func (p *pull) lease(ctx context.Context, response *forwardpb.PullResponse) error {
	p.queues.leave(&p.waiter)
	result, err := p.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Pull{Pull: p.command}})
	if err != nil {
		return err
	}
	p.command.Commit, response.Next = nil, result.Next
	return p.read(ctx, result.TopicId, result.Leased, p.request.LogEnd, response)
}

// readPlainly reads on, or waits if the caller is at the queue's end.
func (p *pull) readPlainly(ctx context.Context, peek plan.PullPeek, response *forwardpb.PullResponse) error {
	selection, err := plainFilter(p.request, peek.Member)
	// A broadcaster has no say in its group's progress.
	shares := peek.Member == nil || roster.Shares(peek.Member)
	if err == nil && shares {
		p.filters.note(p.command.Queue, selection)
	}
	if err == nil && shares && (peek.AwaitsStart || p.command.Commit != nil) {
		commit := &statepb.Commit{Queue: p.command.Queue, Offset: p.command.From, Start: true}
		if !peek.AwaitsStart {
			commit.Offset, commit.Start, p.command.Commit = *p.command.Commit, false, nil
		}
		err = p.commit(ctx, commit)
	}
	if err != nil {
		return err
	}
	if p.command.From == peek.End {
		if time.Until(p.end) > 0 {
			_, err = p.wait(ctx, peek)
		}
		return err
	}
	p.queues.leave(&p.waiter) // This wakes the queue's next reader.
	found, next, err := p.fsm.Query().PullPlainly(query.PlainPull{
		TopicID: peek.Where.Topic, Group: p.command.Queue.Group, Queue: p.command.Queue.Id, From: p.command.From,
		Filter: selection, MaxMessages: int(p.command.MaxMessages), MaxBytes: uint64(p.command.MaxBytes),
	})
	if response.Next = next; err != nil {
		return err
	} else if selection.GetSql() == "" {
		return p.read(ctx, peek.Where.Topic, found, p.request.LogEnd, response)
	}
	if err := p.read(ctx, peek.Where.Topic, found, 0, response); err != nil {
		return err
	}
	return keepMatching(response, selection.Sql)
}

// read adds the messages to the response, or only their positions if all are below logEnd. It ends the
// response before one that is damaged, since the caller would commit past it.
func (p *pull) read(ctx context.Context, topicID uint64, leased []*statepb.Leased, logEnd uint64, response *forwardpb.PullResponse) (err error) {
	call, name := memory.CallOf(ctx), p.command.Queue
	if err = call.Resize(ctx, 0); err != nil || len(leased) == 0 {
		return err
	}
	topic, batch := name.Topic, p.fsm.Query().Batch(topicID, leased)
	if topic == "" {
		if topic, err = p.fsm.Query().TopicName(topicID); err != nil {
			return err
		}
	}
	if topic != "" && !slices.ContainsFunc(leased, func(at *statepb.Leased) bool { return at.Position >= logEnd }) {
		response.Positions = &forwardpb.Positions{Topic: topic, Leased: leased, Checksums: batch.Checksums()}
		return nil
	}
	if err := call.Reserve(ctx, batch.Bytes(), memoryDeadline(ctx, p.end)); err != nil {
		return err
	}
	response.Deliveries = make([]*apipb.Delivery, 0, len(leased))
	for i, at := range leased {
		delivery, err := batch.Read(i)
		switch {
		case err != nil && i == 0:
			return err
		case err != nil:
			response.Next = at.QueueOffset
			return nil
		case delivery != nil:
			batch.Place(i, topic, name.Id)
			response.Deliveries = append(response.Deliveries, delivery)
		}
	}
	return nil
}

// wait blocks until there is a reason to peek again, or the call is over.
func (p *pull) wait(ctx context.Context, peek plan.PullPeek) (over bool, _ error) {
	left := time.Until(p.end)
	if peek.Where == (fsm.Change{}) {
		p.queues.leave(&p.waiter)
		left = min(left, repeekPeriod)
	} else if added, _ := p.queues.enqueue(&p.waiter, queueKey{peek.Where, ^uint64(p.command.Queue.Id)}); added {
		return false, nil // Peek again after enqueueing, to avoid a lost wakeup.
	}
	if peek.WaitMillis > 0 {
		left = min(left, time.Duration(peek.WaitMillis)*time.Millisecond)
	}
	select {
	case <-p.waiter.wake:
	case <-time.After(left):
	case <-p.active.Done():
		return true, ErrNotLeader
	case <-ctx.Done():
		p.end = time.Now()
		return true, nil
	}
	return false, nil
}
