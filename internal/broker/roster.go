package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/queuemap"
)

// Bounds on one classic consumer.
const (
	consumerTopics = 1000
	// subscriptionBytes is their stored size, which is mostly filters.
	subscriptionBytes = 512 << 10
)

// joinTimeout is how long a heartbeat waits for one of several shards. Clients wait 3 s.
const joinTimeout = 2 * time.Second

var (
	joinRosterCall  = onLeader(forwardpb.LeaderServer.JoinRoster)
	leaveRosterCall = onLeader(forwardpb.LeaderServer.LeaveRoster)
	listPeersCall   = onLeader(forwardpb.LeaderServer.ListPeers)
	repositionCall  = onLeader(forwardpb.LeaderServer.PlanReposition)
)

// rosterCalls serves classic consumers' membership. Every shard keeps every member, with all of its
// subscriptions. So each can serve pulls, tie a new topic and list peers without any other.
type rosterCalls struct {
	router   *router
	rejoiner *rejoiner
}

// MemberKey stands for one member of one group in a forwardpb.Attendance.
func MemberKey(group, clientID, user string) uint64 { return leader.MemberKey(group, clientID, user) }

// JoinRoster adds a classic consumer to its group, or updates it. Its subscriptions must be in
// order of topic, and it must already be among ClassicConsumers.Joins.
func (c rosterCalls) JoinRoster(ctx context.Context, join *statepb.JoinRoster) error {
	if err := checkJoin(join); err != nil {
		return err
	}
	_, err := onShards(ctx, c.router, use{group: join.Group, creates: true}, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
		if !c.router.split() {
			return nil, c.joinOnly(ctx, shards[0], join)
		}
		return nil, c.joinEach(c.createTopics(ctx, join), shards, join)
	})
	return err
}

// joinOnly waits only briefly for a leader, if this replica finds that the heartbeat changes nothing.
func (c rosterCalls) joinOnly(ctx context.Context, shard *dispatcher, join *statepb.JoinRoster) error {
	if changes, err := c.router.catalog().Plan().JoinChanges(join); changes || err != nil {
		_, err = joinRosterCall.call(ctx, shard, join)
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	if _, err := joinRosterCall.call(ctx, shard, join); !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
		return err
	}
	return nil
}

// createTopics makes a member's topics as far as auto-create allows, and returns a context with their
// revision. If that fails, a pull or a send makes the topic later, and its shards then tie it.
func (c rosterCalls) createTopics(ctx context.Context, join *statepb.JoinRoster) context.Context {
	brief, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	revision := leader.RevisionOf(ctx)
	for _, subscription := range join.Consumer.Subscriptions {
		if _, err := c.router.catalog().Query().TopicConfig(subscription.Topic); err == nil && brief.Err() == nil {
			location, _ := c.router.locate(brief, &forwardpb.Use{Topic: subscription.Topic, Creates: true})
			revision = max(revision, location.GetRevision())
		}
	}
	return leader.WithRevision(ctx, revision)
}

// joinEach succeeds if one shard takes the member and none refuses it. The others are told later.
func (c rosterCalls) joinEach(ctx context.Context, shards []*dispatcher, join *statepb.JoinRoster) error {
	_, errs := onResponsive(ctx, shards, joinTimeout, func(ctx context.Context, _ int, shard *dispatcher) (*apipb.Empty, error) {
		_, err := joinRosterCall.call(ctx, shard, join)
		if mayPass(err) {
			c.rejoiner.missed(shard.id)
		}
		return nil, err
	})
	return anyShardWill(errs)
}

// anyShardWill returns a shard's refusal of a call that any one can serve, or else an error if none did.
func anyShardWill(errs []error) error {
	if at := slices.IndexFunc(errs, func(err error) bool { return err != nil && !mayPass(err) }); at >= 0 {
		return errs[at]
	} else if slices.Contains(errs, nil) {
		return nil
	}
	return errs[0]
}

// onAnyShard makes a call on every shard, of which any one that answers is enough. It waits
// long for them only if none answers soon.
func onAnyShard[Request, Response message](ctx context.Context, r *router, c leaderCall[Request, Response], request Request) ([]Response, error) {
	return rerouted(ctx, r, func() ([]Response, error) {
		shards := r.everyShard()
		if len(shards) > 1 {
			answers, errs := onResponsive(ctx, shards, shortTimeout, func(ctx context.Context, _ int, shard *dispatcher) (Response, error) {
				return c.call(ctx, shard, request)
			})
			if err := anyShardWill(errs); !mayPass(err) {
				return answers, err
			}
		}
		answers, errs := onEach(shards, func(_ int, shard *dispatcher) (Response, error) { return c.call(ctx, shard, request) })
		return answers, anyShardWill(errs)
	})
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

// LeaveRoster takes a classic consumer out of its group, if it is in it. A shard that misses this finds it gone.
func (c rosterCalls) LeaveRoster(ctx context.Context, gone *statepb.LeaveRoster_Member) error {
	err := checkMember(gone.Group, gone.ClientId)
	if err == nil {
		_, err = onAnyShard(ctx, c.router, leaveRosterCall, gone)
	}
	return err
}

// Peers lists the members among which a classic consumer divides its topics' queues.
func (c rosterCalls) Peers(ctx context.Context, request *forwardpb.PeersRequest) (*forwardpb.Peers, error) {
	if err := limits.CheckGroup(request.Group); err != nil {
		return nil, err
	}
	answers, err := onAnyShard(ctx, c.router, listPeersCall, request)
	if err != nil {
		return nil, err
	} else if len(answers) == 1 {
		return answers[0], nil
	}
	return &forwardpb.Peers{ClientIds: queuemap.MergePeers(answers)}, nil
}

// repositionConsumers tells a group's push consumers where a reset has put them, once all of its topic's
// shards have applied it. Until the split, the leader has told them.
func (c rosterCalls) repositionConsumers(ctx context.Context, shards []*dispatcher, reset *apipb.ResetRequest) error {
	r := c.router
	if !r.split() {
		return nil
	}
	shared, own := make([]*forwardpb.Reposition, len(shards)), make([]*forwardpb.Reposition, len(shards))
	_, errs := onEach(shards, func(at int, shard *dispatcher) (*apipb.Empty, error) {
		notices, err := repositionCall.call(ctx, shard, reset)
		shared[at], own[at] = notices.GetShared(), notices.GetOwn()
		return nil, err
	})
	layout := layoutOf(r, reset.Topic, len(shards))
	leader.Reposition(ctx, r.nodes, r.catalog().Members(), &forwardpb.Repositions{Shared: layout.JoinRepositions(shared), Own: layout.JoinRepositions(own)})
	return cmp.Or(errs...)
}
