package broker

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Bounds on one classic consumer.
const (
	consumerTopics = 1000
	// subscriptionBytes is their stored size, which is mostly filters.
	subscriptionBytes = 512 << 10
	queuesInALock     = 10_000
)

var (
	joinRosterCall  = onLeader(forwardpb.LeaderServer.JoinRoster)
	leaveRosterCall = onLeader(forwardpb.LeaderServer.LeaveRoster)
	listPeersCall   = onLeader(forwardpb.LeaderServer.ListPeers)
	lockQueuesCall  = onLeader(forwardpb.LeaderServer.LockQueues)
)

// rosterCalls serves classic consumers' membership and locks.
type rosterCalls struct {
	router *router
	// granted is the log index of the latest lock that this node has passed on.
	granted *atomic.Uint64
}

// MemberKey stands for one member of one group in a forwardpb.Attendance.
func MemberKey(group, clientID, user string) uint64 { return leader.MemberKey(group, clientID, user) }

// JoinRoster adds a classic consumer to its group, or updates it. Its subscriptions must be in
// order of topic. A heartbeat that this replica finds to change nothing waits only briefly for a leader.
func (c rosterCalls) JoinRoster(ctx context.Context, join *statepb.JoinRoster) error {
	if err := checkJoin(join); err != nil {
		return err
	}
	if changes, err := c.router.catalog().Plan().JoinChanges(join); changes || err != nil {
		_, err = joinRosterCall.onMeta(ctx, c.router, join)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	if _, err := joinRosterCall.onMeta(ctx, c.router, join); !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
		return err
	}
	return nil
}

func checkJoin(join *statepb.JoinRoster) error {
	subscriptions := join.Consumer.GetSubscriptions()
	if err := checkMember(join.Group, join.Consumer.GetClientId()); err != nil {
		return err
	}
	if len(subscriptions) > consumerTopics || join.Consumer.SizeVT() > subscriptionBytes {
		return fault.New(apipb.Code_BAD_REQUEST, "a consumer of group %q subscribes to %d topics with %d bytes, and the limits are %d and %d; divide them among groups",
			join.Group, len(subscriptions), join.Consumer.SizeVT(), consumerTopics, subscriptionBytes)
	}
	for i, subscription := range subscriptions {
		if err := limits.CheckTopic(subscription.Topic); err != nil {
			return err
		}
		if i > 0 && subscription.Topic <= subscriptions[i-1].Topic {
			return fault.New(apipb.Code_BAD_REQUEST, "a consumer of group %q names topic %q twice, or out of order; subscribe to it once", join.Group, subscription.Topic)
		}
	}
	return nil
}

func checkMember(group, clientID string) error {
	if clientID == "" {
		return fault.New(apipb.Code_BAD_REQUEST, "a consumer of group %s has no client id; give one that no other process uses", fault.Quote(group))
	}
	return cmp.Or(limits.CheckGroup(group), limits.CheckClientID(clientID))
}

// LeaveRoster takes a classic consumer out of its group, if it is in it.
func (c rosterCalls) LeaveRoster(ctx context.Context, gone *statepb.LeaveRoster_Member) error {
	err := checkMember(gone.Group, gone.ClientId)
	if err == nil {
		_, err = leaveRosterCall.onMeta(ctx, c.router, gone)
	}
	return err
}

// Peers lists the members among which a classic consumer divides its topics' queues.
func (c rosterCalls) Peers(ctx context.Context, request *forwardpb.PeersRequest) (*forwardpb.Peers, error) {
	if err := limits.CheckGroup(request.Group); err != nil {
		return nil, err
	}
	return listPeersCall.onMeta(ctx, c.router, request)
}

// LockQueues returns the queues that it has locked or renewed, unless the command unlocks.
func (c rosterCalls) LockQueues(ctx context.Context, command *statepb.LockQueues) ([]*statepb.QueueName, error) {
	err := checkMember(command.Group, command.ClientId)
	if len(command.Queues) > queuesInALock {
		err = fault.New(apipb.Code_BAD_REQUEST, "the call names %d queues, and the limit is %d; run more consumers, or divide the topics among groups", len(command.Queues), queuesInALock)
	}
	for _, queue := range command.Queues {
		err = cmp.Or(err, unlessEmpty(limits.CheckTopic, queue.Topic))
	}
	if err != nil {
		return nil, err
	}
	if command.Unlock {
		// If this node is cut off, the call may reach the leader after its client has locked the queue again.
		command.Through = new(max(c.granted.Load(), c.router.catalog().Applied()))
	}
	result, err := lockQueuesCall.onMeta(ctx, c.router, command)
	for known := c.granted.Load(); known < result.GetIndex() && !c.granted.CompareAndSwap(known, result.GetIndex()); {
		known = c.granted.Load()
	}
	return result.GetLocked(), err
}

// Consumers lists a group's classic consumers.
func (c rosterCalls) Consumers(ctx context.Context, group *apipb.Name) (*apipb.ClassicRoster, error) {
	if err := limits.CheckGroup(group.Name); err != nil {
		return nil, err
	}
	described, err := describeGroupCall.onMeta(ctx, c.router, group)
	return cmp.Or(described.GetClassic(), &apipb.ClassicRoster{}), err
}
