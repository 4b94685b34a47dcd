package parity

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	internalError answer = "INTERNAL_SERVER_ERROR"
	badRequest    answer = "BAD_REQUEST"
	tooManyLabels answer = "MESSAGE_PROPERTIES_TOO_LARGE"
	conflict      answer = "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE"
)

// sendTo sends one message to a topic of a type. What Ferry accepts must also come back whole.
func sendTo(kind string, change func(*message, *system)) func(*client) answer {
	return func(c *client) answer {
		sent := c.message(c.topic(kind))
		change(sent, sent.SystemProperties)
		got, entries := c.send(sent)
		if got == ok && c.server.isFerry && sent.SystemProperties.DeliveryTimestamp.AsTime().Before(time.Now()) {
			if id := entries[0].TransactionId; id != "" {
				c.must("commit", c.end(sent, id, rmqpb.TransactionResolution_COMMIT))
			}
			c.readBack(sent)
		}
		return got
	}
}

func send(change func(*message, *system)) func(*client) answer { return sendTo("MIXED", change) }

func (c *client) end(half *message, id string, resolution rmqpb.TransactionResolution) answer {
	return c.result(c.EndTransaction(c.context(), &rmqpb.EndTransactionRequest{
		Topic: half.Topic, MessageId: half.SystemProperties.MessageId, TransactionId: id, Resolution: resolution,
	}))
}

func (c *client) readBack(sent *message) {
	request := c.poll(sent.Topic.Name)
	request.LongPollingTimeout = durationpb.New(time.Minute)
	got, messages := c.receive(c.context(), request)
	c.must("receive", got)
	was, is := sent.SystemProperties, messages[0].SystemProperties
	keys := slices.DeleteFunc(slices.Clone(was.Keys), func(key string) bool { return key == "" })
	if !bytes.Equal(messages[0].Body, sent.Body) || !maps.Equal(messages[0].UserProperties, sent.UserProperties) || !slices.Equal(is.Keys, keys) ||
		is.MessageId != was.MessageId || is.GetTag() != was.GetTag() || is.BornHost != was.BornHost || is.GetTraceContext() != was.GetTraceContext() ||
		is.GetMessageGroup() != was.GetMessageGroup() || is.GetLiteTopic() != was.GetLiteTopic() ||
		was.MessageType == rmqpb.MessageType_PRIORITY && is.GetPriority() != was.GetPriority() {
		c.t.Errorf("sent %.300v\ngot  %.300v", was.String(), is.String())
	}
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

func sendCases() []testCase {
	body := func(bytes int) func(*client) answer {
		return send(func(m *message, _ *system) { m.Body = make([]byte, bytes) })
	}
	property := func(name, value string) func(*client) answer {
		return send(func(m *message, _ *system) { m.UserProperties = map[string]string{name: value} })
	}
	properties := func(count int) func(*client) answer {
		return send(func(m *message, _ *system) {
			m.UserProperties = map[string]string{}
			for _, name := range numbered("p", count) {
				m.UserProperties[name] = "v"
			}
		})
	}
	tag := func(tag string) func(*client) answer { return send(func(_ *message, s *system) { s.Tag = &tag }) }
	keys := func(keys ...string) func(*client) answer { return send(func(_ *message, s *system) { s.Keys = keys }) }
	id := func(id string) func(*client) answer { return send(func(_ *message, s *system) { s.MessageId = id }) }
	host := func(host string) func(*client) answer { return send(func(_ *message, s *system) { s.BornHost = host }) }
	trace := func(trace string) func(*client) answer {
		return send(func(_ *message, s *system) { s.TraceContext = &trace })
	}
	together := func(bytes int) func(*client) answer {
		return send(func(m *message, s *system) {
			s.Tag, s.Keys, m.UserProperties = new(text(4*kib)), []string{text(2 * kib), text(2 * kib)}, map[string]string{"p": text(bytes - 8*kib - 1)}
		})
	}
	const badTag, badKey, badProperty, badID = "ILLEGAL_MESSAGE_TAG", "ILLEGAL_MESSAGE_KEY", "ILLEGAL_MESSAGE_PROPERTY_KEY", "ILLEGAL_MESSAGE_ID"
	return []testCase{
		both("body: empty", body(0), "MESSAGE_BODY_EMPTY"),
		both("body: 1 byte", body(1), ok),
		both("body: 4 MiB", body(4*mib), ok),
		both("body: 4 MiB and 1", body(4*mib+1), "MESSAGE_BODY_TOO_LARGE"),
		both("body: 4 MiB, with the largest tag and a long trace", send(func(m *message, s *system) {
			m.Body, s.Tag, s.TraceContext = make([]byte, 4*mib), new(text(16*kib)), new(text(15*kib))
		}), ok),
		both("body: an unknown encoding", send(func(_ *message, s *system) { s.BodyEncoding = 9 }), ok),
		both("body: a wrong digest", send(func(_ *message, s *system) { s.BodyDigest = &rmqpb.Digest{Type: rmqpb.DigestType_MD5, Checksum: "0"} }), ok),

		both("properties: 128", properties(128), ok),
		both("properties: 129", properties(129), tooManyLabels),
		both("properties: 16 KiB", property("p", text(16*kib-1)), ok),
		both("properties: 16 KiB and 1", property("p", text(16*kib)), tooManyLabels),
		both("properties: 16 KiB with the tag and keys", together(16*kib), ok),
		both("properties: 16 KiB and 1 with the tag and keys", together(16*kib+1), tooManyLabels),
		both("properties: an empty name", property("", "v"), ok),
		both("properties: a blank name", property(" ", "v"), ok),
		both("properties: an empty value", property("p", ""), ok),
		both("properties: a line feed in a name", property("a\n", "v"), badProperty),
		both("properties: a line feed in a value", property("p", "a\n"), badProperty),
		both("properties: the name TAGS", property("TAGS", "v"), badProperty),
		differ("properties: the name TTL", property("TTL", "v"), badProperty, ok),

		both("tag: empty", tag(""), ok),
		both("tag: blank", tag(" "), badTag),
		both("tag: a no-break space", tag("\u00a0"), ok),
		both("tag: a bar", tag("a|b"), badTag),
		both("tag: a tab", tag("a\tb"), badTag),
		both("tag: 16 KiB", tag(text(16*kib)), ok),
		both("tag: 16 KiB and 1", tag(text(16*kib+1)), tooManyLabels),

		both("keys: an empty one", keys(""), ok),
		both("keys: an empty one among others", keys("a", "", "b"), ok),
		both("keys: blank", keys(" "), badKey),
		both("keys: a tab", keys("a\tb"), badKey),
		both("keys: 16 KiB", keys(text(16*kib)), ok),
		both("keys: 16 KiB and 1", keys(text(16*kib+1)), tooManyLabels),
		both("keys: 8,192 of two bytes", keys(slices.Repeat([]string{"kk"}, 8*kib)...), ok),
		both("keys: 3,000 on a delayed message", send(func(_ *message, s *system) {
			s.MessageType, s.DeliveryTimestamp, s.Keys = rmqpb.MessageType_DELAY, timestamppb.New(time.Now().Add(time.Hour)), numbered("k", 3000)
		}), ok),

		both("id: empty", id(""), badID),
		both("id: blank", id(" "), badID),
		both("id: 128 bytes", id(text(128)), ok),
		refused("id: 129 bytes", id(text(129)), ok, badID, oddID),
		refused("id: a tab", id("a\tb"), ok, badID, oddID),
		refused("id: used for another body", func(c *client) answer {
			sent := c.message(c.topic("NORMAL"))
			got, _ := c.send(sent)
			c.must("send", got)
			sent.Body = []byte("other")
			got, _ = c.send(sent)
			return got
		}, ok, "PRECONDITION_FAILED", reusedID),

		both("host: empty", host(""), ok),
		both("host: a line feed", host("a\n"), ok),
		both("host: 31 KiB", host(text(31*kib)), ok),
		both("trace: a line feed", trace("a\n"), ok),
		both("trace: 31 KiB", trace(text(31*kib)), ok),
		differ("trace: 32 KiB with the host", send(func(_ *message, s *system) { s.TraceContext = new(text(32*kib - len(s.BornHost))) }), internalError, ok),
		differ("trace: 32 KiB and 1 with the host", send(func(_ *message, s *system) { s.TraceContext = new(text(32*kib + 1 - len(s.BornHost))) }), internalError, tooManyLabels),
		both("born time: none", send(func(_ *message, s *system) { s.BornTimestamp = nil }), ok),
		both("born time: malformed", send(func(_ *message, s *system) { s.BornTimestamp.Nanos = -1 }), ok),
	}
}

// Each of these sets one message type, and the field that goes with it.

func inGroup(group string) func(*message, *system) {
	return func(_ *message, s *system) { s.MessageType, s.MessageGroup = rmqpb.MessageType_FIFO, &group }
}

func inLite(name string) func(*message, *system) {
	return func(_ *message, s *system) { s.MessageType, s.LiteTopic = rmqpb.MessageType_LITE, &name }
}

func ranked(priority int32) func(*message, *system) {
	return func(_ *message, s *system) { s.MessageType, s.Priority = rmqpb.MessageType_PRIORITY, &priority }
}

func delayed(delay time.Duration) func(*message, *system) {
	return func(_ *message, s *system) {
		s.MessageType, s.DeliveryTimestamp = rmqpb.MessageType_DELAY, timestamppb.New(time.Now().Add(delay))
	}
}

func labelled(label rmqpb.MessageType) func(*message, *system) {
	return func(_ *message, s *system) { s.MessageType = label }
}

func all(changes ...func(*message, *system)) func(*message, *system) {
	return func(m *message, s *system) {
		for _, change := range changes {
			change(m, s)
		}
	}
}

func typeCases() []testCase {
	const day = 24 * time.Hour
	half, normal := labelled(rmqpb.MessageType_TRANSACTION), labelled(rmqpb.MessageType_NORMAL)
	recovery := func(wait time.Duration) func(*client) answer {
		return send(all(half, func(_ *message, s *system) { s.OrphanedTransactionRecoveryDuration = durationpb.New(wait) }))
	}
	decide := func(blankID bool, resolution rmqpb.TransactionResolution) func(*client) answer {
		return func(c *client) answer {
			sent := c.message(c.topic("TRANSACTION"))
			half(sent, sent.SystemProperties)
			got, entries := c.send(sent)
			if c.must("send", got); blankID {
				return c.end(sent, " ", resolution)
			}
			return c.end(sent, entries[0].TransactionId, resolution)
		}
	}
	recall := func(change func(handle string) string) func(*client) answer {
		return func(c *client) answer {
			sent := c.message(c.topic("DELAY"))
			delayed(time.Hour)(sent, sent.SystemProperties)
			got, entries := c.send(sent)
			c.must("send", got)
			request := &rmqpb.RecallMessageRequest{Topic: sent.Topic, RecallHandle: entries[0].RecallHandle}
			c.must("recall", c.result(c.RecallMessage(c.context(), request)))
			request.RecallHandle = change(request.RecallHandle)
			return c.result(c.RecallMessage(c.context(), request))
		}
	}
	const badGroup, badLite, badTime = "ILLEGAL_MESSAGE_GROUP", "ILLEGAL_LITE_TOPIC", "ILLEGAL_DELIVERY_TIME"
	return []testCase{
		both("message group: 63 bytes", send(inGroup(text(63))), ok),
		both("message group: 64 bytes", send(inGroup(text(64))), badGroup),
		both("message group: blank", send(inGroup(" ")), badGroup),
		both("message group: a tab", send(inGroup("a\tb")), badGroup),
		both("lite topic: 64 bytes", sendTo("LITE", inLite(text(64))), ok),
		both("lite topic: 65 bytes", sendTo("LITE", inLite(text(65))), badLite),
		both("lite topic: a dot", sendTo("LITE", inLite("a.b")), badLite),

		differ("priority: -1", sendTo("PRIORITY", ranked(-1)), internalError, badRequest),
		both("priority: 0", sendTo("PRIORITY", ranked(0)), ok),
		both("priority: 9", sendTo("PRIORITY", ranked(9)), ok),
		both("priority: 10", sendTo("PRIORITY", ranked(10)), ok),
		both("priority: the largest number", sendTo("PRIORITY", ranked(math.MaxInt32)), ok),

		both("delay: a day ago", send(delayed(-day)), ok),
		both("delay: before 1970", send(delayed(-100*365*day)), ok),
		both("delay: a day", send(delayed(day-time.Minute)), ok),
		differ("delay: over a day", send(delayed(day+time.Minute)), badTime, ok),
		differ("delay: 3,650 days", send(delayed(3650*day-time.Minute)), badTime, ok),
		both("delay: over 3,650 days", send(delayed(3650*day+time.Minute)), badTime),
		differ("delay: malformed", send(func(_ *message, s *system) { s.DeliveryTimestamp = &timestamppb.Timestamp{Nanos: -1} }), internalError, badTime),
		both("recall: a repeat", recall(func(handle string) string { return handle }), ok),
		differ("recall: no handle", recall(func(string) string { return "" }), internalError, "INVALID_RECEIPT_HANDLE"),

		both("first check: negative", recovery(-time.Second), ok),
		both("first check: 1 h", recovery(time.Hour), ok),
		both("first check: 1 h and 999 ms", recovery(time.Hour+999*time.Millisecond), ok),
		both("first check: 1 h and 1 s", recovery(time.Hour+time.Second), badRequest),
		both("decision: a blank id", decide(true, rmqpb.TransactionResolution_COMMIT), "INVALID_TRANSACTION_ID"),
		both("decision: none", decide(false, rmqpb.TransactionResolution_TRANSACTION_RESOLUTION_UNSPECIFIED), ok),
		both("decision: an unknown one", decide(false, 9), ok),

		both("type: none", sendTo("NORMAL", labelled(rmqpb.MessageType_MESSAGE_TYPE_UNSPECIFIED)), ok),
		both("type: an unknown one", sendTo("NORMAL", labelled(77)), ok),
		both("type: FIFO with no group", sendTo("NORMAL", inGroup("")), ok),
		both("type: FIFO with no group, to a FIFO topic", sendTo("FIFO", inGroup("")), conflict),
		both("type: DELAY with no time", sendTo("NORMAL", labelled(rmqpb.MessageType_DELAY)), ok),
		both("type: DELAY with no time, to a delay topic", sendTo("DELAY", labelled(rmqpb.MessageType_DELAY)), conflict),
		both("type: LITE with no name", sendTo("NORMAL", inLite("")), ok),
		both("type: PRIORITY with no level", sendTo("NORMAL", labelled(rmqpb.MessageType_PRIORITY)), ok),
		both("type: NORMAL with a group", sendTo("FIFO", all(inGroup("g"), normal)), ok),
		both("type: NORMAL with a time", sendTo("DELAY", all(delayed(0), normal)), ok),
		both("type: NORMAL with a priority", sendTo("PRIORITY", all(ranked(1), normal)), ok),
		both("type: a group, to a normal topic", sendTo("NORMAL", inGroup("g")), conflict),
		differ("type: priority 0, to a normal topic", sendTo("NORMAL", ranked(0)), conflict, ok),
		both("type: a group and a priority", sendTo("FIFO", all(ranked(5), inGroup("g"))), ok),
		both("type: a time and a priority", sendTo("DELAY", all(ranked(5), delayed(0))), ok),
		both("type: a transaction and a priority", sendTo("TRANSACTION", all(ranked(5), half)), ok),
		both("type: a lite topic and a priority", send(all(ranked(5), inLite("l"))), ok),
		refused("type: a lite topic and a priority, to a priority topic", sendTo("PRIORITY", all(inLite("l"), ranked(5))), ok, conflict, twoKinds),
		refused("type: a group and a time", send(all(delayed(time.Hour), inGroup("g"))), ok, conflict, twoKinds),
		refused("type: a group and a lite topic", send(all(inLite("l"), inGroup("g"))), ok, conflict, twoKinds),
		refused("type: a group and a transaction", send(all(inGroup("g"), half)), ok, conflict, twoKinds),
		refused("type: a lite topic and a time", send(all(inLite("l"), delayed(time.Hour))), ok, conflict, twoKinds),
		refused("type: a lite topic and a transaction", send(all(inLite("l"), half)), ok, conflict, twoKinds),
		refused("type: a time and a transaction", send(all(delayed(time.Hour), half)), ok, conflict, twoKinds),
	}
}

func batchCases() []testCase {
	batch := func(count, bodyBytes int, change func(last *message)) func(*client) answer {
		return func(c *client) answer {
			topic, messages := c.topic("NORMAL"), make([]*message, count)
			for i := range messages {
				messages[i] = c.message(topic)
				if messages[i].Body = make([]byte, bodyBytes); change != nil && i == count-1 {
					change(messages[i])
				}
			}
			got, entries := c.send(messages...)
			if got == ok && c.server.isFerry && (len(entries) != count || entries[count-1].Offset != int64(count-1)) {
				c.t.Errorf("%d messages got %d entries, and the last is %v", count, len(entries), entries[len(entries)-1])
			}
			return got
		}
	}
	const tooLarge = "PAYLOAD_TOO_LARGE"
	return []testCase{
		both("batch: none", batch(0, 1, nil), "MESSAGE_CORRUPTED"),
		both("batch: two topics", batch(2, 1, func(last *message) { last.Topic.Name += "x" }), "MESSAGE_CORRUPTED"),
		both("batch: 1,001", batch(1001, 1, nil), ok),
		both("batch: 10,000", batch(10_000, 1, nil), ok),
		refused("batch: 10,001", batch(10_001, 1, nil), ok, tooLarge, hugeRequest),
		both("batch: nearly 4 MiB", batch(4, mib-kib, nil), ok),
		differ("batch: nearly 8 MiB", batch(8, mib-kib, nil), internalError, ok),
		differ("batch: over 8 MiB", batch(8, mib, nil), internalError, tooLarge),
	}
}

func nameCases() []testCase {
	// Ferry makes a topic on first use, and RocketMQ must be told to.
	sendNamed := func(namespace, topic string, create bool) func(*client) answer {
		return func(c *client) answer {
			if create && !c.server.isFerry {
				c.check(c.server.createTopic(topic, "NORMAL"))
			}
			c.namespace = namespace
			got, _ := c.send(c.message(topic))
			return got
		}
	}
	group := func(name string) func(*client) answer {
		return func(c *client) answer {
			topic := c.seededTopic()
			c.startSimple()
			c.group = name
			got, _ := c.receive(c.context(), c.poll(topic))
			return got
		}
	}
	const badTopic, badGroup = "ILLEGAL_TOPIC", "ILLEGAL_CONSUMER_GROUP"
	return []testCase{
		both("topic: empty", sendNamed("", "", false), badTopic),
		both("topic: 127 bytes", sendNamed("", text(127), true), ok),
		both("topic: 128 bytes", sendNamed("", text(128), false), badTopic),
		both("topic: every sign", sendNamed("", "a%_-|", true), ok),
		both("topic: a dot", sendNamed("", "a.b", false), badTopic),
		differ("topic: one of RocketMQ's own", sendNamed("", "rmq_sys_x", false), badTopic, ok),
		both("topic: dead letters", sendNamed("", limits.DeadLetterPrefix+"g", true), ok),

		both("group: empty", group(""), badGroup),
		both("group: 120 bytes", group(text(120)), ok),
		both("group: 121 bytes", group(text(121)), badGroup),
		both("group: every sign", group("a%_-|"), ok),
		both("group: a dot", group("a.b"), badGroup),

		both("namespace: 64 bytes", sendNamed(text(64), "in-64", true), ok),
		refused("namespace: 65 bytes", sendNamed(text(65), "in-65", true), ok, badRequest, oddNamespace),
		both("namespace: dots", sendNamed("com.example.prod", "in-dots", true), ok),
		refused("namespace: a percent sign", sendNamed("a%b", "in-percent", true), ok, badRequest, oddNamespace),
		both("namespace: 127 bytes with the topic", sendNamed("n", strings.Repeat("t", 125), true), ok),
		refused("namespace: 128 bytes with the topic", sendNamed("n", strings.Repeat("t", 126), true), ok, badTopic, oddNamespace),
	}
}
