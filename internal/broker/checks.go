package broker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/broker/deadline"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// gatherChecks is how long a poll that has a check waits for the rest of the leader's round.
const gatherChecks = 20 * time.Millisecond

// checkPolls has the producers of the admin API that wait on this node to be asked about transactions.
type checkPolls struct {
	mu      sync.Mutex
	byTopic map[string][]*checkPoll
}

type checkPoll struct {
	clientID string
	call     *memory.Call
	// asked is closed at the first check.
	asked  chan struct{}
	checks []*apipb.Check
	bytes  int
}

// AwaitChecks returns the checks that the leader sends this producer, or none when the wait ends.
func (b *Broker) AwaitChecks(ctx context.Context, request *apipb.ChecksRequest) (*apipb.CheckList, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckClientID(request.ClientId),
		limits.CheckMillis(apipb.Code_ILLEGAL_POLLING_TIME, "the wait", request.WaitMs, 0, limits.LongestPoll))
	if err != nil {
		return nil, err
	} else if request.ClientId == "" || leader.IsGroupSender(request.ClientId) {
		return nil, fault.New(apipb.Code_BAD_REQUEST, "%s is not a producer's client id; give that of its sends", fault.Quote(request.ClientId))
	}
	ctx, release, err := b.router.reserveMemory(ctx, forwardpb.Memory_MEMORY_LONG_POLL, request.SizeVT())
	if err != nil {
		return nil, err
	}
	defer release()
	poll := &checkPoll{clientID: request.ClientId, call: memory.CallOf(ctx), asked: make(chan struct{})}
	b.node.checks.add(request.Topic, poll)
	select {
	case <-poll.asked:
		time.Sleep(gatherChecks)
	case <-time.After(min(time.Duration(request.WaitMs)*time.Millisecond, time.Until(deadline.Before(ctx, deadline.PollMargin)))):
	case <-ctx.Done():
	case <-b.polling.Done():
		err = errStopping
	}
	b.node.checks.remove(request.Topic, poll)
	return &apipb.CheckList{Checks: poll.checks}, err
}

func (p *checkPolls) add(topic string, poll *checkPoll) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byTopic == nil {
		p.byTopic = make(map[string][]*checkPoll)
	}
	p.byTopic[topic] = append(p.byTopic[topic], poll)
}

func (p *checkPolls) remove(topic string, poll *checkPoll) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byTopic[topic] = slices.DeleteFunc(p.byTopic[topic], func(other *checkPoll) bool { return other == poll }); len(p.byTopic[topic]) == 0 {
		delete(p.byTopic, topic)
	}
}

// producers lists those that wait for any of some topics.
func (p *checkPolls) producers(topics []string) (found []*apipb.ProducerList_Producer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, topic := range topics {
		for _, poll := range p.byTopic[topic] {
			found = append(found, &apipb.ProducerList_Producer{ClientId: poll.clientID, Topics: []string{topic}})
		}
	}
	return found
}

// offer adds a check to its producer's reply, and reports whether there was one with room.
func (p *checkPolls) offer(ctx context.Context, notice *apipb.Notice) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, poll := range p.byTopic[notice.Half.GetTopic()] {
		if poll.clientID != notice.ClientId {
			continue
		}
		bytes := poll.bytes + notice.SizeVT()
		if len(poll.checks) > 0 && (bytes > limits.ReplyBytes || len(poll.checks) == limits.Batch) || poll.call.Reserve(ctx, bytes, time.Now()) != nil {
			continue
		}
		notice = notice.CloneVT() // It may share the memory of a forwarded call.
		if poll.checks, poll.bytes = append(poll.checks, &apipb.Check{TransactionId: notice.TransactionId, Half: notice.Half}), bytes; len(poll.checks) == 1 {
			close(poll.asked)
		}
		return true
	}
	return false
}
