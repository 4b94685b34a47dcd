package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	getSettingsCall   = onLeader(forwardpb.LeaderServer.GetSettings)
	describeTopicCall = onLeader(forwardpb.LeaderServer.DescribeTopic)
	listTopicsCall    = onLeader(forwardpb.LeaderServer.ListTopics)
	describeGroupCall = onLeader(forwardpb.LeaderServer.DescribeGroup)
	listGroupsCall    = onLeader(forwardpb.LeaderServer.ListGroups)
	topicConfigCall   = onLeader(forwardpb.LeaderServer.TopicConfig)
	groupConfigCall   = onLeader(forwardpb.LeaderServer.GroupConfig)
)

// GetSettings returns the replicated settings.
func (b *Broker) GetSettings(ctx context.Context, empty *apipb.Empty) (*apipb.Settings, error) {
	return getSettingsCall.onMeta(ctx, b.router, empty)
}

// DescribeTopic returns a topic's config and size.
func (b *Broker) DescribeTopic(ctx context.Context, name *apipb.Name) (*apipb.Topic, error) {
	if err := limits.CheckTopic(name.Name); err != nil {
		return nil, err
	}
	return describeTopicCall.onMeta(ctx, b.router, name)
}

// ListTopics returns a page of topics.
func (b *Broker) ListTopics(ctx context.Context, page *apipb.Page) (*apipb.TopicList, error) {
	return listTopicsCall.onMeta(ctx, b.router, page)
}

// DescribeGroup returns a group's config, progress and clients.
func (b *Broker) DescribeGroup(ctx context.Context, name *apipb.Name) (*apipb.Group, error) {
	if err := limits.CheckGroup(name.Name); err != nil {
		return nil, err
	}
	return describeGroupCall.onMeta(ctx, b.router, name)
}

// ListGroups returns a page of groups.
func (b *Broker) ListGroups(ctx context.Context, page *apipb.Page) (*apipb.GroupList, error) {
	return listGroupsCall.onMeta(ctx, b.router, page)
}

// TopicType returns the type that a topic has, or would get by being used.
func (b *Broker) TopicType(ctx context.Context, name string) (apipb.TopicType, error) {
	config, err := b.TopicConfig(ctx, name)
	return config.GetType(), err
}

// TopicConfig returns the config that a topic has, or would get by being used.
func (b *Broker) TopicConfig(ctx context.Context, name string) (*apipb.TopicConfig, error) {
	if err := limits.CheckTopic(name); err != nil {
		return nil, err
	}
	return lookUp(ctx, b.router.meta(), topicConfigCall, name, b.router.catalog().Query().TopicConfig)
}

// GroupConfig returns the config that a group has, or would get by being used.
func (b *Broker) GroupConfig(ctx context.Context, name string) (*apipb.GroupConfig, error) {
	if err := limits.CheckGroup(name); err != nil {
		return nil, err
	}
	return lookUp(ctx, b.router.meta(), groupConfigCall, name, b.router.catalog().Query().GroupConfig)
}

// lookUp prefers the leader's answer, since a client caches what it is told and this replica
// may lag. But a client should be able to start during an election, so lookUp falls back on
// this replica.
func lookUp[Config message](
	ctx context.Context, shard *dispatcher, remote leaderCall[*apipb.Name, Config], name string, local func(string) (Config, error),
) (Config, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	config, err := remote.call(ctx, shard, &apipb.Name{Name: name})
	if fault.Transient(err) || fault.CodeOf(err) == apipb.Code_OVERLOADED {
		return local(name)
	}
	return config, err
}
