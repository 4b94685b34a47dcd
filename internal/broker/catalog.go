package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/merge"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// The range of a group's --broadcast-timeout.
const (
	minBroadcastTimeout = time.Second
	maxBroadcastTimeout = 7 * 24 * time.Hour
)

// commandFor checks a change's input, and returns its command. A call and its dry run both come here.
func commandFor(change *apipb.Change) (*statepb.Command, error) {
	var command statepb.Command
	var err error
	switch kind := change.Kind.(type) {
	case *apipb.Change_SetSettings:
		settings := kind.SetSettings.CloneVT()
		settings.DedupHeldMs = nil // A caller may send back what it was told.
		command.Kind, err = &statepb.Command_SetSettings{SetSettings: settings}, limits.CheckSettings(settings)
	case *apipb.Change_CreateTopic:
		request := kind.CreateTopic
		command.Kind, err = &statepb.Command_CreateTopic{CreateTopic: request}, cmp.Or(limits.CheckOwnTopic(request.Name), limits.CheckTopicConfig(request.Config), checkShardChoice(request))
	case *apipb.Change_UpdateTopic:
		request := kind.UpdateTopic
		command.Kind = &statepb.Command_UpdateTopic{UpdateTopic: request}
		err = cmp.Or(limits.CheckTopic(request.Name), limits.CheckTopicConfig(request.Config), limits.CheckDeadLetterConfig(request.Name, request.Config), checkShardChoice(request))
	case *apipb.Change_DeleteTopic:
		command.Kind, err = &statepb.Command_DeleteTopic{DeleteTopic: kind.DeleteTopic}, limits.CheckTopic(kind.DeleteTopic.Name)
	case *apipb.Change_CreateGroup:
		command.Kind, err = &statepb.Command_CreateGroup{CreateGroup: kind.CreateGroup}, checkGroupRequest(kind.CreateGroup)
	case *apipb.Change_UpdateGroup:
		command.Kind, err = &statepb.Command_UpdateGroup{UpdateGroup: kind.UpdateGroup}, checkGroupRequest(kind.UpdateGroup)
	case *apipb.Change_DeleteGroup:
		command.Kind, err = &statepb.Command_DeleteGroup{DeleteGroup: kind.DeleteGroup}, limits.CheckGroup(kind.DeleteGroup.Name)
	case *apipb.Change_ForgetTopic:
		request := kind.ForgetTopic
		command.Kind = &statepb.Command_Forget{Forget: request}
		err = cmp.Or(limits.CheckGroup(request.Group), limits.CheckTopic(request.Topic), limits.CheckClientID(request.ClientId))
	default:
		err = fault.New(apipb.Code_UNSUPPORTED, "this node does not know that kind of change; upgrade it")
	}
	return &command, err
}

func (b *Broker) configure(ctx context.Context, change *apipb.Change) (*statepb.Result, error) {
	command, err := commandFor(change)
	if err != nil {
		return nil, err
	}
	return rerouted(ctx, b.router, func() (*statepb.Result, error) {
		if b.router.split() {
			return catalogChange{b.router, command}.run(ctx)
		}
		plain, err := withoutShards(command)
		if err != nil {
			return nil, err
		}
		return b.router.shard(0).change(ctx, plain)
	})
}

func checkShardChoice(request *apipb.TopicRequest) error {
	if request.Shard != nil && request.Shards != 0 {
		return fault.New(apipb.Code_BAD_REQUEST, "topic %q has both a number of shards and a shard; give --shards or --shard", request.Name)
	}
	return nil
}

// withoutShards is a command for a cluster of one shard, whose older nodes know no choice of shards.
func withoutShards(command *statepb.Command) (*statepb.Command, error) {
	switch request := cmp.Or(command.GetCreateTopic(), command.GetUpdateTopic()); {
	case request == nil:
		return command, nil
	case command.GetUpdateTopic() != nil && (request.Shards > 1 || request.GetShard() != 0):
		return nil, refusal.ShardsAreFixed(request.Name, []uint32{0})
	case request.Shards > 1:
		return nil, refusal.TooFewShards(request.Name, request.Shards, 1)
	case request.GetShard() != 0:
		return nil, refusal.NoSuchShard(request.Name, request.GetShard())
	}
	command = command.CloneVT()
	request := cmp.Or(command.GetCreateTopic(), command.GetUpdateTopic())
	request.Shards, request.Shard = 0, nil
	return command, nil
}

// CreateTopic makes a topic.
func (b *Broker) CreateTopic(ctx context.Context, request *apipb.TopicRequest) (*apipb.Topic, error) {
	result, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_CreateTopic{CreateTopic: request}})
	return result.GetTopic(), err
}

// UpdateTopic changes the fields that are set.
func (b *Broker) UpdateTopic(ctx context.Context, request *apipb.TopicRequest) (*apipb.Topic, error) {
	result, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_UpdateTopic{UpdateTopic: request}})
	return result.GetTopic(), err
}

// DeleteTopic drops a topic, its timers and every group's progress in it.
func (b *Broker) DeleteTopic(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	_, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_DeleteTopic{DeleteTopic: name}})
	return &apipb.Empty{}, err
}

// CreateGroup makes a group.
func (b *Broker) CreateGroup(ctx context.Context, request *apipb.GroupRequest) (*apipb.Group, error) {
	result, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_CreateGroup{CreateGroup: request}})
	return result.GetGroup(), err
}

// UpdateGroup changes the fields that are set.
func (b *Broker) UpdateGroup(ctx context.Context, request *apipb.GroupRequest) (*apipb.Group, error) {
	result, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_UpdateGroup{UpdateGroup: request}})
	return result.GetGroup(), err
}

func checkGroupRequest(request *apipb.GroupRequest) error {
	var timeoutErr error
	if config := request.Config; config != nil && config.BroadcastTimeoutMs != nil {
		timeoutErr = limits.CheckMillis(apipb.Code_BAD_REQUEST, "broadcast-timeout", *config.BroadcastTimeoutMs, minBroadcastTimeout, maxBroadcastTimeout)
	}
	return cmp.Or(limits.CheckGroup(request.Name), limits.CheckGroupConfig(request.Config), timeoutErr, limits.CheckTies(request.Topics))
}

// DeleteGroup drops a group, its progress and its dead letters.
func (b *Broker) DeleteGroup(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	_, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_DeleteGroup{DeleteGroup: name}})
	return &apipb.Empty{}, err
}

// ForgetTopic drops a group's progress in one topic.
func (b *Broker) ForgetTopic(ctx context.Context, request *apipb.ForgetRequest) (*apipb.Empty, error) {
	_, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_ForgetTopic{ForgetTopic: request}})
	return &apipb.Empty{}, err
}

// ResetGroup moves a group's cursor in a topic.
func (b *Broker) ResetGroup(ctx context.Context, request *apipb.ResetRequest) (*apipb.Progress, error) {
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId)); err != nil {
		return nil, err
	}
	return onShards(ctx, b.router, use{topic: request.Topic, group: request.Group}, func(ctx context.Context, shards []*dispatcher) (*apipb.Progress, error) {
		results, err := changeParts(ctx, shards, &statepb.Command{Kind: &statepb.Command_ResetGroup{ResetGroup: request}})
		if err == nil {
			err = afterEffect(b.repositionConsumers(ctx, shards, request), "the group has been reset, but its classic consumers may not know")
		}
		return merge.Progress(collect(results, (*statepb.Result).GetProgress)), err
	})
}

// SetSettings changes the settings that are set.
func (b *Broker) SetSettings(ctx context.Context, settings *apipb.Settings) (*apipb.Settings, error) {
	result, err := b.configure(ctx, &apipb.Change{Kind: &apipb.Change_SetSettings{SetSettings: settings}})
	return result.GetSettings(), err
}
