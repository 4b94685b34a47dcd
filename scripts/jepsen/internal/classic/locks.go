package classic

import (
	"slices"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

// lockCall is a call about some queues, which are all under the one broker name that can be read.
func (c *Client) lockCall(code int, group string, queues []remoting.Queue) (exchange, call.Lock) {
	request := call.Lock{Group: group}
	for _, queue := range queues {
		request.Queues = append(request.Queues, queueOf(queue))
	}
	return exchange{
		address: c.addressOf(queues[0].Broker), timeout: lockTimeout,
		frame: newFrame(code, marshal(object{"consumerGroup": group, "clientId": c.id, "mqSet": queues})),
	}, request
}

// lock reports whether all were granted. After an error, each is trusted for as long as it was before.
func (c *Consumer) lock(assignments []*assignment) bool {
	var granted struct {
		Queues []remoting.Queue `json:"lockOKMQSet"`
	}
	e, request := c.lockCall(remoting.LockQueues, c.Group, queuesOf(assignments))
	e.name, e.request = "lock", request
	e.parse = func(reply *remoting.Frame) (any, error) {
		if err := refusal(reply, remoting.LockQueues); err != nil {
			return nil, err
		}
		err, held := remoting.Unmarshal(reply.Body, &granted), []call.Queue{}
		for _, queue := range granted.Queues {
			held = append(held, queueOf(queue))
		}
		return held, err
	}
	if c.do(e) != nil {
		return false
	}
	all := true
	for _, a := range assignments {
		held := slices.Contains(granted.Queues, a.queue)
		a.setLocked(held)
		all = all && held
	}
	return all
}

func (c *Consumer) renewLocks() {
	if held := slices.DeleteFunc(c.assignments(), (*assignment).isDropped); len(held) > 0 {
		c.lock(held)
	}
}

func (c *Client) unlock(group string, queues []remoting.Queue, oneway bool) bool {
	if len(queues) == 0 {
		return true
	}
	e, request := c.lockCall(remoting.UnlockQueues, group, queues)
	if e.name, e.request, e.oneway = "unlock", call.Unlock(request), oneway; oneway {
		e.name = "unlock-oneway"
	}
	return c.do(e) == nil
}

// UnlockUnused gives up any lock on a queue that the consumer does not have now. The Java client has no such
// call, and leaves a lock that it has forgotten to expire.
func (c *Consumer) UnlockUnused() {
	c.rebalancing.Lock()
	defer c.rebalancing.Unlock()
	c.unlockBut(c.Group, c.Topic, queuesOf(c.assignments()))
}

func (c *Client) unlockBut(group, topic string, kept []remoting.Queue) bool {
	own, retries := c.route(topic).Readable(topic), c.route(call.Retries(group)).Readable(call.Retries(group))
	queues := slices.DeleteFunc(slices.Concat(own, retries), func(queue remoting.Queue) bool { return slices.Contains(kept, queue) })
	return len(own) > 0 && len(retries) > 0 && c.unlock(group, queues, false)
}
