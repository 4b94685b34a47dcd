package classic

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// compressFrom is the size of body from which the Java client compresses.
const compressFrom = 4 << 10

// outgoing is a send, ready for any number of tries.
type outgoing struct {
	topic      string
	body       []byte
	properties map[string]string
	sysFlag    remoting.SysFlag
	// messages are for the history. With more than one, body is a batch.
	messages []call.Message
	// failed is set on a copy for a retry topic, with its two counts.
	failed                   *call.SendBack
	reconsumed, maxReconsume int
}

// newOutgoing generates the content of a message or a batch.
func newOutgoing(seed uint64, topic string, messages []call.Message) outgoing {
	out := outgoing{topic: topic}
	var batch []byte
	for _, message := range messages {
		content := wire.ContentOf(seed, message)
		message.Sum = content.Sum()
		out.messages, out.body = append(out.messages, message), content.Body
		out.properties = map[string]string{
			remoting.PropertyID: message.ID, remoting.PropertyTag: content.Tag, remoting.PropertyKeys: strings.Join(content.Keys, " "),
			remoting.PropertyWait: "true", wire.Salt: content.Properties[wire.Salt],
		}
		batch = remoting.BatchItem{Body: out.body, Properties: remoting.PropertiesOf(out.properties)}.Append(batch)
	}
	if len(messages) > 1 {
		out.body, out.properties = batch, map[string]string{remoting.PropertyID: messages[0].ID + "-batch", remoting.PropertyWait: "true"}
	} else {
		out.compress()
	}
	return out
}

func (o *outgoing) compress() {
	if len(o.body) >= compressFrom {
		o.sysFlag |= remoting.Compressed | remoting.Zlib
		o.body, _ = remoting.Deflate(o.body, o.sysFlag) // It writes to memory, with a known codec.
	}
}

// incoming is a pulled message, as the application sees it.
type incoming struct {
	remoting.Message
	placed call.Placed
}

// decode inflates a record, and restores the topic of a retry.
func decode(record remoting.Message) (_ *incoming, err error) {
	if record.Body, err = remoting.Inflate(record.Body, record.SysFlag, remoting.FrameBytes); err != nil {
		return nil, err
	}
	properties := record.Properties.Map()
	if strings.HasPrefix(record.Topic, remoting.RetryPrefix) {
		record.Topic = cmp.Or(properties[remoting.PropertyRetryTopic], record.Topic)
	}
	content := wire.Content{
		Tag: properties[remoting.PropertyTag], Keys: strings.Fields(properties[remoting.PropertyKeys]),
		Properties: map[string]string{wire.Salt: properties[wire.Salt]}, Body: record.Body,
	}
	return &incoming{Message: record, placed: call.Placed{
		Message: call.Message{ID: properties[remoting.PropertyID], Sum: content.Sum()},
		Topic:   record.Topic, TopicOffset: record.PhysicalOffset, QueueOffset: record.QueueOffset,
	}}, nil
}

// retryCopy is what a consumer sends to its retry topic in place of a send-back.
func (m *incoming) retryCopy(group string, maxReconsume int) outgoing {
	properties := m.Properties.Map()
	properties[remoting.PropertyOriginID] = cmp.Or(properties[remoting.PropertyOriginID], m.placed.ID)
	properties[remoting.PropertyRetryTopic] = m.Topic
	properties[remoting.PropertyDelayLevel] = strconv.Itoa(3 + int(m.ReconsumeTimes))
	delete(properties, remoting.PropertyTransaction)
	out := outgoing{
		topic: call.Retries(group), body: m.Body, properties: properties,
		failed: &call.SendBack{Group: group, Message: m.placed}, reconsumed: int(m.ReconsumeTimes) + 1, maxReconsume: maxReconsume,
	}
	out.compress()
	return out
}
