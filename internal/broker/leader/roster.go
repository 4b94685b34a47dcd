package leader

import (
	"context"

	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// ConsumerNodes is the part of Nodes that reaches classic consumers.
type ConsumerNodes interface {
	Attendance(context.Context, *apipb.Member) *forwardpb.Attendance
	Consumers(ctx context.Context, node *apipb.Member, group *apipb.Name) *forwardpb.ConnectedConsumers
	Rebalance(ctx context.Context, node *apipb.Member, groups *forwardpb.Names)
	Reposition(context.Context, *apipb.Member, *forwardpb.Reposition) *forwardpb.Names
}

// JoinRoster takes a classic consumer's heartbeat, and proposes it only if it changes something.
func (l *Leader) JoinRoster(ctx context.Context, join *statepb.JoinRoster) (*apipb.Empty, error) {
	l.rosters.heard(MemberKey(join.Group, join.Consumer.GetClientId(), join.Consumer.GetUser()))
	changes, err := l.fsm.Plan().JoinChanges(join)
	if changes {
		// Even a command whose outcome is unknown may have changed the roster.
		defer l.rosters.notices.rebalance(join.Group)
		_, err = l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_JoinRoster{JoinRoster: join}})
	}
	return &apipb.Empty{}, err
}

// LeaveRoster takes out a classic consumer that has shut down. Each node is told so, and only the first proposes it.
func (l *Leader) LeaveRoster(ctx context.Context, gone *statepb.LeaveRoster_Member) (*apipb.Empty, error) {
	group, err := l.fsm.Plan().Roster(gone.Group, l.shard.Now())
	if group.Member(gone.ClientId) != nil {
		defer l.rosters.notices.rebalance(gone.Group)
		leave := &statepb.LeaveRoster{Members: []*statepb.LeaveRoster_Member{gone}}
		_, err = l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_LeaveRoster{LeaveRoster: leave}})
	}
	return &apipb.Empty{}, err
}

// ListPeers lists the members among which a classic consumer divides its topics' queues.
func (l *Leader) ListPeers(_ context.Context, request *forwardpb.PeersRequest) (*forwardpb.Peers, error) {
	group, err := l.fsm.Plan().Roster(request.Group, l.shard.Now())
	asker := group.Member(request.ClientId)
	peers := &forwardpb.Peers{ClientIds: roster.Peers(group.Members, asker, group.UnchangedMillis >= roster.SettleMillis)}
	if l.IsSplit() {
		peers.KnowsCaller, peers.Unconfirmed = asker != nil, l.rosters.unconfirmed(group, peers.ClientIds)
	}
	return peers, err
}

// LockQueues grants, renews or frees locks. A renewal is a write too: its commit proves that this
// node still leads, and a new leader starts each lock's time afresh.
func (l *Leader) LockQueues(ctx context.Context, command *statepb.LockQueues) (*statepb.Result, error) {
	changes, err := l.fsm.Plan().LockChanges(command)
	result := &statepb.Result{}
	if changes { // A client may ask twice a second for a lock that another holds.
		result, err = l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_LockQueues{LockQueues: command}})
	}
	switch {
	case err != nil:
	case command.Unlock && changes:
		l.rosters.notices.lockFreed(command.Group)
	case !command.Unlock && len(result.Locked) < len(command.Queues):
		l.rosters.notices.lockRefused(command.Group)
	}
	return result, err
}
