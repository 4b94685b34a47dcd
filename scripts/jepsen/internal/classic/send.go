package classic

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
)

const (
	sendTries = 3
	// innerGroup is the producer group of a client that sends only retries.
	innerGroup = "CLIENT_INNER_PRODUCER"
)

// retried are the codes after which a send is tried again. -1 stands for no reply.
var retried = []int{-1, remoting.SystemError, remoting.SystemBusy, remoting.Unavailable, remoting.NoPermission, remoting.TopicNotFound}

// receipt is a send's reply, and where it came from.
type receipt struct {
	broker string
	fields remoting.Fields
}

// send makes up to three tries within one timeout, each under another broker name than the last.
func (c *Client) send(group string, out outgoing) (_ receipt, sent bool) {
	queues, deadline := c.route(out.topic).Writable(out.topic), time.Now().Add(callTimeout)
	var queue remoting.Queue
	for try := 0; try < sendTries && len(queues) > 0 && time.Now().Before(deadline); try++ {
		queue = c.nextQueue(queues, queue.Broker)
		got, err := c.try(group, out, queue, time.Until(deadline))
		if err == nil || !slices.Contains(retried, remoting.CodeOf(err)) {
			return got, err == nil
		}
	}
	return receipt{}, false
}

func (c *Client) nextQueue(queues []remoting.Queue, avoided string) (queue remoting.Queue) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for range queues {
		if c.turn++; queues[c.turn%len(queues)].Broker != avoided {
			break
		}
	}
	return queues[c.turn%len(queues)]
}

func (c *Client) try(group string, out outgoing, queue remoting.Queue, timeout time.Duration) (got receipt, _ error) {
	code := remoting.SendMessageV2
	if len(out.messages) > 1 {
		code = remoting.SendBatch
	}
	e := exchange{name: "try", request: call.Try{Queue: queueOf(queue), Messages: out.messages}, address: c.addressOf(queue.Broker), timeout: timeout}
	e.frame = newFrame(code, out.body, "a", group, "b", out.topic, "c", remoting.DefaultTopic, "d", 4, "e", queue.ID, "f", int32(out.sysFlag),
		"g", time.Now().UnixMilli(), "h", 0, "i", remoting.PropertiesOf(out.properties), "j", out.reconsumed, "k", false, "m", code == remoting.SendBatch, "n", queue.Broker)
	if out.failed != nil {
		e.name, e.request = "send-to-retry", *out.failed
		e.frame.Fields.SetInt("l", int64(out.maxReconsume))
		return got, c.do(e)
	}
	e.parse = func(reply *remoting.Frame) (any, error) {
		if err := refusal(reply, code); err != nil {
			return nil, err
		}
		got = receipt{queue.Broker, reply.Fields}
		return places(out, int(queue.ID), reply.Fields)
	}
	err := c.do(e)
	return got, err
}

// places reads from a reply where the messages are. A timer or a half message is nowhere yet.
func places(out outgoing, chosen int, reply remoting.Fields) (placed []call.Placed, _ error) {
	if first := out.messages[0]; first.Half || !first.Due.IsZero() {
		return nil, nil
	}
	fields := reply.Read()
	ids, first := strings.Split(fields.Text("msgId"), ","), fields.Int64("queueOffset")
	if len(ids) != len(out.messages) {
		return nil, fmt.Errorf("%d ids for %d messages", len(ids), len(out.messages))
	}
	var other *int
	if queue := int(fields.Int64("queueId")); queue != chosen {
		other = &queue
	}
	for i, id := range ids {
		_, offset, err := remoting.ParseOffsetID(id)
		if err != nil {
			return nil, err
		}
		placed = append(placed, call.Placed{Message: out.messages[i], Topic: out.topic, TopicOffset: offset, QueueOffset: first + int64(i), OtherQueue: other})
	}
	return placed, fields.Err()
}

func queueOf(queue remoting.Queue) call.Queue {
	return call.Queue{Topic: queue.Topic, ID: int(queue.ID)}
}
