package leader

import (
	"maps"
	"strconv"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// shardingKey is the property under which classic clients see a message group.
const shardingKey = "__SHARDINGKEY"

// fitToTopic gives a classic client's message its topic's type, since such a client knows no
// types. It refuses a message that would lose its delay, replace, transaction or lite topic, or
// gain one of the last two. It returns a copy if anything changes, because the call may be retried.
func fitToTopic(message *apipb.Message, topic string, config *apipb.TopicConfig, shards uint32, now func() int64) (*apipb.Message, error) {
	wanted, given := config.GetType(), limits.TypeOf(message)
	if wanted == apipb.TopicType_TOPIC_TYPE_MIXED || wanted == given {
		return message, nil
	}
	fitted := &apipb.Message{
		Id: message.Id, Body: message.Body, Gzip: message.Gzip, Tag: message.Tag, Keys: message.Keys, Properties: message.Properties,
		LiteTopic: message.LiteTopic, DelayMs: message.DelayMs, Transactional: message.Transactional,
		BornMs: message.BornMs, BornHost: message.BornHost, TraceContext: message.TraceContext, Queue: message.Queue, Flag: message.Flag,
	}
	if message.GetDueMs() > now() {
		fitted.DueMs = message.DueMs
	}
	if limits.TypeOf(fitted) != apipb.TopicType_TOPIC_TYPE_NORMAL || limits.Replaces(message) {
		return nil, refusal.WrongMessageType(topic, wanted, message.Id, given)
	}
	if message.MessageGroup != "" {
		fitted.Properties = map[string]string{shardingKey: message.MessageGroup}
		maps.Copy(fitted.Properties, message.Properties)
	}
	switch wanted {
	case apipb.TopicType_TOPIC_TYPE_NORMAL:
	case apipb.TopicType_TOPIC_TYPE_FIFO:
		fitted.MessageGroup = strconv.FormatUint(uint64(message.GetQueue()%(limits.QueuesOf(topic, config)*shards)), 10)
	case apipb.TopicType_TOPIC_TYPE_DELAY:
		fitted.DelayMs = new(int64)
	case apipb.TopicType_TOPIC_TYPE_PRIORITY:
		fitted.Priority = new(int32)
	default:
		return nil, refusal.WrongMessageType(topic, wanted, message.Id, given)
	}
	return fitted, nil
}
