package rocketmq

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	queuesPerTopic = 8 // what mqadmin gives a topic
	callTimeout    = 30 * time.Second
)

// CreateTopic makes a topic for one type of message, such as "NORMAL", "FIFO" or
// "DELAY", and returns once the name server and any proxy route it.
func (c *Cluster) CreateTopic(ctx context.Context, name, messageType string) error {
	return c.CreateTopicWith(ctx, name, messageType, queuesPerTopic)
}

// CreateTopicWith is CreateTopic with a count of queues.
func (c *Cluster) CreateTopicWith(ctx context.Context, name, messageType string, queues int) error {
	create := remoting.NewFrame(remoting.CreateTopic, nil, "topic", name, "defaultTopic", remoting.DefaultTopic,
		"readQueueNums", strconv.Itoa(queues), "writeQueueNums", strconv.Itoa(queues), "perm", strconv.Itoa(remoting.PermRead|remoting.PermWrite),
		"topicFilterType", "SINGLE_TAG", "order", "false", "attributes", "+message.type="+messageType)
	if err := c.create(ctx, create, remoting.NewFrame(remoting.GetTopicConfig, nil, "topic", name)); err != nil {
		return fmt.Errorf("rocketmq: create topic %q of type %q: %w", name, messageType, err)
	}
	// The proxy caches a miss, so ask it only after the name server has the route.
	err := c.awaitRoute(ctx, nameServerAddress, name)
	if _, proxied := c.proxy.pid(); err != nil || !proxied {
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
	body, err := json.Marshal(group)
	if err == nil {
		err = c.create(ctx, remoting.NewFrame(remoting.CreateGroup, body), remoting.NewFrame(remoting.GetGroupConfig, nil, "group", name))
	}
	if err != nil {
		return fmt.Errorf("rocketmq: create group %q: %w", name, err)
	}
	return nil
}

// create sends a request to the master, and keeps lookup to check the replicas with.
func (c *Cluster) create(ctx context.Context, create, lookup *remoting.Frame) error {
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
	return c.awaitSuccess(ctx, fmt.Sprintf("a route to %q at %s", topic, address), address, remoting.NewFrame(remoting.GetRoute, nil, "topic", topic))
}

// call makes one request on a new connection, and returns the reply's body. It saves starting a JVM for mqadmin.
func call(ctx context.Context, address string, request *remoting.Frame) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := remoting.Dial(ctx, address, remoting.Options{})
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	reply, err := conn.Do(ctx, request)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return reply.Body, nil
}
