package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	presenceCall   = onLeader(forwardpb.LeaderServer.Presence)
	leaveGroupCall = onLeader(forwardpb.LeaderServer.LeaveGroup)
)

// Presence tells the leader of a consumer's heartbeat or unregistration, if that can be done
// quickly. A lost report costs nothing, whereas a failed heartbeat would make the client avoid
// this node. Only a starting client that is not yet a member of its broadcast group waits for
// the leader.
func (b *Broker) Presence(ctx context.Context, presence *apipb.Presence) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckGroup(presence.Group), limits.CheckClientID(presence.ClientId)); err != nil {
		return nil, err
	}
	if presence.Starting {
		if membership, _ := b.router.catalog().Plan().Membership(presence.Group, presence.ClientId, presence.User); !membership.Joined {
			return &apipb.Empty{}, awaitMembership(ctx, b.router.meta(), presence)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	_, _ = presenceCall.onMeta(ctx, b.router, presence)
	return &apipb.Empty{}, nil
}

// Heartbeat is Presence for a push consumer of the admin API, which also says what it has received.
func (b *Broker) Heartbeat(ctx context.Context, request *apipb.HeartbeatRequest) (*apipb.Empty, error) {
	err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId))
	if err == nil && request.ClientId == "" {
		err = fault.New(apipb.Code_BAD_REQUEST, "a heartbeat is from a client; give the client id of its receives")
	}
	if err == nil && len(request.Handles) > 0 {
		if err = limits.CheckBatch("handles", len(request.Handles)); err == nil {
			_, err = renewCall.call(ctx, b.router.shardOf(request.Topic), &apipb.AckRequest{Topic: request.Topic, Group: request.Group, Handles: request.Handles})
		}
	}
	if err != nil {
		return nil, err
	}
	return presenceCall.onMeta(ctx, b.router, &apipb.Presence{Group: request.Group, ClientId: request.ClientId, User: request.User, Leaving: request.Leaving})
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
func (b *Broker) LeaveGroup(ctx context.Context, request *apipb.LeaveRequest) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId)); err != nil {
		return nil, err
	}
	membership, _ := b.router.catalog().Plan().Membership(request.Group, request.ClientId, "")
	return callRemoval(ctx, b.router.meta(), leaveGroupCall, request, membership.Joined)
}
