package classic

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// The Java client's settings.
const (
	pullWait       = 15 * time.Second
	pullBytes      = 256 << 10
	commitEvery    = 5 * time.Second
	heartbeatEvery = 30 * time.Second
)

// consumer is the one push consumer of a group. It has a pull in flight for each queue, the retry queue included.
type consumer struct {
	*Topic
	group     string
	batch     int
	heartbeat *remoting.Frame
	// version is the subscriptions' version.
	version int64
	queues  []queue
}

// Subscribe makes a group, and joins it. Of reading it uses only Group and Batch.
func (t *Topic) Subscribe(ctx context.Context, reading system.ConsumeConfig) (system.Consumer, error) {
	if err := t.config.CreateGroup(ctx, reading.Group); err != nil {
		return nil, fmt.Errorf("create group %s: %w", reading.Group, err)
	}
	c := &consumer{Topic: t, group: reading.Group, batch: reading.Batch, version: time.Now().UnixMilli()}
	if err := c.join(ctx); err != nil {
		return nil, fmt.Errorf("join group %s: %w", c.group, err)
	}
	return func(ctx context.Context, sink system.Sink) error {
		if err := c.run(ctx, sink); ctx.Err() == nil {
			return err
		}
		return nil
	}, nil
}

func (c *consumer) join(ctx context.Context) error {
	type object = map[string]any
	topics := []string{c.config.Name, remoting.RetryPrefix + c.group}
	var subscriptions []object
	for _, topic := range topics {
		subscriptions = append(subscriptions, object{"topic": topic, "subString": "*", "expressionType": "TAG", "subVersion": c.version})
	}
	body, err := remoting.Marshal(object{"clientID": "bench@" + c.group, "consumerDataSet": []object{{
		"groupName": c.group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
		"consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": subscriptions,
	}}})
	if err != nil {
		return err
	}
	// RocketMQ makes the retry topic at the first heartbeat.
	c.heartbeat = newFrame(remoting.Heartbeat, body)
	if err := c.sendHeartbeats(ctx); err != nil {
		return err
	}
	for _, topic := range topics {
		route, err := c.awaitRoute(ctx, topic)
		if err != nil {
			return err
		}
		queues, err := c.connectAll(ctx, route, route.Readable(topic))
		if c.queues = slices.Concat(c.queues, queues); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) sendHeartbeats(ctx context.Context) error {
	for _, broker := range c.route.Brokers {
		conn, err := c.connect(ctx, c.route.Master(broker.Name))
		if err == nil {
			_, err = do(ctx, conn, c.heartbeat)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) run(ctx context.Context, sink system.Sink) error {
	if _, err := do(ctx, c.queues[0].Conn, newFrame(remoting.GetConsumerList, nil, "consumerGroup", c.group)); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var pullers sync.WaitGroup
	defer pullers.Wait()
	for _, q := range c.queues {
		pullers.Go(func() { fail(c.keepPulling(ctx, q, sink)) })
	}
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(heartbeatEvery):
			// A lost heartbeat matters only if pulls then fail, and those are reported.
			_ = c.sendHeartbeats(ctx)
		}
	}
}

func do(ctx context.Context, conn *remoting.Conn, request *remoting.Frame) (*remoting.Frame, error) {
	ctx, cancel := context.WithTimeout(ctx, pullWait+system.SendTimeout)
	defer cancel()
	return conn.Do(ctx, request)
}

// about returns a request that names the group and a queue.
func (c *consumer) about(q queue, code int, pairs ...string) *remoting.Frame {
	return newFrame(code, nil, append(pairs, "consumerGroup", c.group, "topic", q.Topic, "queueId", strconv.Itoa(int(q.ID)), "bname", q.Broker)...)
}

// keepPulling reads a queue until a call fails. Each pull commits what the last one brought. Messages count as
// confirmed only once a commit of its own is answered, so one is made at the queue's end, where the Java client
// would wait for its next period.
func (c *consumer) keepPulling(ctx context.Context, q queue, sink system.Sink) error {
	offset, err := c.position(ctx, q)
	if err != nil {
		return err
	}
	for unconfirmed, committed := 0, time.Now(); ; {
		count, next, end, err := c.pull(ctx, q, offset, sink)
		if err != nil {
			return fmt.Errorf("pull queue %d of %s: %w", q.ID, q.Topic, err)
		}
		offset, unconfirmed = next, unconfirmed+count
		if unconfirmed > 0 && (next >= end || time.Since(committed) > commitEvery) {
			if _, err := do(ctx, q.Conn, c.about(q, remoting.CommitOffset, "commitOffset", strconv.FormatInt(offset, 10))); err != nil {
				return err
			}
			sink.Confirmed(unconfirmed)
			unconfirmed, committed = 0, time.Now()
		}
	}
}

func (c *consumer) position(ctx context.Context, q queue) (int64, error) {
	reply, err := do(ctx, q.Conn, c.about(q, remoting.QueryConsumerOffset))
	if remoting.CodeOf(err) == remoting.QueryNotFound {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	fields := reply.Fields.Read()
	return fields.Int64("offset"), fields.Err()
}

func (c *consumer) pull(ctx context.Context, q queue, offset int64, sink system.Sink) (count int, next, end int64, _ error) {
	flags, from := remoting.PullWaits, strconv.FormatInt(offset, 10)
	if offset > 0 {
		flags |= remoting.PullCommits
	}
	reply, err := do(ctx, q.Conn, c.about(q, remoting.PullMessage, "queueOffset", from, "commitOffset", from, "sysFlag", strconv.Itoa(flags),
		"maxMsgNums", strconv.Itoa(c.batch), "maxMsgBytes", strconv.Itoa(pullBytes), "suspendTimeoutMillis", strconv.FormatInt(pullWait.Milliseconds(), 10),
		"subVersion", strconv.FormatInt(c.version, 10), "expressionType", "TAG"))
	if code := remoting.CodeOf(err); err != nil && code != remoting.PullNotFound && code != remoting.PullRetry {
		return 0, 0, 0, err
	}
	for rest := reply.Body; len(rest) > 0; count++ {
		var message remoting.Message
		if rest, err = message.Parse(rest); err != nil {
			return 0, 0, 0, err
		}
		sink.Received(message.Properties.Get(remoting.PropertyID), message.Body)
	}
	fields := reply.Fields.Read()
	return count, fields.Int64("nextBeginOffset"), fields.Int64("maxOffset"), fields.Err()
}
