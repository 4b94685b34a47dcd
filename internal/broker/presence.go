package broker

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/broker/spread"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	presenceCall   = onLeader(forwardpb.LeaderServer.Presence)
	leaveGroupCall = onLeader(forwardpb.LeaderServer.LeaveGroup)
)

// presenceCalls tells the shards which consumers are alive.
type presenceCalls struct{ router *router }

// Presence tells the leader of a consumer's heartbeat or unregistration, if that can be done
// quickly. A lost report costs nothing, whereas a failed heartbeat would make the client avoid
// this node. Only a starting client that is not yet a member of its broadcast group waits for
// the leader.
func (c presenceCalls) Presence(ctx context.Context, presence *apipb.Presence) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckGroup(presence.Group), limits.CheckClientID(presence.ClientId)); err != nil {
		return nil, err
	}
	if presence.Starting {
		if _, err := rerouted(ctx, c.router, func() (*apipb.Empty, error) { return nil, awaitMemberships(ctx, c.router, presence) }); err != nil {
			return &apipb.Empty{}, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	_, _ = rerouted(ctx, c.router, func() (*apipb.Empty, error) { return nil, tellPresence(ctx, c.router, presence, shortTimeout) })
	return &apipb.Empty{}, nil
}

// tellPresence tells every shard, since a consumer may read any topic, and succeeds if one has heard.
func tellPresence(ctx context.Context, r *router, presence *apipb.Presence, timeout time.Duration) error {
	if !r.split() {
		_, err := presenceCall.call(ctx, r.shard(0), presence)
		return err
	}
	// A shard that lacks a new broadcast group would take its client for an ordinary consumer.
	location, _ := r.catalog().Query().Locate(&forwardpb.Use{Group: presence.Group})
	ctx = leader.WithRevision(ctx, location.GetRevision())
	_, errs := onResponsive(ctx, r.everyShard(), timeout, func(ctx context.Context, _ int, shard *dispatcher) (*apipb.Empty, error) {
		return presenceCall.call(ctx, shard, presence)
	})
	return spread.Any(errs)
}

// Heartbeat is Presence for a push consumer of the admin API, which also says what it has received.
func (c presenceCalls) Heartbeat(ctx context.Context, request *apipb.HeartbeatRequest) (*apipb.Empty, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId))
	if err == nil && request.ClientId == "" {
		err = fault.New(apipb.Code_BAD_REQUEST, "a heartbeat is from a client; give the client id of its receives")
	}
	if err == nil && len(request.Handles) > 0 {
		err = limits.CheckBatch("handles", len(request.Handles))
	}
	if err != nil {
		return nil, err
	}
	var renewErr error
	if len(request.Handles) > 0 {
		renewErr = renew(ctx, c.router, &apipb.AckRequest{Topic: request.Topic, Group: request.Group, Handles: request.Handles})
	}
	// The consumer is alive for the other shards, even if one cannot renew its leases.
	presence := &apipb.Presence{Group: request.Group, ClientId: request.ClientId, User: request.User, Leaving: request.Leaving}
	_, err = rerouted(ctx, c.router, func() (*apipb.Empty, error) { return nil, tellPresence(ctx, c.router, presence, electionTimeout) })
	return &apipb.Empty{}, cmp.Or(renewErr, err)
}

// renew gives up early on a shard that is down, so that the consumer's next heartbeat is in time for the others.
func renew(ctx context.Context, r *router, request *apipb.AckRequest) error {
	if r.split() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, electionTimeout)
		defer cancel()
	}
	return reportLeases(ctx, r, renewCall, request)
}

// awaitMemberships waits for the shards of a starting client's topics, or for all if those are not known.
func awaitMemberships(ctx context.Context, r *router, presence *apipb.Presence) error {
	_, err := onShards(ctx, r, use{group: presence.Group}, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
		_, errs := onEach(shards, func(_ int, shard *dispatcher) (*apipb.Empty, error) {
			if shard.hasMember(presence.Group, presence.ClientId, presence.User) || !shard.holdsAny(presence.Subscribed) {
				return nil, nil
			}
			return nil, awaitMembership(ctx, shard, presence)
		})
		return nil, cmp.Or(errs...)
	})
	return err
}

// hasMember reports whether this node's replica, if it has one, has a client in a broadcast group.
func (d *dispatcher) hasMember(group, clientID, user string) bool {
	hosted := d.hosted.Load()
	if hosted == nil {
		return false
	}
	membership, _ := hosted.FSM().Plan().Membership(group, clientID, user)
	return membership.Joined
}

// holdsAny errs towards yes: a topic that this node does not know may be on any shard.
func (d *dispatcher) holdsAny(subscribed *apipb.Subscribed) bool {
	return subscribed == nil || !d.split() || slices.ContainsFunc(subscribed.Topics, func(topic string) bool {
		location, err := d.catalog().Query().Locate(&forwardpb.Use{Topic: topic})
		return err != nil || slices.Contains(location.Shards, d.id)
	})
}

// awaitMembership retries through an election, because a starting client would miss what is
// sent before it is a member.
func awaitMembership(ctx context.Context, shard *dispatcher, presence *apipb.Presence) error {
	for {
		_, err := presenceCall.call(ctx, shard, presence)
		if !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
			return err
		}
		select {
		case <-time.After(overloadPause):
		case <-ctx.Done():
			return err
		case <-shard.ctx.Done():
			return errStopping
		}
	}
}

// LeaveGroup takes a client out of a broadcast group.
func (c presenceCalls) LeaveGroup(ctx context.Context, request *apipb.LeaveRequest) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId)); err != nil {
		return nil, err
	}
	return onShards(ctx, c.router, use{group: request.Group}, func(ctx context.Context, shards []*dispatcher) (*apipb.Empty, error) {
		_, errs := onEach(shards, func(_ int, shard *dispatcher) (*apipb.Empty, error) {
			return callRemoval(ctx, shard, leaveGroupCall, request, shard.hasMember(request.Group, request.ClientId, ""))
		})
		return &apipb.Empty{}, spread.Removal(errs)
	})
}
