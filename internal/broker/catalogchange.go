package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// catalogChange is one change of the settings, a topic or a group in a split cluster. The catalog
// makes it, and it ends once the shards that answer have followed.
type catalogChange struct {
	*router
	command *statepb.Command
}

func (c catalogChange) run(ctx context.Context) (*statepb.Result, error) {
	switch kind := c.command.Kind.(type) {
	case *statepb.Command_Forget:
		return nil, c.forget(ctx, kind.Forget)
	case *statepb.Command_DeleteTopic:
		return nil, c.deleteTopic(ctx, kind.DeleteTopic)
	}
	ctx, result, err := c.commit(ctx)
	if err != nil {
		return nil, err
	}
	if result.Topic != nil {
		return &statepb.Result{Topic: c.describeTopic(ctx, result.Topic)}, nil
	}
	committed, shards := time.Now(), c.everyShard()
	followed := c.follow(ctx, shards)
	if c.command.GetDeleteGroup() != nil {
		c.confirm(ctx, followed)
	}
	request := cmp.Or(c.command.GetCreateGroup(), c.command.GetUpdateGroup())
	if request == nil {
		return result, nil
	}
	if request.Config.GetStartLatest() && len(followed) < len(shards) {
		if pause(ctx, time.Until(committed.Add(2*fsm.LatestMarginMillis*time.Millisecond))); ctx.Err() != nil {
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "group %q has been stored, and the time ran out before every shard had it; see `ferry shard list`", request.Name)
		}
	}
	if err := c.tie(ctx, request); err != nil {
		return nil, afterEffect(err, "group %q has been stored, but may not read all of its topics; give them again to `ferry group update`", request.Name)
	}
	group, err := c.describeGroup(ctx, shards, request.Name)
	return &statepb.Result{Group: group}, afterEffect(err, "group %q has been stored, but cannot be described", request.Name)
}

// commit makes the change in the catalog, unless a shard refuses it. The context that it returns has the change's revision.
func (c catalogChange) commit(ctx context.Context) (context.Context, *statepb.Result, error) {
	questions := shardQuestions{}
	if err := questions.addCommand(ctx, c.router, 0, c.command); err != nil {
		return nil, nil, unsent(err)
	}
	if refusals, err := questions.ask(ctx, c.router); err != nil || refusals[0] != nil {
		return nil, nil, cmp.Or(err, fault.Decode(refusals[0]))
	}
	result, err := c.meta().change(ctx, c.command)
	if err != nil {
		return nil, nil, err
	}
	c.awaitCatalog(ctx, result.Revision)
	return leader.WithRevision(ctx, result.Revision), result, nil
}

// awaitCatalog gives this node's replica a moment to reach a revision, so that its next calls are routed by that.
func (r *router) awaitCatalog(ctx context.Context, revision uint64) {
	ctx, cancel := context.WithTimeout(ctx, 2*shortTimeout)
	defer cancel()
	for ctx.Err() == nil {
		changed := r.catalog().ShardingChanged()
		if r.catalog().Sharding().GetRevision() >= revision {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// describeTopic also has the topic's shards follow. It falls back on what the catalog has said of it.
func (c catalogChange) describeTopic(ctx context.Context, stored *apipb.Topic) *apipb.Topic {
	shards := c.dispatchersOf(&forwardpb.Location{Shards: stored.Shards})
	if len(shards) == 0 {
		shards = c.everyShard()
	}
	parts, errs := onAnswering(ctx, shards, func(ctx context.Context, shard *dispatcher) (*apipb.Topic, error) {
		return describeTopicCall.call(ctx, shard, &apipb.Name{Name: stored.Name})
	})
	topic, err := c.wholeTopic(shards, parts, errs)
	if err != nil {
		topic = stored.CloneVT()
		topic.Shards = idsOf(shards)
		topic.Fault, _ = missingShards(errs)
	}
	topic.Readers, topic.Holder, topic.Parts = nil, nil, nil
	return topic
}

// describeGroup falls back on the catalog, since the change has been made even if no shard answers.
func (c catalogChange) describeGroup(ctx context.Context, shards []*dispatcher, name string) (*apipb.Group, error) {
	group, err := describeGroup(ctx, shards, &apipb.Name{Name: name})
	if missing := err; fault.Transient(missing) {
		if group, err = describeGroupCall.call(ctx, c.meta(), &apipb.Name{Name: name}); err == nil {
			group.Fault = shardFault(missing)
		}
	}
	if err == nil {
		group.BroadcastClients, group.Classic, group.ClientIds, group.Unheard = nil, nil, nil, 0
	}
	return group, err
}

// tie subscribes a group to topics, on each of their shards.
func (c catalogChange) tie(ctx context.Context, request *apipb.GroupRequest) error {
	topicsOn := map[*dispatcher][]string{}
	for _, topic := range request.Topics {
		location, err := c.locate(ctx, &forwardpb.Use{Topic: topic})
		if err != nil {
			return err
		}
		for _, shard := range c.dispatchersOf(location) {
			topicsOn[shard] = append(topicsOn[shard], topic)
		}
	}
	_, errs := onEach(slices.Collect(maps.Keys(topicsOn)), func(_ int, shard *dispatcher) (*statepb.Result, error) {
		return shard.change(ctx, &statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: &apipb.GroupRequest{Name: request.Name, Topics: topicsOn[shard]}}})
	})
	return cmp.Or(errs...)
}

// deleteTopic fails unless all of the topic's shards follow. One that returns later might first take
// a send to the old topic, which it would then drop.
func (c catalogChange) deleteTopic(ctx context.Context, name *apipb.Name) error {
	location, err := locateCall.call(ctx, c.meta(), &forwardpb.Use{Topic: name.Name})
	if err != nil {
		return unsent(err)
	}
	shards := c.dispatchersOf(location)
	if _, unlisted := c.catalog().Query().TopicID(name.Name); unlisted != nil { // Only the shards know whether a dead-letter queue exists.
		_, err := present(onEach(shards, func(_ int, shard *dispatcher) (*apipb.Topic, error) {
			return describeTopicCall.call(leader.WithRevision(ctx, location.Revision), shard, name)
		}))
		if err != nil {
			return unsent(err)
		}
	}
	if ctx, _, err = c.commit(ctx); err != nil {
		return err
	}
	followed, errs := onEach(shards, func(_ int, shard *dispatcher) (*forwardpb.Followed, error) {
		return followCall.call(ctx, shard, &apipb.Empty{})
	})
	if err := cmp.Or(errs...); err != nil {
		return afterEffect(err, "topic %q is gone from the catalog, and its deletion ends by itself when its shard is back", name.Name)
	}
	c.confirm(ctx, followed)
	return nil
}

// forget first ends a lite group's bond with the topic, which is the catalog's to change.
func (c catalogChange) forget(ctx context.Context, request *apipb.ForgetRequest) error {
	config, err := lookUp(ctx, c.router, groupConfigCall, request.Group, (*query.Reader).GroupConfig)
	if err != nil {
		return err
	}
	_, err = onShards(ctx, c.router, use{topic: request.Topic, group: request.Group}, func(ctx context.Context, shards []*dispatcher) (_ []*statepb.Result, err error) {
		if config.GetLiteParent() == request.Topic && request.ClientId == "" {
			unbind := &apipb.GroupRequest{Name: request.Group, Config: &apipb.GroupConfig{LiteParent: new(string)}}
			if ctx, _, err = (catalogChange{c.router, &statepb.Command{Kind: &statepb.Command_UpdateGroup{UpdateGroup: unbind}}}).commit(ctx); err != nil {
				return nil, err
			}
			c.follow(ctx, c.everyShard())
			_, err = changeParts(ctx, shards, c.command)
			return nil, afterEffect(unlessAbsent(err), "group %q has no lite parent any more, but may still read the topic; it is safe to repeat", request.Group)
		}
		return changeParts(ctx, shards, c.command)
	})
	return err
}
