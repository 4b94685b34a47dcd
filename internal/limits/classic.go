package limits

import (
	"cmp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ClassicPropertyBytes covers all that a classic client sends as properties, with their
// separators. A record holds 32 KiB of them, and the rest is for what a delivery adds.
const ClassicPropertyBytes = 31 << 10

// The trace topic takes classic clients' traces. It is made on first use, even with auto-create
// off, and with this --max-bytes. Replicas must agree on both.
const (
	TraceTopic      = "RMQ_SYS_TRACE_TOPIC"
	TraceTopicBytes = 1 << 30
)

// IsClassic reports whether a message comes from a classic client. RocketMQ checks far less of
// those than of a gRPC client's, so Ferry refuses only what some reader could not take.
func IsClassic(message *apipb.Message) bool { return message.GetSendId() != 0 }

// NeedsClassic reports whether a message's tag, keys or properties break the stricter rules of the other protocols.
func NeedsClassic(message *apipb.Message) bool {
	return cmp.Or(checkProperties(message), checkLabels(message)) != nil
}

// CheckSendLevel refuses what a send may have only from feature level 3.
func CheckSendLevel(request *apipb.SendRequest, level uint32) error {
	if level < 3 && slices.ContainsFunc(request.Messages, Replaces) {
		return NeedsLevel3("replacing a key's timers", level)
	}
	if level < 3 && slices.ContainsFunc(request.Messages, func(m *apipb.Message) bool { return IsClassic(m) || m.Queue != nil || m.Flag != 0 }) {
		return NeedsLevel3("a message with a queue, a flag or a send id", level)
	}
	if level < 3 && request.NamedBy != nil {
		return NeedsLevel3("a send that one of its messages names", level)
	}
	if level < 3 && request.After != 0 {
		return NeedsLevel3("a send that comes after another", level)
	}
	return nil
}

// NeedsLevel3 refuses something in a cluster that is at a lower feature level.
func NeedsLevel3(what string, level uint32) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"%s needs feature level 3, and the cluster is at %d; upgrade every node, and see `ferry cluster status`", what, level)
}

func checkClassic(message *apipb.Message) error {
	// Only a batch can hold an empty body. A record with nothing in it would count as compacted.
	if len(message.Body) > 0 || message.BornHost == "" {
		if err := checkBody(message); err != nil {
			return err
		}
	}
	err := cmp.Or(CheckMessageID(message.Id), checkClassicProperties(message), checkTrace(message), checkPriority(message),
		checkReplace(message), checkKind(message, LongestDuration))
	if message.LiteTopic != "" {
		err = cmp.Or(err, CheckLiteTopic(message.LiteTopic))
	}
	return err
}

func checkClassicProperties(message *apipb.Message) (err error) {
	size := 0
	add := func(code apipb.Code, kind, text, separators string) {
		size += len(text) + 1
		if err == nil && (!utf8.ValidString(text) || strings.ContainsAny(text, separators)) {
			err = fault.New(code, "%s %s is not UTF-8, or holds a byte that separates properties; put such data in the body", kind, fault.Quote(text))
		}
	}
	add(apipb.Code_ILLEGAL_TAG, "tag", message.Tag, "\x02")
	add(apipb.Code_ILLEGAL_MESSAGE_GROUP, "message group", message.MessageGroup, "\x02")
	add(apipb.Code_BAD_REQUEST, "trace context", message.TraceContext, "\x02")
	for _, key := range message.Keys {
		if add(apipb.Code_ILLEGAL_KEY, "key", key, "\x02"); key == "" && err == nil {
			err = CheckKey(key)
		}
	}
	for name, value := range message.Properties {
		add(apipb.Code_ILLEGAL_PROPERTY, "property name", name, "\x01\x02")
		add(apipb.Code_ILLEGAL_PROPERTY, "property value", value, "\x02")
		err = cmp.Or(err, checkReserved(name))
	}
	if size > ClassicPropertyBytes {
		return fault.New(apipb.Code_PROPERTIES_TOO_LARGE,
			"the properties, with the tag and keys, have %d bytes, and the limit is %d; move some into the body", size, ClassicPropertyBytes)
	}
	return err
}
