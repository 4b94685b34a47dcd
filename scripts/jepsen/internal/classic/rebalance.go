package classic

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// unbalancedPause is how soon a consumer that lacks part of its share tries again.
const unbalancedPause = 500 * time.Millisecond

func (c *Consumer) rebalanceSoon() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Consumer) keepBalanced() {
	for c.alive.Err() == nil {
		pause := rebalancePeriod
		for _, topic := range c.topics() {
			if !c.rebalance(topic) {
				pause = unbalancedPause
			}
		}
		select {
		case <-c.alive.Done():
		case <-c.wake:
		case <-time.After(pause):
		}
	}
}

// rebalance reports whether the consumer has its share of a topic. It keeps its queues if it cannot list the members.
func (c *Consumer) rebalance(topic string) (balanced bool) {
	c.rebalancing.Lock()
	defer c.rebalancing.Unlock()
	if c.stopped.Load() {
		return true
	}
	route := c.route(topic)
	members, err := c.members(route)
	if err != nil {
		return true
	}
	missing, changed := share(route.Readable(topic), members, c.id), false
	for _, a := range c.assignments() {
		if at := slices.Index(missing, a.queue); at >= 0 && !a.isDropped() {
			missing = slices.Delete(missing, at, at+1)
		} else if a.queue.Topic == topic {
			c.release(a)
			changed = true
		}
	}
	balanced = true
	for _, queue := range missing {
		taken := c.take(queue)
		changed, balanced = changed || taken, balanced && taken
	}
	if changed {
		c.heartbeat()
	}
	return balanced
}

// members asks any broker name of a route, even one that has no queue to read.
func (c *Consumer) members(route *remoting.Route) ([]string, error) {
	if len(route.Brokers) == 0 {
		return nil, errNotSent
	}
	var list struct {
		IDs []string `json:"consumerIdList"`
	}
	err := c.do(exchange{
		name: "members", request: c.Group, address: route.Master(route.Brokers[c.intN(len(route.Brokers))].Name),
		frame: newFrame(remoting.GetConsumerList, nil, "consumerGroup", c.Group),
		parse: func(reply *remoting.Frame) (any, error) {
			if err := refusal(reply, remoting.GetConsumerList); err != nil {
				return nil, err
			}
			err := remoting.Unmarshal(reply.Body, &list)
			return list.IDs, err
		},
	})
	return list.IDs, err
}

// share is the default allocation: consecutive runs of queues, the longer ones first.
func share(queues []remoting.Queue, members []string, id string) []remoting.Queue {
	rank := slices.Index(slices.Sorted(slices.Values(members)), id)
	if rank < 0 {
		return nil
	}
	each, extra := len(queues)/len(members), len(queues)%len(members)
	start := func(rank int) int { return rank*each + min(rank, extra) }
	return slices.SortedFunc(slices.Values(queues), remoting.Queue.Compare)[start(rank):start(rank+1)]
}

func (c *Consumer) take(queue remoting.Queue) bool {
	a := &assignment{queue: queue, number: c.Assignments.Add(1), arrived: make(chan struct{}, 1), buffer: map[int64]*incoming{}}
	if c.Orderly && !c.lock([]*assignment{a}) {
		return false
	}
	var err error
	if a.offset, err = c.position(queue); err != nil {
		return false
	}
	c.tableMu.Lock()
	c.table[queue] = a
	c.tableMu.Unlock()
	c.tasks.Go(func() { c.keepPulling(a) })
	if c.Orderly {
		c.tasks.Go(func() { c.consumeInOrder(a) })
	}
	return true
}

// release commits a queue and gives it up. An orderly consumer first waits for its application.
func (c *Consumer) release(a *assignment) {
	a.drop()
	a.working.Lock()
	defer a.working.Unlock()
	c.commit(a)
	if c.Orderly {
		c.unlock(c.Group, []remoting.Queue{a.queue}, true)
	}
	c.tableMu.Lock()
	defer c.tableMu.Unlock()
	delete(c.table, a.queue)
}

// position is 0 if the broker has none, since the consumers start from the first offset.
func (c *Consumer) position(queue remoting.Queue) (int64, error) {
	offset, err := c.askOffset("position", call.Position{Queue: queueOf(queue), Group: c.Group}, remoting.QueryConsumerOffset, queue, "consumerGroup", c.Group)
	if remoting.CodeOf(err) == remoting.QueryNotFound {
		return 0, nil
	}
	return offset, err
}

// askOffset makes a call that names a queue, and is answered by an offset.
func (c *Client) askOffset(name string, request any, code int, queue remoting.Queue, pairs ...any) (offset int64, _ error) {
	err := c.do(exchange{
		name: name, request: request, address: c.addressOf(queue.Broker), timeout: longTimeout,
		frame: newFrame(code, nil, append(pairs, "topic", queue.Topic, "queueId", queue.ID)...),
		parse: func(reply *remoting.Frame) (any, error) {
			if err := refusal(reply, code); err != nil {
				return nil, err
			}
			fields := reply.Fields.Read()
			offset = fields.Int64("offset")
			return offset, fields.Err()
		},
	})
	return offset, err
}
