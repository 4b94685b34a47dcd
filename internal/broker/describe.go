package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/merge"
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
	settings, err := getSettingsCall.onMeta(ctx, b.router, empty)
	if err == nil && b.router.split() {
		settings.DedupHeldMs = b.router.shortestDedup(ctx)
	}
	return settings, err
}

// shortestDedup is the least DedupHeldMs of the shards that answer, or nil.
func (r *router) shortestDedup(ctx context.Context) (held *int64) {
	ctx, cancel := context.WithTimeout(ctx, 2*shortTimeout)
	defer cancel()
	copies, _ := onAnswering(ctx, r.everyShard(), func(ctx context.Context, shard *dispatcher) (*apipb.Settings, error) {
		return getSettingsCall.call(ctx, shard, &apipb.Empty{})
	})
	for _, settings := range copies {
		if settings != nil && settings.DedupHeldMs != nil && (held == nil || *settings.DedupHeldMs < *held) {
			held = settings.DedupHeldMs
		}
	}
	return held
}

// DescribeTopic returns a topic's config and size.
func (b *Broker) DescribeTopic(ctx context.Context, name *apipb.Name) (*apipb.Topic, error) {
	if err := limits.CheckTopic(name.Name); err != nil {
		return nil, err
	}
	return onShards(ctx, b.router, use{topic: name.Name}, func(ctx context.Context, shards []*dispatcher) (*apipb.Topic, error) {
		parts, errs := onEach(shards, func(_ int, shard *dispatcher) (*apipb.Topic, error) { return describeTopicCall.call(ctx, shard, name) })
		return b.router.wholeTopic(shards, parts, errs)
	})
}

// wholeTopic merges what each of a topic's shards says of it.
func (r *router) wholeTopic(shards []*dispatcher, parts []*apipb.Topic, errs []error) (*apipb.Topic, error) {
	if !r.split() {
		return parts[0], errs[0]
	}
	var listed []*apipb.TopicPart
	for i, part := range parts {
		if errs[i] == nil && len(shards) > 1 {
			listed = append(listed, merge.PartOf(shards[i].id, part))
		}
	}
	parts, err := present(parts, errs)
	if err != nil {
		return nil, err
	}
	topic := merge.Topic(parts)
	topic.Shards, topic.Parts = idsOf(shards), listed
	return topic, nil
}

// ListTopics returns a page of topics. Those of a shard that does not answer have a Fault.
func (b *Broker) ListTopics(ctx context.Context, page *apipb.Page) (*apipb.TopicList, error) {
	return onShards(ctx, b.router, use{}, func(ctx context.Context, shards []*dispatcher) (*apipb.TopicList, error) {
		if !b.router.split() {
			return listTopicsCall.call(ctx, shards[0], page)
		}
		pages, errs := onAnswering(ctx, shards, func(ctx context.Context, shard *dispatcher) (*apipb.TopicList, error) {
			return listTopicsCall.call(ctx, shard, page)
		})
		lists := collect(pages, (*apipb.TopicList).GetTopics)
		if missing, err := missingShards(errs); err != nil {
			return nil, err
		} else if missing != nil {
			names, err := b.router.catalog().Query().Topics(page)
			if err != nil {
				return nil, err
			}
			lists = append(lists, names)
		}
		topics := merge.Topics(lists...)
		topics = topics[:min(len(topics), limits.PageSize(page.Limit))]
		for _, topic := range topics {
			if len(topic.Shards) == 0 { // A dead-letter queue.
				topic.Shards = idsOf(shards)
			}
			for i, shard := range shards {
				if errs[i] != nil && topic.Fault == nil && slices.Contains(topic.Shards, shard.id) {
					topic.Fault = shardFault(errs[i])
				}
			}
		}
		return &apipb.TopicList{Topics: topics}, nil
	})
}

// DescribeGroup returns a group's config, progress and clients. Its Fault names a shard that does
// not answer, since only that shard knows whether the group reads any of its topics.
func (b *Broker) DescribeGroup(ctx context.Context, name *apipb.Name) (*apipb.Group, error) {
	if err := limits.CheckGroup(name.Name); err != nil {
		return nil, err
	}
	return onShards(ctx, b.router, use{group: name.Name}, func(ctx context.Context, shards []*dispatcher) (*apipb.Group, error) {
		if !b.router.split() {
			return describeGroupCall.call(ctx, shards[0], name)
		}
		return describeGroup(ctx, shards, name)
	})
}

func describeGroup(ctx context.Context, shards []*dispatcher, name *apipb.Name) (*apipb.Group, error) {
	parts, errs := onAnswering(ctx, shards, func(ctx context.Context, shard *dispatcher) (*apipb.Group, error) {
		return describeGroupCall.call(ctx, shard, name)
	})
	missing, err := missingShards(errs)
	if parts = slices.DeleteFunc(parts, func(part *apipb.Group) bool { return part == nil }); err != nil || len(parts) == 0 {
		return nil, cmp.Or(err, errs[0])
	}
	group := merge.Group(parts)
	group.Fault = cmp.Or(missing, group.Fault)
	return group, nil
}

// ListGroups returns a page of groups, with a Fault as from DescribeGroup.
func (b *Broker) ListGroups(ctx context.Context, page *apipb.Page) (*apipb.GroupList, error) {
	return onShards(ctx, b.router, use{}, func(ctx context.Context, shards []*dispatcher) (*apipb.GroupList, error) {
		if !b.router.split() {
			return listGroupsCall.call(ctx, shards[0], page)
		}
		pages, errs := onAnswering(ctx, shards, func(ctx context.Context, shard *dispatcher) (*apipb.GroupList, error) {
			return listGroupsCall.call(ctx, shard, page)
		})
		missing, err := missingShards(errs)
		if err != nil || !slices.Contains(errs, nil) {
			return nil, cmp.Or(err, errs[0])
		}
		groups := merge.Groups(collect(pages, (*apipb.GroupList).GetGroups)...)
		groups = groups[:min(len(groups), limits.PageSize(page.Limit))]
		for _, group := range groups {
			group.Fault = cmp.Or(missing, group.Fault)
		}
		return &apipb.GroupList{Groups: groups}, nil
	})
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
	return lookUp(ctx, b.router, topicConfigCall, name, (*query.Reader).TopicConfig)
}

// GroupConfig returns the config that a group has, or would get by being used.
func (b *Broker) GroupConfig(ctx context.Context, name string) (*apipb.GroupConfig, error) {
	if err := limits.CheckGroup(name); err != nil {
		return nil, err
	}
	return lookUp(ctx, b.router, groupConfigCall, name, (*query.Reader).GroupConfig)
}

// lookUp is preferLeader for the config of a name.
func lookUp[Config message](
	ctx context.Context, r *router, remote leaderCall[*apipb.Name, Config], name string, local func(*query.Reader, string) (Config, error),
) (Config, error) {
	return preferLeader(ctx, r, remote, &apipb.Name{Name: name}, func(catalog *query.Reader) (Config, error) { return local(catalog, name) })
}

// preferLeader asks the leader, since a client caches what it is told and this replica may lag. But a client should
// be able to start during an election, so it falls back on this replica, unless that would say that a name is missing.
func preferLeader[Request, Response message](
	ctx context.Context, r *router, remote leaderCall[Request, Response], request Request, local func(*query.Reader) (Response, error),
) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	response, err := remote.onMeta(ctx, r, request)
	if !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
		return response, err
	}
	own, ownErr := local(r.catalog().Query())
	if code := fault.CodeOf(ownErr); code == apipb.Code_TOPIC_NOT_FOUND || code == apipb.Code_GROUP_NOT_FOUND {
		return response, unsent(err)
	}
	return own, ownErr
}
