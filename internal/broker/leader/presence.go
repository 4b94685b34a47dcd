package leader

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Presence notes a consumer's heartbeat, broken stream or unregistration.
func (l *Leader) Presence(ctx context.Context, presence *apipb.Presence) (*apipb.Empty, error) {
	group, id := presence.Group, presence.ClientId
	membership, err := l.fsm.Plan().Membership(group, id, presence.User)
	switch {
	case err != nil:
	case presence.Leaving:
		l.sessions.end(group, id, !presence.Presumed)
		l.members.unregister(presence)
	case presence.GraceMs > 0:
		l.sessions.startGracePeriod(group, id, time.Duration(min(presence.GraceMs, sessionTimeout.Milliseconds()))*time.Millisecond)
	case membership.Broadcast && !presence.Starting && l.sessions.justUnregistered(group, id):
	default:
		_, done := l.sessions.beginCall(group, id)
		defer done()
		l.sessions.withProfile(group, id, func(p *profile) { p.heartbeats = true })
		err = l.members.join(ctx, &statepb.Join{Group: group, ClientId: id, User: presence.User, Heartbeats: true}, membership)
		if err == nil && membership.Joined && presence.Subscribed != nil {
			l.members.dropUnsubscribed(ctx, presence)
		}
	}
	return &apipb.Empty{}, err
}

// LeaveGroup removes a client from a broadcast group.
func (l *Leader) LeaveGroup(ctx context.Context, request *apipb.LeaveRequest) (*apipb.Empty, error) {
	leave, err := l.fsm.Plan().Removal(request)
	if err != nil {
		return nil, err
	}
	l.sessions.end(request.Group, request.ClientId, true)
	_, err = l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}})
	return &apipb.Empty{}, err
}

// Moment returns the position from which a client that arrives now would read a broadcast group.
func (l *Leader) Moment(context.Context, *apipb.Empty) (*statepb.Moment, error) {
	return l.fsm.Plan().Moment(l.shard.Now())
}
