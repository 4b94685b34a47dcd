package broker

import (
	"context"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// defineRead is define for a read that sees all that was acknowledged before it.
func defineRead[In, Out any, Request pointerTo[In], Response pointerTo[Out]](
	name string, read func(*tenure, Request) (Response, error),
) method[Request, Response] {
	return define[In, Out](name, func(t *tenure, ctx context.Context, _ []byte, request Request) (Response, error) {
		_, err := t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Barrier{Barrier: &statepb.Barrier{}}})
		if err != nil {
			return nil, asRead(err)
		}
		return read(t, request)
	})
}

// asRead hides that a barrier's outcome is unknown, since it changes nothing.
func asRead(err error) error {
	if fault.Transient(err) {
		return errNotLeader
	}
	return err
}

var (
	settingsMethod = defineRead("settings", func(t *tenure, _ *apipb.Empty) (*apipb.Settings, error) {
		settings := t.fsm.Settings().CloneVT()
		dedup, err := t.fsm.Dedup(t.cluster.Now())
		if dedup.HeldMillis < dedup.WindowMillis {
			settings.DedupHeldMs = &dedup.HeldMillis
		}
		return settings, err
	})
	topicMethod = defineRead("topic", func(t *tenure, name *apipb.Name) (*apipb.Topic, error) {
		topic, err := t.fsm.Topic(name.Name)
		if err == nil {
			topic.Readers, topic.Holder, err = t.fsm.Readers(name.Name, t.cluster.Now())
		}
		return topic, err
	})
	topicsMethod = defineRead("topics", func(t *tenure, page *apipb.Page) (*apipb.TopicList, error) {
		topics, err := t.fsm.Topics(page)
		return &apipb.TopicList{Topics: topics}, err
	})
	groupMethod = defineRead("group", func(t *tenure, name *apipb.Name) (*apipb.Group, error) {
		group, err := t.fsm.Group(name.Name, t.cluster.Now())
		if err == nil {
			group.ClientIds = t.clients.of(name.Name)
			t.describeSilence(group)
		}
		return group, err
	})
	groupsMethod = defineRead("groups", func(t *tenure, page *apipb.Page) (*apipb.GroupList, error) {
		groups, err := t.fsm.Groups(page, t.cluster.Now())
		caller := access.WithGrants(page.Grants)
		for _, group := range groups {
			caller.NarrowGroup(group)
			group.Topics = nil
		}
		return &apipb.GroupList{Groups: groups}, err
	})

	// Clients ask these often, so they take no barrier: the leader has applied
	// whatever it acknowledged.
	topicConfigMethod = define("topic-config", func(t *tenure, _ context.Context, _ []byte, name *apipb.Name) (*apipb.TopicConfig, error) {
		return t.fsm.TopicConfig(name.Name)
	})
	groupConfigMethod = define("group-config", func(t *tenure, _ context.Context, _ []byte, name *apipb.Name) (*apipb.GroupConfig, error) {
		return t.fsm.GroupConfig(name.Name)
	})
)

// GetSettings returns the replicated settings.
func (b *Broker) GetSettings(ctx context.Context, empty *apipb.Empty) (*apipb.Settings, error) {
	return settingsMethod.call(ctx, b, empty)
}

// DescribeTopic returns a topic's config and size.
func (b *Broker) DescribeTopic(ctx context.Context, name *apipb.Name) (*apipb.Topic, error) {
	if err := limits.CheckTopic(name.Name); err != nil {
		return nil, err
	}
	return topicMethod.call(ctx, b, name)
}

// ListTopics returns a page of topics.
func (b *Broker) ListTopics(ctx context.Context, page *apipb.Page) (*apipb.TopicList, error) {
	return topicsMethod.call(ctx, b, page)
}

// DescribeGroup returns a group's config, progress and clients.
func (b *Broker) DescribeGroup(ctx context.Context, name *apipb.Name) (*apipb.Group, error) {
	if err := limits.CheckGroup(name.Name); err != nil {
		return nil, err
	}
	return groupMethod.call(ctx, b, name)
}

// ListGroups returns a page of groups.
func (b *Broker) ListGroups(ctx context.Context, page *apipb.Page) (*apipb.GroupList, error) {
	return groupsMethod.call(ctx, b, page)
}

// TopicType returns the type that a topic has, or would get by being used.
func (b *Broker) TopicType(ctx context.Context, name string) (apipb.TopicType, error) {
	if err := limits.CheckTopic(name); err != nil {
		return 0, err
	}
	config, err := lookUp(ctx, b, topicConfigMethod, name, b.fsm.TopicConfig)
	return config.GetType(), err
}

// GroupConfig returns the config that a group has, or would get by being used.
func (b *Broker) GroupConfig(ctx context.Context, name string) (*apipb.GroupConfig, error) {
	if err := limits.CheckGroup(name); err != nil {
		return nil, err
	}
	return lookUp(ctx, b, groupConfigMethod, name, b.fsm.GroupConfig)
}

// lookUp prefers the leader's answer, since a client keeps what it is told and
// this replica may not have a change yet. But a client should be able to start
// during an election, so it falls back on this replica.
func lookUp[Config message](
	ctx context.Context, b *Broker, m method[*apipb.Name, Config], name string, local func(string) (Config, error),
) (Config, error) {
	ctx, cancel := context.WithTimeout(ctx, briefPatience)
	defer cancel()
	config, err := m.call(ctx, b, &apipb.Name{Name: name})
	if fault.Transient(err) || fault.CodeOf(err) == apipb.Code_OVERLOADED {
		return local(name)
	}
	return config, err
}
