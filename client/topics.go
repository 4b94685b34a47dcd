package client

import (
	"cmp"
	"context"
	"iter"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// TopicType is the kind of message that a topic takes.
type TopicType string

// The topic types. A Mixed topic takes every kind.
const (
	Mixed         TopicType = "mixed"
	Normal        TopicType = "normal"
	FIFO          TopicType = "fifo"
	Delayed       TopicType = "delay"
	Transactional TopicType = "transaction"
	Lite          TopicType = "lite"
	Prioritized   TopicType = "priority"
)

const typePrefix = "TOPIC_TYPE_"

// TopicConfig has the settings of `ferry topic create`. One that is nil or empty takes its default
// in CreateTopic, and stays as it is in UpdateTopic.
type TopicConfig struct {
	Type TopicType
	// Retention of 0 is for ever, and MaxBytes of 0 is no limit.
	Retention *time.Duration
	MaxBytes  *int64
	// KeepUnacked keeps a message past the retention until every group has finished it.
	KeepUnacked *bool
	// LiteIdle deletes a lite topic so long after its last send.
	LiteIdle *time.Duration
	// Queues is how many classic RocketMQ clients see.
	Queues *uint32
	// Shards spreads a new topic over so many shards, and Shard keeps it on the one with that id.
	// Neither can be changed, and a Topic's Config has neither.
	Shards uint32
	Shard  *uint32
}

// Topic describes a topic.
type Topic struct {
	Name    string
	Config  TopicConfig
	Created time.Time
	// The topic holds the offsets from FirstOffset up to NextOffset, in Bytes.
	FirstOffset, NextOffset, Bytes       int64
	PendingTimers, Schedules, LiteTopics int64
	// Shards is empty until the cluster has been split. With several, the offsets are sums over them.
	Shards []uint32
}

// CreateTopic fails with ErrExists if there is one of that name.
func (a Admin) CreateTopic(ctx context.Context, name string, config TopicConfig) error {
	request, err := config.request(name)
	if err == nil {
		_, err = a.api.CreateTopic(ctx, request)
	}
	return public(err)
}

// UpdateTopic changes the settings that are set.
func (a Admin) UpdateTopic(ctx context.Context, name string, config TopicConfig) error {
	request, err := config.request(name)
	if err == nil {
		_, err = a.api.UpdateTopic(ctx, request)
	}
	return public(err)
}

// DeleteTopic deletes a topic with its messages, timers, schedules and transactions.
func (a Admin) DeleteTopic(ctx context.Context, name string) error {
	_, err := a.api.DeleteTopic(ctx, &apipb.Name{Name: name})
	return public(err)
}

// PauseTimers stops a topic's timers and schedules from firing, until ResumeTimers.
func (a Admin) PauseTimers(ctx context.Context, topic string) error {
	_, err := a.api.PauseTimers(ctx, &apipb.PauseRequest{Topic: topic, Paused: true})
	return public(err)
}

// ResumeTimers lets a topic's timers fire again, the overdue ones first.
func (a Admin) ResumeTimers(ctx context.Context, topic string) error {
	_, err := a.api.PauseTimers(ctx, &apipb.PauseRequest{Topic: topic})
	return public(err)
}

// DeleteLiteTopic deletes a lite topic's messages and offsets.
func (a Admin) DeleteLiteTopic(ctx context.Context, topic, liteTopic string) error {
	_, err := a.api.DeleteLiteTopic(ctx, &apipb.LiteTopicName{Topic: topic, Name: liteTopic})
	return public(err)
}

// Topic describes one topic.
func (a Admin) Topic(ctx context.Context, name string) (Topic, error) {
	topic, err := a.api.DescribeTopic(ctx, &apipb.Name{Name: name})
	if err != nil {
		return Topic{}, public(err)
	}
	return topicOf(topic), nil
}

// Topics lists the topics by name.
func (a Admin) Topics(ctx context.Context) iter.Seq2[Topic, error] {
	return paged(func(after string) ([]*apipb.Topic, string, error) {
		list, err := a.api.ListTopics(ctx, &apipb.Page{After: after})
		return list.GetTopics(), lastName(list.GetTopics()), cmp.Or(err, missingShard(list.GetTopics()...))
	}, topicOf)
}

// missingShard is the error of descriptions that lack a shard's part.
func missingShard[Described interface{ GetFault() *apipb.Fault }](all ...Described) error {
	for _, described := range all {
		if described.GetFault().GetCode() == apipb.Code_UNAVAILABLE {
			return fault.Decode(described.GetFault())
		}
	}
	return nil
}

func (c TopicConfig) request(name string) (*apipb.TopicRequest, error) {
	config := &apipb.TopicConfig{
		RetentionMs: optional(c.Retention, millisUp), MaxBytes: c.MaxBytes, KeepUnacked: c.KeepUnacked, LiteIdleMs: optional(c.LiteIdle, millisUp), Queues: c.Queues,
	}
	if c.Type != "" {
		number, known := apipb.TopicType_value[typePrefix+strings.ToUpper(string(c.Type))]
		if !known {
			return nil, invalid("%q is not a topic type; use one of the TopicType constants", c.Type)
		}
		config.Type = new(apipb.TopicType(number))
	}
	return &apipb.TopicRequest{Name: name, Config: config, Shards: c.Shards, Shard: c.Shard}, nil
}

func topicOf(t *apipb.Topic) Topic {
	c := t.Config
	return Topic{
		Name: t.Name, Created: time.UnixMilli(t.CreatedMs),
		Config: TopicConfig{
			Type:      TopicType(strings.ToLower(strings.TrimPrefix(c.GetType().String(), typePrefix))),
			Retention: optional(c.RetentionMs, duration), MaxBytes: c.MaxBytes, KeepUnacked: c.KeepUnacked, LiteIdle: optional(c.LiteIdleMs, duration), Queues: c.Queues,
		},
		FirstOffset: int64(t.FirstOffset), NextOffset: int64(t.NextOffset), Bytes: int64(t.Bytes), PendingTimers: int64(t.TimersPending),
		Schedules: int64(t.Schedules), LiteTopics: int64(t.LiteTopics), Shards: t.Shards,
	}
}
