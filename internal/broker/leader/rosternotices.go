package leader

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// rebalancePause gathers the changes of a fleet that starts or stops, since each notice has
	// every member ask for the list again.
	rebalancePause = 100 * time.Millisecond
	// rebalancePeriod is how often clients rebalance unasked, so a lost notice costs only that long.
	rebalancePeriod = 20 * time.Second
)

// rosterNotifier tells classic consumers to rebalance, or to move after a reset.
type rosterNotifier struct {
	*term
	wake chan struct{}

	mu  sync.Mutex
	due map[string]struct{}
	// contended has the groups in which a lock was refused, and none has been freed since.
	contended map[string]struct{}
}

func newRosterNotifier(t *term) *rosterNotifier {
	return &rosterNotifier{term: t, wake: make(chan struct{}, 1), due: make(map[string]struct{}), contended: make(map[string]struct{})}
}

// rebalance has a group's members told soon that its roster has changed.
func (n *rosterNotifier) rebalance(group string) {
	n.mu.Lock()
	n.due[strings.Clone(group)] = struct{}{}
	n.mu.Unlock()
	select {
	case n.wake <- struct{}{}:
	default:
	}
}

func (n *rosterNotifier) lockRefused(group string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.contended) < roster.ConsumersInCluster {
		n.contended[strings.Clone(group)] = struct{}{}
	}
}

// lockFreed has a group rebalance if a member may be waiting for a lock. Older clients would
// not ask again for 20 s.
func (n *rosterNotifier) lockFreed(group string) {
	n.mu.Lock()
	_, contended := n.contended[group]
	delete(n.contended, group)
	n.mu.Unlock()
	if contended {
		n.rebalance(group)
	}
}

// locksExpired is lockFreed for every group.
func (n *rosterNotifier) locksExpired() {
	n.mu.Lock()
	groups := slices.Collect(maps.Keys(n.contended))
	n.mu.Unlock()
	for _, group := range groups {
		n.lockFreed(group)
	}
}

func (n *rosterNotifier) run() {
	// The last leader may have died between a change and its notice.
	groups, _ := n.fsm.Plan().Rosters(n.shard.Now())
	for _, group := range groups {
		if group.UnchangedMillis < rebalancePeriod.Milliseconds() {
			n.rebalance(group.Group)
		}
	}
	var calls sync.WaitGroup
	defer calls.Wait()
	for n.sleep(rebalancePeriod, n.wake) {
		n.mu.Lock()
		due := &forwardpb.Names{Names: slices.Collect(maps.Keys(n.due))}
		clear(n.due)
		n.mu.Unlock()
		if len(due.Names) > 0 { // A node that is frozen must not delay the next notice.
			calls.Go(func() { n.onEveryNode(func(node *apipb.Member) { n.nodes.Rebalance(n.active, node, due) }) })
		}
		n.sleep(rebalancePause, nil)
	}
}

// queueDescriber is Leader.DescribeQueues.
type queueDescriber func(context.Context, *forwardpb.QueuesRequest) (*forwardpb.QueueList, error)

// reposition tells a group's push consumers where a reset has put them. One that shares the
// group's messages and misses this is moved by its next pull.
func (n *rosterNotifier) reposition(ctx context.Context, reset *apipb.ResetRequest, describe queueDescriber) error {
	if n.fsm.Sharding() != nil { // The node that took the call sends one notice for all shards.
		return nil
	}
	notices, err := n.planReposition(ctx, reset, describe)
	if err == nil {
		Reposition(ctx, n.nodes, n.catalog().Members(), notices)
	}
	return err
}

func (n *rosterNotifier) planReposition(ctx context.Context, reset *apipb.ResetRequest, describe queueDescriber) (*forwardpb.Repositions, error) {
	group, err := n.fsm.Plan().Roster(reset.Group, n.shard.Now())
	notice := func() *forwardpb.Reposition {
		return &forwardpb.Reposition{Group: reset.Group, Topic: reset.Topic, TimeMs: n.shard.Now()}
	}
	shared, own := notice(), notice()
	for _, member := range group.Members {
		switch {
		case roster.SubscriptionTo(member, reset.Topic) == nil || reset.ClientId != "" && reset.ClientId != member.ClientId:
		case member.Kind == statepb.ConsumerKind_CONSUMER_KIND_PUSH:
			shared.ClientIds = append(shared.ClientIds, member.ClientId)
		case !roster.Shares(member):
			own.ClientIds = append(own.ClientIds, member.ClientId)
		}
	}
	if len(shared.ClientIds)+len(own.ClientIds) == 0 {
		return &forwardpb.Repositions{}, err
	}
	list, err := describe(ctx, &forwardpb.QueuesRequest{Topic: reset.Topic, Group: reset.Group, FromMs: reset.FromMs})
	if err != nil {
		return nil, err
	}
	for _, queue := range list.Queues {
		target := queue.End
		if reset.FromMs != nil {
			target, shared.TimeMs, own.TimeMs = queue.Found, *reset.FromMs, *reset.FromMs
		}
		shared.Offsets, own.Offsets = append(shared.Offsets, queue.GetPosition()), append(own.Offsets, target)
	}
	return &forwardpb.Repositions{Shared: shared, Own: own}, nil
}

// PlanReposition says where a reset has put a group's push consumers in this shard's queues.
func (l *Leader) PlanReposition(ctx context.Context, reset *apipb.ResetRequest) (*forwardpb.Repositions, error) {
	return l.rosters.notices.planReposition(ctx, reset, l.DescribeQueues)
}

// Reposition sends the notices of a reset. It tries one node after another, since a client pauses for 10 s at each copy.
func Reposition(ctx context.Context, through ConsumerNodes, nodes []*apipb.Member, notices *forwardpb.Repositions) {
	for _, notice := range []*forwardpb.Reposition{notices.Shared, notices.Own} {
		for _, node := range nodes {
			if len(notice.GetClientIds()) > 0 {
				told := through.Reposition(ctx, node, notice).GetNames()
				notice.ClientIds = slices.DeleteFunc(notice.ClientIds, func(id string) bool { return slices.Contains(told, id) })
			}
		}
	}
}
