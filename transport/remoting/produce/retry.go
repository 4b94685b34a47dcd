package produce

import (
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/remoting/convert"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// firstRetryLevel is the delay level of a message's first retry.
	firstRetryLevel = 3
	// defaultReconsumes is what a client sends if its application set no limit.
	defaultReconsumes = 16
)

// sendToRetry takes a copy of a message that a consumer failed. An orderly consumer sends one at its
// limit, and any other when its send-back fails. The copy is not stored: its original is sent back.
func (h *handlers) sendToRetry(call *serve.Call, header header) (*remoting.Frame, error) {
	properties := header.properties.Map()
	request, err := readCopy(call, header, properties)
	if err != nil {
		return nil, err
	}
	caller, err := call.Admit(access.Consume().Topic(request.Topic).Group(request.Group))
	if err != nil {
		return nil, err
	}
	if request.TopicOffset, err = strconv.ParseUint(properties[remoting.PropertyOffset], 10, 63); err == nil {
		err = h.sendBack(call, request, properties[remoting.PropertyID])
	} else if request.Dead {
		err = h.deadLetterCopy(call, header, request)
	} else {
		err = notACopy(header.topic)
	}
	return stored(remoting.OffsetID(call.Conn.Host(), noOffset), 0, noOffset), fault.HideHolder(err, caller.SeesHolder)
}

func (h *handlers) sendBack(call *serve.Call, request *forwardpb.SendBackRequest, messageID string) error {
	// An application can change a message's properties. Failing another message would lose this one.
	found, err := h.broker.ReadMessages(call, &forwardpb.ReadRequest{Topic: request.Topic, TopicOffsets: []uint64{request.TopicOffset}})
	if err != nil {
		return err
	}
	if len(found.Deliveries) > 0 && found.Deliveries[0].Message.GetId() != messageID {
		return fault.New(apipb.Code_BAD_REQUEST, "message %s is not at offset %d of topic %q; leave a consumed message's topic and properties as they are",
			fault.Quote(messageID), request.TopicOffset, request.Topic)
	}
	request.ClientId = call.Conn.Client().ID
	_, err = h.broker.SendBack(call, request)
	return err
}

// deadLetterCopy is for a consumer that holds no lease, such as a broadcasting one. If it is
// orderly, it repeats the message until its copy has been taken.
func (h *handlers) deadLetterCopy(call *serve.Call, header header, request *forwardpb.SendBackRequest) error {
	body, err := h.inflater.inflate(call, header.sysFlag)
	if err != nil {
		return err
	}
	letter := header.complete(convert.Content(header.properties, body), header.flag, producerOf(call.Conn).address)
	letter.LiteTopic = ""
	_, err = h.broker.Send(call, &apipb.SendRequest{Topic: limits.DeadLetterPrefix + request.Group, Messages: []*apipb.Message{letter}})
	return err
}

func notACopy(topic string) error {
	return fault.New(apipb.Code_BAD_REQUEST,
		"topic %s takes only a copy of a message that its group's push consumer failed, with the properties %s and %s; send any other message to a topic of your own",
		fault.Quote(topic), remoting.PropertyRetryTopic, remoting.PropertyOffset)
}

// readCopy leaves out the offset.
func readCopy(call *serve.Call, header header, properties map[string]string) (*forwardpb.SendBackRequest, error) {
	topic, group := properties[remoting.PropertyRetryTopic], strings.TrimPrefix(header.topic, remoting.RetryPrefix)
	if header.batch || topic == "" {
		return nil, notACopy(header.topic)
	}
	request := &forwardpb.SendBackRequest{Topic: withNamespaceOf(properties["INSTANCE_ID"], group, call.Namespace, topic), Group: group}

	// Clients disagree on whether reconsumeTimes counts this failure, but all derive the level from the count before it.
	f, names := call.Read(), namesOf(&call.Request)
	retries, most := f.Int64Or(names.reconsumes, 0)-1, f.Int32Or(names.mostReconsumes, -1)
	if level, err := strconv.ParseInt(properties[remoting.PropertyDelayLevel], 10, 32); err == nil && level > 0 {
		retries = max(retries, level-firstRetryLevel)
	}
	request.Dead = most >= 0 && retries >= int64(most)
	if most >= 0 && most != defaultReconsumes {
		request.MaxAttempts = uint32(most) + 1
	}
	return request, f.Err()
}

// withNamespaceOf returns a topic's whole name. An orderly Java consumer leaves out its namespace of the
// old kind, which is then only in the property INSTANCE_ID, and in its group's name.
func withNamespaceOf(instance, group string, namespace serve.Namespace, topic string) string {
	group, _ = namespace.ShownGroup(group)
	if prefix := instance + "%"; instance != "" && strings.HasPrefix(group, prefix) && !strings.HasPrefix(strings.TrimPrefix(topic, remoting.DeadLetterPrefix), prefix) {
		topic = serve.Namespace(instance).Topic(topic)
	}
	return namespace.Topic(topic)
}
