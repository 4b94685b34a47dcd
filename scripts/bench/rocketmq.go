package main

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/scripts/bench/internal/classic"
	"github.com/ferrymq/ferry/scripts/bench/internal/rmq"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
	"github.com/ferrymq/ferry/scripts/bench/rocketmq"
)

const (
	rocketMQSetup = "a name server, three brokers with SYNC_FLUSH and, for the gRPC rows, a proxy; an ack waits for the master's flush and one replica's copy, not for that replica's flush"
	// rocketMQReceiveLimit is where the proxy caps a poll.
	rocketMQReceiveLimit = 32
)

// rocketMQCluster drives RocketMQ's proxy with the same load generator as Ferry.
type rocketMQCluster struct{ *rocketmq.Cluster }

func startRocketMQ(ctx context.Context, dir string) (system.Cluster, error) {
	progress("starting rocketmq")
	cluster, err := rocketmq.Start(ctx, rocketmq.Config{Dir: dir, NoProxy: true})
	if err != nil {
		return nil, err
	}
	return rocketMQCluster{cluster}, nil
}

func (c rocketMQCluster) Create(ctx context.Context, spec system.Spec) (system.Topic, error) {
	if err := c.StartProxy(ctx); err != nil {
		return nil, err
	}
	messageType := "NORMAL"
	if spec.Timers {
		messageType = "DELAY"
	}
	if err := c.CreateTopic(ctx, spec.Name, messageType); err != nil {
		return nil, fmt.Errorf("create topic %s: %w", spec.Name, err)
	}
	return rmq.Open(ctx, rmq.Config{Address: c.Endpoint(), Names: []string{spec.Name}, ReceiveLimit: rocketMQReceiveLimit, CreateGroup: c.CreateGroup})
}

func (c rocketMQCluster) Classic() system.Cluster { return classicRocketMQ(c) }

// classicRocketMQ is the name server and the brokers, which classic clients reach with no proxy.
type classicRocketMQ struct{ *rocketmq.Cluster }

func (c classicRocketMQ) PIDs() []int { return c.PIDsWithoutProxy() }

func (c classicRocketMQ) Create(ctx context.Context, spec system.Spec) (system.Topic, error) {
	if err := c.CreateTopicWith(ctx, spec.Name, "NORMAL", classic.Queues); err != nil {
		return nil, err
	}
	return classic.Open(ctx, classic.Config{NameServer: c.NameServer(), Name: spec.Name, CreateGroup: c.CreateGroup})
}
