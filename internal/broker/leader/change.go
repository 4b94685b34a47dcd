package leader

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Change applies an administrator's command once. It adds to the command what only the leader
// knows of consumers, and to the result the descriptions that replicated state does not hold.
func (l *Leader) Change(ctx context.Context, asked *statepb.Command) (*statepb.Result, error) {
	command, reset := &statepb.Command{RequestId: requestID(ctx), Kind: asked.Kind}, asked.GetResetGroup()
	if reset != nil {
		if err := l.fsm.Plan().CheckReset(reset); err != nil {
			return nil, err
		}
		if only, _ := l.fsm.Plan().ResetsOnlyBroadcasters(reset); only {
			return &statepb.Result{Progress: &apipb.Progress{Topic: reset.Topic}}, l.rosters.notices.reposition(ctx, reset, l.DescribeQueues)
		}
		command.FiltersInUse, command.KeepFilters = l.sessions.filtersInUse(reset.Group, reset.Topic)
	}
	if err := cmp.Or(l.addConnected(command), l.registrar.prepare(ctx, command)); err != nil {
		return nil, err
	}
	result, err := l.proposeUntilFinished(ctx, command)
	if err == nil && l.shard.ShardID() == shardid.Catalog { // The shards describe a group.
		return &statepb.Result{Topic: result.Topic, Settings: result.Settings, Claims: result.Claims, Count: result.Count, Revision: l.fsm.Sharding().Revision}, nil
	}
	name := cmp.Or(asked.GetCreateGroup().GetName(), asked.GetUpdateGroup().GetName(), reset.GetGroup())
	if err != nil || name == "" || result.Group != nil || result.Progress != nil {
		return result, err
	}
	group, err := l.fsm.Query().Group(name, l.shard.Now())
	if err != nil {
		return nil, err
	}
	if reset != nil {
		return &statepb.Result{Progress: progressAfter(reset, group)}, l.rosters.notices.reposition(ctx, reset, l.DescribeQueues)
	}
	group.BroadcastClients = nil
	return &statepb.Result{Group: group}, nil
}

// addConnected names the consumers of a group that turns to broadcast.
func (l *Leader) addConnected(command *statepb.Command) (err error) {
	if update := command.GetUpdateGroup(); update.GetConfig().GetBroadcast() {
		command.Connected, err = l.members.connectedTo(update.Name)
	}
	return err
}

func progressAfter(reset *apipb.ResetRequest, group *apipb.Group) *apipb.Progress {
	topics := group.Topics
	for _, client := range group.BroadcastClients {
		if client.ClientId == reset.ClientId {
			topics = client.Topics
		}
	}
	for _, progress := range topics {
		if progress.Topic == reset.Topic {
			return progress
		}
	}
	return &apipb.Progress{Topic: reset.Topic}
}

// ChangeLevel3 is Change under a name that older leaders refuse.
func (l *Leader) ChangeLevel3(ctx context.Context, asked *statepb.Command) (*statepb.Result, error) {
	return l.Change(ctx, asked)
}
