package importer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// target is Ferry, and what a run knows of it. Only lane and existing are safe for concurrent use.
type target struct {
	ferry apipb.AdminClient
	tally *tally
	// broadcasts has every group that is known to exist.
	broadcasts map[string]bool

	mu     sync.Mutex
	topics map[string]*targetTopic
}

type targetTopic struct {
	queues uint32
	// untouched says that no import had reached the topic before this pass.
	untouched bool
	lanes     map[string]*lane
}

func newTarget(ferry apipb.AdminClient, tally *tally) *target {
	return &target{ferry: ferry, tally: tally, broadcasts: make(map[string]bool), topics: make(map[string]*targetTopic)}
}

// prepare creates the plan's groups and topics. Those that exist keep their settings, except
// that a topic gains queues.
func (t *target) prepare(ctx context.Context, plan *plan) error {
	for _, name := range slices.Sorted(maps.Keys(plan.groups)) {
		if err := t.prepareGroup(ctx, name, plan.groups[name]); err != nil {
			return fmt.Errorf("create the group %s in Ferry: %w", fault.Quote(name), err)
		}
		if t.broadcasts[name] {
			plan.dropGroup(name, "it broadcasts in Ferry, so it takes no position and no retry")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(plan.topics)) {
		if err := t.prepareTopic(ctx, plan.topics[name]); err != nil {
			return fmt.Errorf("create the topic %s in Ferry: %w", fault.Quote(name), err)
		}
	}
	return nil
}

func (t *target) prepareGroup(ctx context.Context, name string, config *apipb.GroupConfig) error {
	if _, known := t.broadcasts[name]; known {
		return nil
	}
	group, err := t.ferry.DescribeGroup(ctx, &apipb.Name{Name: name})
	if fault.CodeOf(err) == apipb.Code_GROUP_NOT_FOUND {
		_, err = t.ferry.CreateGroup(ctx, &apipb.GroupRequest{Name: name, Config: config})
		err = t.noteCreated(&t.tally.groups, name, err)
	}
	if err == nil {
		t.broadcasts[name] = group.GetConfig().GetBroadcast()
	}
	return err
}

// noteCreated forgives a creation that another run has made first.
func (t *target) noteCreated(created *[]string, name string, err error) error {
	if err == nil {
		*created = append(*created, name)
	} else if fault.CodeOf(err) != apipb.Code_ALREADY_EXISTS {
		return err
	}
	return nil
}

func (t *target) prepareTopic(ctx context.Context, planned *topicPlan) (err error) {
	topic := t.topics[planned.name]
	if topic == nil {
		if topic, err = t.loadTopic(ctx, planned); err != nil {
			return err
		}
		t.topics[planned.name] = topic
	}
	if queues := planned.config.GetQueues(); queues > topic.queues && !planned.isDeadLetters() {
		_, err = t.ferry.UpdateTopic(ctx, &apipb.TopicRequest{Name: planned.name, Config: &apipb.TopicConfig{Queues: &queues}})
		topic.queues = queues
	}
	return err
}

func (t *target) loadTopic(ctx context.Context, planned *topicPlan) (*targetTopic, error) {
	topic := &targetTopic{queues: planned.config.GetQueues(), lanes: make(map[string]*lane)}
	switch existing, err := t.ferry.DescribeTopic(ctx, &apipb.Name{Name: planned.name}); {
	case err == nil:
		topic.queues = limits.QueuesOf(planned.name, existing.Config)
	case fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND:
		return nil, err
	case !planned.isDeadLetters(): // That one comes with its first letter.
		_, err = t.ferry.CreateTopic(ctx, &apipb.TopicRequest{Name: planned.name, Config: planned.config})
		if err := t.noteCreated(&t.tally.topics, planned.name, err); err != nil {
			return nil, err
		}
	}
	status, err := t.status(ctx, planned.name)
	for _, position := range status.Positions {
		topic.lanes[position.Stream] = &lane{target: t.ferry, tally: t.tally, topic: planned.name, stream: position.Stream, position: position}
	}
	topic.untouched = len(topic.lanes) == 0
	return topic, err
}

// status joins the pages of a topic's status, which is empty if Ferry lacks the topic.
func (t *target) status(ctx context.Context, topic string) (*apipb.ImportStatus, error) {
	whole, request := &apipb.ImportStatus{}, &apipb.ImportStatusRequest{Topic: topic}
	for {
		page, err := t.ferry.DescribeImport(ctx, request)
		if fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND {
			return whole, nil
		}
		if len(page.GetPositions()) == 0 {
			return whole, err
		}
		whole.Positions, whole.Scheduled, whole.Refused = append(whole.Positions, page.Positions...), page.Scheduled, page.Refused
		request.After = page.Positions[len(page.Positions)-1].Stream
	}
}

// opened says that every topic now has a position in each of its queues.
func (t *target) opened() {
	for _, topic := range t.topics {
		topic.untouched = false
	}
}

// lane returns a prepared topic's lane for a stream.
func (t *target) lane(topic, stream string) *lane {
	t.mu.Lock()
	defer t.mu.Unlock()
	lanes := t.topics[topic].lanes
	if lanes[stream] == nil {
		lanes[stream] = &lane{target: t.ferry, tally: t.tally, topic: topic, stream: stream}
	}
	return lanes[stream]
}

// existing is lane, but makes none. It returns nil instead.
func (t *target) existing(topic, stream string) *lane {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.topics[topic].lanes[stream]
}
