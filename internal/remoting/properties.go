package remoting

import (
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// The properties that clients and brokers set.
const (
	PropertyID                = "UNIQ_KEY"
	PropertyTag               = "TAGS"
	PropertyKeys              = "KEYS"
	PropertyMessageGroup      = "__SHARDINGKEY"
	PropertyWait              = "WAIT"
	PropertyDelayLevel        = "DELAY"
	PropertyTimerDelaySec     = "TIMER_DELAY_SEC"
	PropertyTimerDelayMs      = "TIMER_DELAY_MS"
	PropertyTimerDeliverMs    = "TIMER_DELIVER_MS"
	PropertyTimerOutMs        = "TIMER_OUT_MS"
	PropertyRetryTopic        = "RETRY_TOPIC"
	PropertyRealTopic         = "REAL_TOPIC"
	PropertyRealQueue         = "REAL_QID"
	PropertyOriginID          = "ORIGIN_MESSAGE_ID"
	PropertyReconsumeTimes    = "RECONSUME_TIME"
	PropertyMaxReconsumeTimes = "MAX_RECONSUME_TIMES"
	PropertyDeadLetterTopic   = "DLQ_ORIGIN_TOPIC"
	PropertyDeadLetterID      = "DLQ_ORIGIN_MESSAGE_ID"
	PropertyTransaction       = "TRAN_MSG"
	PropertyProducerGroup     = "PGROUP"
	PropertyTransactionID     = "__transactionId__"
	PropertyCheckAfterSec     = "CHECK_IMMUNITY_TIME_IN_SECONDS"
	PropertyCheckTimes        = "TRANSACTION_CHECK_TIMES"
	PropertyCluster           = "CLUSTER"
	PropertyCorrelationID     = "CORRELATION_ID"
	PropertyReplyTo           = "REPLY_TO_CLIENT"
	PropertyTTL               = "TTL"
	PropertyMessageType       = "MSG_TYPE"
	PropertyPopHandle         = "POP_CK"
	PropertyTraceOn           = "TRACE_ON"
	PropertyTraceContext      = "TRACE_CONTEXT"
	PropertyRegion            = "MSG_REGION"
	PropertyBornHost          = "__BORNHOST"
	PropertyMinOffset         = "MIN_OFFSET"
	PropertyMaxOffset         = "MAX_OFFSET"
	// PropertyOffset is Ferry's own: a delivered message's offset in its topic.
	PropertyOffset = "__FERRY_OFFSET"
)

// PropertiesBytes is the most that a record holds, as Java reads the length as signed.
const PropertiesBytes = math.MaxInt16

// Properties are a message's properties as the wire has them: name, byte 1, value,
// byte 2, and so on. The last byte may be missing, and nothing is escaped.
type Properties string

// NewProperties takes name, value, name, value.
func NewProperties(pairs ...string) Properties {
	var encoded []byte
	for pair := range slices.Chunk(pairs, 2) {
		encoded = AppendProperty(encoded, pair[0], pair[1])
	}
	return Properties(encoded)
}

// PropertiesOf encodes a map, in the order of its names.
func PropertiesOf(properties map[string]string) Properties {
	var encoded []byte
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		encoded = AppendProperty(encoded, name, properties[name])
	}
	return Properties(encoded)
}

// AppendProperty appends a property, unless its value is empty. Neither part may hold byte 1 or 2.
func AppendProperty(to []byte, name, value string) []byte {
	if value == "" {
		return to
	}
	return append(append(append(append(to, name...), 1), value...), 2)
}

// All yields the properties in order. As Java does, it skips one with no name or no value.
func (p Properties) All() iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for property := range strings.SplitSeq(string(p), "\x02") {
			if name, value, _ := strings.Cut(property, "\x01"); name != "" && value != "" && !yield(name, value) {
				return
			}
		}
	}
}

// Get returns the last value of a name, or "".
func (p Properties) Get(name string) (found string) {
	for other, value := range p.All() {
		if other == name {
			found = value
		}
	}
	return found
}

// Map returns the last value of each name.
func (p Properties) Map() map[string]string { return maps.Collect(p.All()) }

var delayLevels = [...]time.Duration{
	time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 3 * time.Minute, 4 * time.Minute, 5 * time.Minute,
	6 * time.Minute, 7 * time.Minute, 8 * time.Minute, 9 * time.Minute, 10 * time.Minute,
	20 * time.Minute, 30 * time.Minute, time.Hour, 2 * time.Hour,
}

// DelayLevels is the highest delay level.
const DelayLevels = len(delayLevels)

// DelayOf returns the delay of one of RocketMQ's default levels. Below 1 there is none,
// and a level above the highest counts as the highest.
func DelayOf(level int) time.Duration {
	if level < 1 {
		return 0
	}
	return delayLevels[min(level, DelayLevels)-1]
}
