package broker

import (
	"cmp"
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The range of a group's --broadcast-timeout.
const (
	minBroadcastTimeout = time.Second
	maxBroadcastTimeout = 7 * 24 * time.Hour
)

// CreateTopic makes a topic.
func (b *Broker) CreateTopic(ctx context.Context, request *apipb.TopicRequest) (*apipb.Topic, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_CreateTopic{CreateTopic: request}},
		limits.CheckOwnTopic(request.Name), limits.CheckTopicConfig(request.Config))
	return result.GetTopic(), err
}

// UpdateTopic changes the fields that are set.
func (b *Broker) UpdateTopic(ctx context.Context, request *apipb.TopicRequest) (*apipb.Topic, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_UpdateTopic{UpdateTopic: request}},
		limits.CheckTopic(request.Name), limits.CheckTopicConfig(request.Config), limits.CheckDeadLetterConfig(request.Name, request.Config))
	return result.GetTopic(), err
}

// DeleteTopic drops a topic, its timers and every group's progress in it.
func (b *Broker) DeleteTopic(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_DeleteTopic{DeleteTopic: name}}, limits.CheckTopic(name.Name))
	return &apipb.Empty{}, err
}

// CreateGroup makes a group.
func (b *Broker) CreateGroup(ctx context.Context, request *apipb.GroupRequest) (*apipb.Group, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_CreateGroup{CreateGroup: request}},
		checkGroupRequest(request))
	return result.GetGroup(), err
}

// UpdateGroup changes the fields that are set.
func (b *Broker) UpdateGroup(ctx context.Context, request *apipb.GroupRequest) (*apipb.Group, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: request}},
		checkGroupRequest(request))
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
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_DeleteGroup{DeleteGroup: name}}, limits.CheckGroup(name.Name))
	return &apipb.Empty{}, err
}

// ForgetTopic drops a group's progress in one topic.
func (b *Broker) ForgetTopic(ctx context.Context, request *apipb.ForgetRequest) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_Forget{Forget: request}},
		limits.CheckGroup(request.Group), limits.CheckTopic(request.Topic), limits.CheckClientID(request.ClientId))
	return &apipb.Empty{}, err
}

// ResetGroup moves a group's cursor in a topic.
func (b *Broker) ResetGroup(ctx context.Context, request *apipb.ResetRequest) (*apipb.Progress, error) {
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_ResetGroup{ResetGroup: request}},
		limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId))
	return result.GetProgress(), err
}

// SkipMessage dead-letters a message that a group has not finished.
func (b *Broker) SkipMessage(ctx context.Context, request *apipb.SkipRequest) (*apipb.Empty, error) {
	_, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_Skip{Skip: request}},
		limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group), limits.CheckMessageID(request.MessageId), limits.CheckClientID(request.ClientId))
	return &apipb.Empty{}, err
}

// SetSettings changes the settings that are set.
func (b *Broker) SetSettings(ctx context.Context, settings *apipb.Settings) (*apipb.Settings, error) {
	settings = settings.CloneVT()
	settings.DedupHeldMs = nil // A caller may send back what it was told.
	result, err := b.change(ctx, &statepb.Command{Kind: &statepb.Command_SetSettings{SetSettings: settings}}, limits.CheckSettings(settings))
	return result.GetSettings(), err
}
