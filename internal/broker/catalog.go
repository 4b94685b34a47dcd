package broker

import (
	"cmp"
	"context"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var (
	changeMethod = define("change", (*tenure).change)
	// A leader from before feature level 3 refuses this one, where it would pass on
	// fields that it does not know.
	newerChangeMethod = define("change-3", (*tenure).change)
)

// change adds to the result what apply leaves out of the replicated state.
func (t *tenure) change(ctx context.Context, id []byte, asked *statepb.Command) (*statepb.Result, error) {
	command, reset := &statepb.Command{RequestId: id, Kind: asked.Kind}, asked.GetResetGroup()
	if reset != nil {
		if err := t.fsm.CheckReset(reset); err != nil {
			return nil, err
		}
		command.FiltersInUse, command.KeepFilters = t.clients.filtersInUse(reset.Group, reset.Topic)
	}
	if update := asked.GetUpdateGroup(); update.GetConfig().GetBroadcast() {
		var err error
		if command.Connected, err = t.connectedTo(update.Name); err != nil {
			return nil, err
		}
	}
	result, err := t.finish(ctx, command)
	name := cmp.Or(asked.GetCreateGroup().GetName(), asked.GetUpdateGroup().GetName(), reset.GetGroup())
	if err != nil || name == "" || result.Group != nil || result.Progress != nil {
		return result, err
	}
	group, err := t.fsm.Group(name, t.cluster.Now())
	if err != nil {
		return nil, err
	}
	if reset == nil {
		group.BroadcastClients = nil
		return &statepb.Result{Group: group}, nil
	}
	topics := group.Topics
	for _, client := range group.BroadcastClients {
		if client.ClientId == reset.ClientId {
			topics = client.Topics
		}
	}
	for _, progress := range topics {
		if progress.Topic == reset.Topic {
			return &statepb.Result{Progress: progress}, nil
		}
	}
	return &statepb.Result{Progress: &apipb.Progress{Topic: reset.Topic}}, nil
}

// change applies an administrator's command once, unless its input was refused.
func (b *Broker) change(ctx context.Context, command *statepb.Command, checks ...error) (*statepb.Result, error) {
	if err := cmp.Or(checks...); err != nil {
		return nil, err
	}
	if fsm.LevelOf(command) >= 3 {
		return newerChangeMethod.call(ctx, b, command)
	}
	return changeMethod.call(ctx, b, command)
}

// CreateTopic makes a topic.
func (b *Broker) CreateTopic(ctx context.Context, request *apipb.TopicRequest) (*apipb.Topic, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: known(request)}},
		limits.CheckOwnTopic(request.Name), limits.CheckTopicConfig(request.Config))
	return result.GetTopic(), err
}

// UpdateTopic changes the fields that are set.
func (b *Broker) UpdateTopic(ctx context.Context, request *apipb.TopicRequest) (*apipb.Topic, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_UpdateTopic{UpdateTopic: known(request)}},
		limits.CheckTopic(request.Name), limits.CheckTopicConfig(request.Config), limits.CheckDeadLetterConfig(request.Name, request.Config))
	return result.GetTopic(), err
}

// DeleteTopic drops a topic, its timers and every group's progress in it.
func (b *Broker) DeleteTopic(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: known(name)}}, limits.CheckTopic(name.Name))
	return &apipb.Empty{}, err
}

// CreateGroup makes a group.
func (b *Broker) CreateGroup(ctx context.Context, request *apipb.GroupRequest) (*apipb.Group, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: known(request)}},
		limits.CheckGroup(request.Name), limits.CheckGroupConfig(request.Config), checkBroadcastTimeout(request.Config), limits.CheckTies(request.Topics))
	return result.GetGroup(), err
}

// UpdateGroup changes the fields that are set.
func (b *Broker) UpdateGroup(ctx context.Context, request *apipb.GroupRequest) (*apipb.Group, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: known(request)}},
		limits.CheckGroup(request.Name), limits.CheckGroupConfig(request.Config), checkBroadcastTimeout(request.Config), limits.CheckTies(request.Topics))
	return result.GetGroup(), err
}

// DeleteGroup drops a group, its progress and its dead letters.
func (b *Broker) DeleteGroup(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_DeleteGroup{DeleteGroup: known(name)}}, limits.CheckGroup(name.Name))
	return &apipb.Empty{}, err
}

// ForgetTopic drops a group's progress in one topic.
func (b *Broker) ForgetTopic(ctx context.Context, request *apipb.ForgetRequest) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_Forget{Forget: known(request)}},
		limits.CheckGroup(request.Group), limits.CheckTopic(request.Topic), limits.CheckClientID(request.ClientId))
	return &apipb.Empty{}, err
}

// SetSettings changes the settings that are set.
func (b *Broker) SetSettings(ctx context.Context, settings *apipb.Settings) (*apipb.Settings, error) {
	settings = settings.CloneVT()
	settings.DedupHeldMs = nil // A caller may send back what it was told.
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_SetSettings{SetSettings: known(settings)}}, limits.CheckSettings(settings))
	return result.GetSettings(), err
}

// known returns a copy without the fields that this version does not have. They were
// not checked, and a later version would act on them when it replays the log.
func known[Request proto.Message](request Request) Request {
	request = proto.CloneOf(request)
	dropUnknown(request.ProtoReflect())
	return request
}

func dropUnknown(message protoreflect.Message) {
	message.SetUnknown(nil)
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if field.Message() != nil && !field.IsList() && !field.IsMap() {
			dropUnknown(value.Message())
		}
		return true
	})
}
