package rocketmq

import (
	"context"
	"fmt"
	"maps"
)

const (
	queuesPerTopic = "8" // what mqadmin gives a topic
	readAndWrite   = "6"
)

// CreateTopic makes a topic for one type of message, such as "NORMAL", "FIFO" or
// "DELAY", and returns once the proxy routes it.
func (c *Cluster) CreateTopic(ctx context.Context, name, messageType string) error {
	create := request{code: codeCreateTopic, fields: map[string]string{
		"topic":           name,
		"defaultTopic":    "TBW102",
		"readQueueNums":   queuesPerTopic,
		"writeQueueNums":  queuesPerTopic,
		"perm":            readAndWrite,
		"topicFilterType": "SINGLE_TAG",
		"order":           "false",
		"attributes":      "+message.type=" + messageType,
	}}
	lookup := request{code: codeGetTopic, fields: map[string]string{"topic": name}}
	if err := c.create(ctx, create, lookup); err != nil {
		return fmt.Errorf("rocketmq: create topic %q of type %q: %w", name, messageType, err)
	}
	// The proxy caches a miss, so ask it only after the name server has the route.
	if err := c.awaitRoute(ctx, nameServerAddress, name); err != nil {
		return err
	}
	return c.awaitRoute(ctx, proxyRemotingAddress, name)
}

// CreateGroup makes a consumer group with RocketMQ's defaults.
func (c *Cluster) CreateGroup(ctx context.Context, name string) error {
	return c.CreateGroupWith(ctx, name, nil)
}

// CreateGroupWith makes a consumer group. The settings are fields of RocketMQ's
// SubscriptionGroupConfig, such as "retryMaxTimes".
func (c *Cluster) CreateGroupWith(ctx context.Context, name string, settings map[string]any) error {
	group := map[string]any{"groupName": name}
	maps.Copy(group, settings)
	lookup := request{code: codeGetGroup, fields: map[string]string{"group": name}}
	if err := c.create(ctx, request{code: codeCreateGroup, body: group}, lookup); err != nil {
		return fmt.Errorf("rocketmq: create group %q: %w", name, err)
	}
	return nil
}

// create sends a request to the master, and keeps lookup to check the replicas with.
func (c *Cluster) create(ctx context.Context, create, lookup request) error {
	master, err := c.awaitMaster(ctx, majority)
	if err != nil {
		return err
	}
	if _, err := call(ctx, master.address, create); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.created = append(c.created, lookup)
	return nil
}

func (c *Cluster) awaitRoute(ctx context.Context, address, topic string) error {
	route := request{code: codeGetRoute, fields: map[string]string{"topic": topic}}
	return c.awaitSuccess(ctx, fmt.Sprintf("a route to %q at %s", topic, address), address, route)
}
