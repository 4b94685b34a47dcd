package mqadmin

import (
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/broker"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	readWrite  = remoting.PermRead | remoting.PermWrite
	typePrefix = "TOPIC_TYPE_"
)

// topicCalls changes and describes one topic.
type topicCalls struct{ broker *broker.Broker }

// put creates a topic, or changes its queues and the attributes that are given.
func (c topicCalls) put(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	// A topic has one count of queues, so that none is written and not read.
	request := &apipb.TopicRequest{
		Name:   call.Namespace.Topic(fields.Text("topic")),
		Config: &apipb.TopicConfig{Queues: new(max(fields.Uint32("readQueueNums"), fields.Uint32("writeQueueNums")))},
	}
	perm := fields.Int32Or("perm", readWrite)
	if _, err := admit(call, &fields, needOn(access.Admin(), request.Name)); err != nil {
		return nil, err
	}
	if perm&readWrite != readWrite {
		return nil, unsupported("perm is %d, and Ferry's topics can always be read and written; use %d, and limit users with `ferry user grant`", perm, readWrite)
	}
	if group, isRetry := retryGroup(request.Name); isRetry { // Every group has its retry queue.
		return nil, limits.CheckGroup(group)
	}
	// Tools count the queues of all shards, and a topic's setting is for each.
	parts, err := c.broker.Parts(call, request.Name)
	if parts = max(parts, 1); err != nil {
		return nil, err
	}
	*request.Config.Queues = uint32((uint64(*request.Config.Queues) + uint64(parts) - 1) / uint64(parts))
	for attribute := range strings.SplitSeq(call.Request.Fields.Get("attributes"), ",") {
		name, value, _ := strings.Cut(strings.TrimSpace(attribute), "=")
		if err := setTopicAttribute(request.Config, name, value); err != nil {
			return nil, err
		}
	}
	return nil, upsert(
		func() error { _, err := c.broker.UpdateTopic(call, request); return err },
		func() error { _, err := c.broker.CreateTopic(call, request); return err },
		apipb.Code_TOPIC_NOT_FOUND)
}

// setTopicAttribute takes a name with the + that sets it, or the - that removes it.
func setTopicAttribute(config *apipb.TopicConfig, name, value string) error {
	switch name {
	case "", "+queue.type", "-queue.type", "-cleanup.policy":
	case "+cleanup.policy":
		if value != "DELETE" {
			return unsupported("cleanup.policy is %s, and Ferry compacts no topic; use DELETE", fault.Quote(value))
		}
	case "+message.type", "-message.type":
		kind, known := apipb.TopicType_value[typePrefix+value]
		switch {
		case name[0] == '-' || value == "UNSPECIFIED" || value == "NORMAL":
			// RocketMQ lets classic clients send any kind of message to a normal topic, and they do.
			kind = int32(apipb.TopicType_TOPIC_TYPE_MIXED)
		case !known:
			return fault.New(apipb.Code_BAD_REQUEST, "message.type is %s; use NORMAL, FIFO, DELAY, TRANSACTION, PRIORITY, LITE or MIXED", fault.Quote(value))
		}
		config.Type = new(apipb.TopicType(kind))
	case "-lite.topic.expiration":
		config.LiteIdleMs = new(int64(0))
	case "+lite.topic.expiration":
		minutes, err := strconv.ParseInt(value, 10, 32)
		if err != nil {
			return fault.New(apipb.Code_BAD_REQUEST, "lite.topic.expiration is %s; give a number of minutes", fault.Quote(value))
		}
		config.LiteIdleMs = new(max(minutes, 0) * time.Minute.Milliseconds())
	default:
		return unsupported("Ferry has no topic attribute %s; leave it out, and see `ferry topic update --help`", fault.Quote(name))
	}
	return nil
}

func (c topicCalls) remove(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	name := call.Namespace.Topic(fields.Text("topic"))
	if _, err := admit(call, &fields, needOn(access.Admin(), name)); err != nil {
		return nil, err
	}
	if _, isRetry := retryGroup(name); isRetry { // It goes with its group.
		return nil, nil
	}
	if _, err := c.broker.DeleteTopic(call, &apipb.Name{Name: name}); fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND {
		return nil, err
	}
	return nil, nil
}

// admitRouteChange answers the call to a name server that follows a topic's deletion. Routes are not stored.
func admitRouteChange(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	_, err := admit(call, &fields, needOn(access.Admin(), call.Namespace.Topic(fields.Text("topic"))))
	return nil, err
}

// admitOrderChange answers the call that fixes the order of a topic's queues, or frees it. Ferry's is always fixed.
func admitOrderChange(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	if table := fields.Text("namespace"); table != "ORDER_TOPIC_CONFIG" {
		return nil, unsupported("Ferry keeps no name server's table, so it has none named %s", fault.Quote(table))
	}
	_, err := admit(call, &fields, needOn(access.Admin(), call.Namespace.Topic(fields.Text("key"))))
	return nil, err
}

// topicConfig is RocketMQ's TopicConfig.
type topicConfig struct {
	Name       string            `json:"topicName"`
	Read       uint32            `json:"readQueueNums"`
	Write      uint32            `json:"writeQueueNums"`
	Perm       int               `json:"perm"`
	FilterType string            `json:"topicFilterType"`
	Attributes map[string]string `json:"attributes"`
}

func showTopic(shownName string, topic *apipb.Topic) topicConfig {
	queues := limits.QueuesOf(topic.Name, topic.Config) * uint32(max(len(topic.Shards), 1))
	return topicConfig{
		Name: shownName, Read: queues, Write: queues, Perm: readWrite, FilterType: "SINGLE_TAG",
		Attributes: map[string]string{"message.type": strings.TrimPrefix(topic.Config.GetType().String(), typePrefix)},
	}
}

func (c topicCalls) config(call *serve.Call) (*remoting.Frame, error) {
	fields := call.Read()
	shown := fields.Text("topic")
	name := call.Namespace.Topic(shown)
	if _, err := admit(call, &fields, needOn(access.Any(), name)); err != nil {
		return nil, err
	}
	if _, isRetry := retryGroup(name); isRetry {
		parts, err := c.broker.Parts(call, "")
		if err != nil {
			return nil, err
		}
		return serve.ReplyJSON(showTopic(shown, &apipb.Topic{Config: &apipb.TopicConfig{Queues: &parts}}))
	}
	topic, err := c.broker.DescribeTopic(call, &apipb.Name{Name: name})
	if err != nil {
		return nil, err
	}
	return serve.ReplyJSON(showTopic(shown, topic))
}
