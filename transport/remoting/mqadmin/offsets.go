package mqadmin

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// offsetCalls shows the offsets of queues and groups, and moves a group's.
type offsetCalls struct{ broker *broker.Broker }

// queuesOf describes one queue of a topic that exists, or all for nil.
func (c offsetCalls) queuesOf(call *serve.Call, topic string, id *uint32) ([]*forwardpb.QueueState, error) {
	request := &forwardpb.QueuesRequest{Topic: topic, Queue: id}
	if group, isRetry := retryGroup(topic); isRetry {
		request = &forwardpb.QueuesRequest{Group: group, Queue: id}
	} else if _, err := c.broker.DescribeTopic(call, &apipb.Name{Name: topic}); err != nil {
		return nil, err // Queues would also answer for a topic that first use would create.
	}
	list, err := c.broker.Queues(call, request)
	return list.GetQueues(), err
}

type queueStats struct {
	Min    uint64 `json:"minOffset"`
	Max    uint64 `json:"maxOffset"`
	LastMs int64  `json:"lastUpdateTimestamp"`
}

func (c offsetCalls) topicStats(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	topic := call.Namespace.Topic(fields.Text("topic"))
	if _, err := admit(call, &fields, needOn(access.Any(), topic)); err != nil {
		return nil, err
	}
	queues, err := c.queuesOf(call, topic, nil)
	if err != nil {
		return nil, err
	}
	table := remoting.QueueMap[queueStats]{}
	for _, queue := range queues {
		table[shownQueue(call, topic, queue.Queue)] = queueStats{queue.First, queue.End, queue.LastMs}
	}
	return serve.ReplyJSON(map[string]any{"offsetTable": table})
}

// earliest gives the time of a queue's first message, or -1.
func (c offsetCalls) earliest(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	topic, id := call.Namespace.Topic(fields.Text("topic")), fields.Uint32("queueId")
	if _, err := admit(call, &fields, needOn(access.Any(), topic)); err != nil {
		return nil, err
	}
	queues, err := c.queuesOf(call, topic, &id)
	if err != nil {
		return nil, err
	}
	return serve.Reply(nil, "timestamp", strconv.FormatInt(cmp.Or(queues[0].FirstMs, -1), 10)), nil
}

type queueProgress struct {
	End      uint64 `json:"brokerOffset"`
	Position uint64 `json:"consumerOffset"`
	Pulled   uint64 `json:"pullOffset"`
	LastMs   int64  `json:"lastTimestamp"`
}

// progress shows a group's position in each queue. What has failed lies behind those positions,
// and is shown as the lag of the retry queue, so that tools add it to the backlog.
func (c offsetCalls) progress(call *serve.Call) (*remoting.Frame, error) {
	group, err := describeGroup(call, c.broker, "consumerGroup")
	if err != nil {
		return nil, err
	}
	wanted := strings.FieldsFunc(cmp.Or(call.Request.Fields.Get("topicList"), call.Request.Fields.Get("topic")), func(r rune) bool { return r == ';' })
	slices.Sort(wanted)
	wants := func(topic string) bool {
		shown, inside := call.Namespace.ShownTopic(topic)
		_, named := slices.BinarySearch(wanted, shown)
		return inside && (named || len(wanted) == 0)
	}
	table, size := remoting.QueueMap[queueProgress]{}, listSize{memory: call.Memory(), instead: "ferry group describe"}
	var retrying uint64
	for _, read := range group.Topics {
		if !wants(read.Topic) {
			continue
		}
		list, err := c.broker.Queues(call, &forwardpb.QueuesRequest{Topic: read.Topic, Group: group.Name})
		if err = cmp.Or(err, size.add(len(list.GetQueues())*(len(read.Topic)+rowBytes))); err != nil {
			return nil, err
		}
		behind := read.Backlog
		for _, queue := range list.Queues {
			if queue.Position == nil { // Each client of a broadcast group has its own.
				behind = 0
				continue
			}
			table[shownQueue(call, read.Topic, queue.Queue)] = queueProgress{queue.End, *queue.Position, queue.Pulled, queue.PositionMs}
			behind -= min(behind, queue.End-*queue.Position)
		}
		retrying += behind
	}
	if retrying > 0 { // cloneGroupOffset fails at this row, so it is left out when it can be.
		table[shownQueue(call, remoting.RetryPrefix+group.Name, 0)] = queueProgress{End: retrying}
	}
	return serve.ReplyJSON(map[string]any{"offsetTable": table})
}

// reset moves a group to a time in all of a topic's queues, or to their ends for a time of -1.
func (c offsetCalls) reset(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	topic, group := call.Namespace.Topic(fields.Text("topic")), call.Namespace.Group(fields.Text("group"))
	time, id, offset := fields.Int64("timestamp"), fields.Int32Or("queueId", -1), fields.Int64Or("offset", -1)
	if _, err := admit(call, &fields, access.Admin().Topic(topic).Group(group)); err != nil {
		return nil, err
	}
	if _, isRetry := retryGroup(topic); isRetry {
		return nil, unsupported("a retry queue cannot be reset by itself; reset the group in the messages' own topic")
	}
	request := &apipb.ResetRequest{Topic: topic, Group: group}
	if time != -1 {
		request.FromMs = &time
	}
	list, err := c.broker.Queues(call, &forwardpb.QueuesRequest{Topic: topic, Group: group, FromMs: request.FromMs})
	if err != nil {
		return nil, err
	}
	if id >= 0 || offset >= 0 {
		return confirmCommit(call, topic, list.Queues, id, offset)
	}
	targets, forwards := remoting.QueueMap[uint64]{}, false
	for _, queue := range list.Queues {
		target := queue.End
		if request.FromMs != nil {
			target = queue.Found
		}
		targets[shownQueue(call, topic, queue.Queue)] = target
		forwards = forwards || queue.Position != nil && target > *queue.Position
	}
	if forwards && !fields.Bool("isForce") {
		return nil, unsupported("that time is past the group's position in some queue, and Ferry resets all queues together; give an earlier time, or force the reset")
	}
	if _, err := c.broker.ResetGroup(call, request); err != nil {
		return nil, err
	}
	return serve.ReplyJSON(map[string]any{"offsetTable": targets})
}

// confirmCommit answers the reset of one queue. Tools first commit that offset, which moves a queue
// that no push consumer reads.
func confirmCommit(call *serve.Call, topic string, queues []*forwardpb.QueueState, id int32, offset int64) (*remoting.Frame, error) {
	if id < 0 || int(id) >= len(queues) || queues[id].Position == nil || int64(*queues[id].Position) != offset {
		return nil, unsupported("the group is not at offset %d of queue %d; to move one queue, first stop its consumers, or reset all queues together to a time", offset, id)
	}
	return serve.ReplyJSON(map[string]any{"offsetTable": remoting.QueueMap[int64]{shownQueue(call, topic, uint32(id)): offset}})
}
