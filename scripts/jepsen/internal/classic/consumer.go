package classic

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// In the Java client these are 20 s, 5 s and 20 s. A lock is trusted for as long as there.
const (
	rebalancePeriod = 2 * time.Second
	commitPeriod    = 500 * time.Millisecond
	lockPeriod      = 2 * time.Second
)

// ConsumerConfig describes a push consumer.
type ConsumerConfig struct {
	Group, Topic string
	Orderly      bool
	// MaxReconsume is how often a message is retried before it is dead-lettered.
	MaxReconsume int
	// AwaitCommits asks for a reply to each commit. By default the Java client asks for none.
	AwaitCommits bool
	// Listener says how long the application works on a message, and whether it succeeds. Any goroutine may call it.
	Listener func(id string) (work time.Duration, success bool)
	// Assignments numbers the assignments of all of a workload's consumers.
	Assignments *atomic.Int64
}

// Consumer is a process with one push consumer that shares its group's messages.
type Consumer struct {
	*Client
	ConsumerConfig
	// wake asks for a rebalance now.
	wake chan struct{}
	// rebalancing is held while queues are taken or given up.
	rebalancing sync.Mutex
	stopped     atomic.Bool

	tableMu sync.Mutex
	table   map[remoting.Queue]*assignment
}

// NewConsumer starts a push consumer, which lives until Leave or Crash.
func NewConsumer(config wire.Config, id string, consuming ConsumerConfig) *Consumer {
	c := &Consumer{ConsumerConfig: consuming, wake: make(chan struct{}, 1), table: map[remoting.Queue]*assignment{}}
	c.Client = newClient(config, id, c.onRequest)
	c.tasks.Go(func() {
		for _, topic := range c.topics() {
			c.route(topic)
		}
		c.keepHeartbeats(c.heartbeat)
		c.every(commitPeriod, c.commitAll)
		if c.Orderly {
			c.every(lockPeriod, c.renewLocks)
		}
		c.keepBalanced()
	})
	return c
}

func (c *Consumer) topics() []string { return []string{c.Topic, call.Retries(c.Group)} }

func (c *Consumer) heartbeat() {
	var subscriptions []object
	for _, topic := range c.topics() {
		subscriptions = append(subscriptions, object{"topic": topic, "subString": "*", "expressionType": "TAG", "subVersion": time.Now().UnixMilli()})
	}
	if c.stopped.Load() {
		return
	}
	c.tellAll("heartbeat", newFrame(remoting.Heartbeat, marshal(object{
		"clientID": c.id, "producerDataSet": []object{{"groupName": innerGroup}},
		"consumerDataSet": []object{{
			"groupName": c.Group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
			"consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": subscriptions,
		}},
	})))
}

func (c *Consumer) onRequest(_ string, request *remoting.Frame) {
	if request.Code == remoting.ConsumersChanged {
		c.note("members-changed", call.MembersChanged{Group: request.Fields.Get("consumerGroup")})
		c.rebalanceSoon()
	}
}

func (c *Consumer) assignments() []*assignment {
	c.tableMu.Lock()
	defer c.tableMu.Unlock()
	return slices.SortedFunc(maps.Values(c.table), func(a, b *assignment) int { return a.queue.Compare(b.queue) })
}

// Leave shuts the consumer down. Like the Java client, it unlocks before its last commits, and does not wait
// for the application.
func (c *Consumer) Leave() {
	c.note("leave", call.Departure{Group: c.Group})
	c.stopped.Store(true)
	c.rebalancing.Lock()
	held := c.assignments()
	for _, a := range held {
		a.drop()
	}
	if c.Orderly {
		c.unlock(c.Group, queuesOf(held), false)
	}
	c.commitAll()
	c.unregister(c.Group)
	c.rebalancing.Unlock()
	c.Close()
}

func (c *Client) unregister(group string) bool {
	return c.tellAll("unregister", newFrame(remoting.UnregisterClient, nil, "clientID", c.id, "consumerGroup", group))
}

// LeaveFor gives up the locks and the membership of a consumer that has ended, as if it had come back to shut
// down. It reports whether that was acknowledged.
func LeaveFor(config wire.Config, id, group, topic string) bool {
	c := NewClient(config, id)
	defer c.Close()
	return c.unlockBut(group, topic, nil) && c.unregister(group)
}

// Crash ends the process with whatever it holds.
func (c *Consumer) Crash() {
	c.note("crash", call.Departure{Group: c.Group, Crashed: true})
	c.Close()
}

func (c *Consumer) commitAll() {
	for _, a := range c.assignments() {
		c.commit(a)
	}
}

func (c *Consumer) commit(a *assignment) {
	offset := a.committable()
	e := exchange{
		name: "commit", request: call.Commit{Queue: queueOf(a.queue), Group: c.Group, Offset: offset, Assignment: a.number},
		address: c.addressOf(a.queue.Broker), timeout: longTimeout, oneway: !c.AwaitCommits,
		frame: newFrame(remoting.CommitOffset, nil, "consumerGroup", c.Group, "topic", a.queue.Topic, "queueId", a.queue.ID, "commitOffset", offset),
	}
	if e.oneway {
		e.name = "commit-oneway"
	}
	_ = c.do(e) // The next commit makes up for it.
}
