package client

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// GroupConfig has the settings of `ferry group create`. One that is nil or empty takes its default
// in CreateGroup, and stays as it is in UpdateGroup.
type GroupConfig struct {
	MaxAttempts *uint32
	// Backoff is the wait after each failed attempt. The last repeats.
	Backoff []time.Duration
	// MaxHold is the longest that a handler may keep a message.
	MaxHold *time.Duration
	// StartLatest skips what the topics held when the group was created.
	StartLatest *bool
	// FIFO is for RocketMQ's clients, since this one always keeps the order. OrderBatch lets those
	// take several messages of one key at once, and limits how many this one takes.
	FIFO       *bool
	OrderBatch *uint32
	// Broadcast gives each consumer every message, until it has been silent for BroadcastTimeout.
	Broadcast        *bool
	BroadcastTimeout *time.Duration
	// LiteParent binds the group to a topic's lite topics. If it is Exclusive, each has one
	// subscriber. LiteQuota is the most that a consumer subscribes to.
	LiteParent *string
	Exclusive  *bool
	LiteQuota  *uint32
}

// Group describes a consumer group, over all of its topics.
type Group struct {
	Name    string
	Config  GroupConfig
	Created time.Time
	// Backlog is neither acked nor dead-lettered, and InFlight is the part that consumers have.
	Backlog, InFlight, DeadLetters int64
	OldestAge                      time.Duration
}

// CreateGroup also subscribes the group to some topics, which then keep their messages for it. It fails
// with ErrExists if there is a group of that name.
func (a Admin) CreateGroup(ctx context.Context, name string, config GroupConfig, topics ...string) error {
	_, err := a.api.CreateGroup(ctx, config.request(name, topics))
	return public(err)
}

// UpdateGroup changes the settings that are set, and subscribes the group to more topics.
func (a Admin) UpdateGroup(ctx context.Context, name string, config GroupConfig, topics ...string) error {
	_, err := a.api.UpdateGroup(ctx, config.request(name, topics))
	return public(err)
}

// DeleteGroup deletes a group with its progress.
func (a Admin) DeleteGroup(ctx context.Context, name string) error {
	_, err := a.api.DeleteGroup(ctx, &apipb.Name{Name: name})
	return public(err)
}

// ResetGroup has a group read a topic again from a time. The zero time is the oldest message.
func (a Admin) ResetGroup(ctx context.Context, name, topic string, from time.Time) error {
	_, err := a.api.ResetGroup(ctx, &apipb.ResetRequest{Group: name, Topic: topic, FromMs: new(max(from.UnixMilli(), 0))})
	return public(err)
}

// Group describes one group.
func (a Admin) Group(ctx context.Context, name string) (Group, error) {
	group, err := a.api.DescribeGroup(ctx, &apipb.Name{Name: name})
	if err := cmp.Or(err, missingShard(group)); err != nil {
		return Group{}, public(err)
	}
	return groupOf(group), nil
}

// Groups lists the groups by name.
func (a Admin) Groups(ctx context.Context) iter.Seq2[Group, error] {
	return paged(func(after string) ([]*apipb.Group, string, error) {
		list, err := a.api.ListGroups(ctx, &apipb.Page{After: after})
		return list.GetGroups(), lastName(list.GetGroups()), cmp.Or(err, missingShard(list.GetGroups()...))
	}, groupOf)
}

func (c GroupConfig) request(name string, topics []string) *apipb.GroupRequest {
	config := &apipb.GroupConfig{
		MaxAttempts: c.MaxAttempts, MaxHoldMs: optional(c.MaxHold, millisUp), StartLatest: c.StartLatest, Fifo: c.FIFO, OrderBatch: c.OrderBatch,
		Broadcast: c.Broadcast, BroadcastTimeoutMs: optional(c.BroadcastTimeout, millisUp), LiteParent: c.LiteParent, Exclusive: c.Exclusive, LiteQuota: c.LiteQuota,
	}
	for _, wait := range c.Backoff {
		config.BackoffMs = append(config.BackoffMs, millisUp(wait))
	}
	return &apipb.GroupRequest{Name: name, Config: config, Topics: topics}
}

func groupOf(g *apipb.Group) Group {
	c := g.Config
	group := Group{
		Name: g.Name, Created: time.UnixMilli(g.CreatedMs),
		Config: GroupConfig{
			MaxAttempts: c.MaxAttempts, MaxHold: optional(c.MaxHoldMs, duration), StartLatest: c.StartLatest, FIFO: c.Fifo, OrderBatch: c.OrderBatch,
			Broadcast: c.Broadcast, BroadcastTimeout: optional(c.BroadcastTimeoutMs, duration), LiteParent: c.LiteParent, Exclusive: c.Exclusive, LiteQuota: c.LiteQuota,
		},
		Backlog: int64(g.Backlog), InFlight: int64(g.InFlight), DeadLetters: int64(g.DeadLetters), OldestAge: duration(g.OldestAgeMs),
	}
	for _, ms := range c.BackoffMs {
		group.Config.Backoff = append(group.Config.Backoff, duration(ms))
	}
	return group
}
