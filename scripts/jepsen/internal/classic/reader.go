package classic

import (
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// Reader is a process with a lite pull consumer that assigns its own queues, and commits nothing.
type Reader struct {
	*Client
	group string
}

// NewReader starts a reader, which lives until Close.
func NewReader(config wire.Config, id, group string) *Reader {
	r := &Reader{Client: NewClient(config, id), group: group}
	heartbeat := newFrame(remoting.Heartbeat, marshal(object{"clientID": id, "producerDataSet": []object{}, "consumerDataSet": []object{{
		"groupName": group, "consumeType": "CONSUME_ACTIVELY", "messageModel": "CLUSTERING",
		"consumeFromWhere": "CONSUME_FROM_LAST_OFFSET", "subscriptionDataSet": []object{},
	}}}))
	r.keepHeartbeats(func() { r.tellAll("heartbeat", heartbeat) })
	return r
}

func (r *Reader) find(queue call.Queue) remoting.Queue {
	for _, listed := range r.route(queue.Topic).Readable(queue.Topic) {
		if queueOf(listed) == queue {
			return listed
		}
	}
	// With no broker name, a call is recorded as not sent.
	return remoting.Queue{Topic: queue.Topic, ID: int32(queue.ID)}
}

// End returns the offset after a queue's last message.
func (r *Reader) End(queue call.Queue) (end int64, ok bool) {
	end, err := r.askOffset("queue-end", call.QueueEnd{Queue: queue}, remoting.GetMaxOffset, r.find(queue))
	return end, err == nil
}

// Read pulls once from an offset, and returns where the next pull starts.
func (r *Reader) Read(queue call.Queue, offset int64) (next int64) {
	const wait = 100 * time.Millisecond
	pulled, _, err := r.pull(r.find(queue), call.Pull{Group: r.group, Offset: offset}, wait)
	if err != nil {
		return offset
	}
	return pulled.Next
}

// SendAndPull makes one send and one lite pull at a node, for a client that would be refused a route.
func (c *Client) SendAndPull(address, topic, group string, messages []call.Message) {
	queue := remoting.Queue{Broker: "any", Topic: topic}
	c.mu.Lock()
	c.brokers[queue.Broker] = map[int64]string{0: address}
	c.mu.Unlock()
	_, _ = c.try(group, newOutgoing(c.config.Seed, topic, messages), queue, callTimeout)
	_, _, _ = c.pull(queue, call.Pull{Group: group}, 0)
}
