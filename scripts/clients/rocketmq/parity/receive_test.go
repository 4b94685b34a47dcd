package parity

import (
	"math"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

const badInvisible answer = "ILLEGAL_INVISIBLE_TIME"

// receive polls a seeded topic.
func receive(change func(*poll)) func(*client) answer {
	return func(c *client) answer {
		request := c.poll(c.seededTopic())
		change(request)
		c.startSimple()
		got, _ := c.receive(c.context(), request)
		return got
	}
}

func receiveCases() []testCase {
	wait := func(wait *durationpb.Duration) func(*client) answer {
		return receive(func(p *poll) { p.LongPollingTimeout = wait })
	}
	invisible := func(time time.Duration) func(*client) answer {
		return receive(func(p *poll) { p.InvisibleDuration = durationpb.New(time) })
	}
	batch := func(size int32) func(*client) answer { return receive(func(p *poll) { p.BatchSize = size }) }
	attempt := func(id string) func(*client) answer { return receive(func(p *poll) { p.AttemptId = &id }) }
	return []testCase{
		both("poll: no time", wait(nil), ok),
		both("poll: negative", wait(durationpb.New(-time.Second)), ok),
		both("poll: 1 min", wait(durationpb.New(time.Minute)), ok),
		both("poll: 90 s", wait(durationpb.New(90*time.Second)), ok),
		both("poll: 9,000 years", wait(&durationpb.Duration{Seconds: 9000 * 365 * 86400}), ok),
		differ("poll: malformed", wait(&durationpb.Duration{Seconds: 1, Nanos: -1}), internalError, "ILLEGAL_POLLING_TIME"),
		differ("poll: a deadline under 5 s", func(c *client) answer {
			request := c.poll(c.seededTopic())
			c.startSimple()
			got, _ := c.receive(c.contextFor(4900*time.Millisecond), request)
			return got
		}, "ILLEGAL_POLLING_TIME", ok),

		both("invisible: none", receive(func(p *poll) { p.InvisibleDuration = nil }), badInvisible),
		both("invisible: 99 ms", invisible(99*time.Millisecond), badInvisible),
		differ("invisible: 100 ms", invisible(100*time.Millisecond), badInvisible, ok),
		differ("invisible: under 10 s", invisible(10*time.Second-time.Millisecond), badInvisible, ok),
		both("invisible: 10 s", invisible(10*time.Second), ok),
		both("invisible: 12 h", invisible(12*time.Hour), ok),
		both("invisible: 12 h and 1 ns", invisible(12*time.Hour+1), ok),
		both("invisible: 12 h and 1 ms", invisible(12*time.Hour+time.Millisecond), badInvisible),
		both("invisible: a day, from a push consumer", receive(func(p *poll) { p.AutoRenew, p.InvisibleDuration = true, durationpb.New(24*time.Hour) }), ok),

		differ("batch size: negative", batch(-1), internalError, badRequest),
		both("batch size: 0", batch(0), empty),
		both("batch size: 1", batch(1), ok),
		both("batch size: 33", batch(33), ok),
		both("batch size: the largest number", batch(math.MaxInt32), ok),

		both("attempt id: empty", attempt(""), ok),
		both("attempt id: 128 bytes", attempt(text(128)), ok),
		both("attempt id: 129 bytes", attempt(text(129)), ok),
		both("attempt id: 64 KiB", attempt(text(64*kib)), ok),
	}
}

// filtered polls a seeded topic with a filter.
func filtered(kind rmqpb.FilterType, expression string) func(*client) answer {
	return func(c *client) answer {
		request := c.poll(c.seededTopic())
		request.FilterExpression = &rmqpb.FilterExpression{Type: kind, Expression: expression}
		c.startSimple()
		got, _ := c.receive(c.context(), request)
		return got
	}
}

func filterCases() []testCase {
	tags := func(expression string) func(*client) answer { return filtered(rmqpb.FilterType_TAG, expression) }
	sql := func(expression string) func(*client) answer { return filtered(rmqpb.FilterType_SQL, expression) }
	manyTags := func(count int) func(*client) answer {
		return tags(strings.Join(append(numbered("t", count-1), "paid"), "||"))
	}
	longSQL := func(bytes int) func(*client) answer {
		list := "a IN ('" + strings.Join(numbered("customer-", bytes/20), "','") + "','1'"
		return sql(list + strings.Repeat(" ", bytes-len(list)-1) + ")")
	}
	deepSQL := func(depth int) func(*client) answer {
		return sql(strings.Repeat("(", depth) + "a = 1" + strings.Repeat(")", depth))
	}
	filters := func(count int) func(*client) answer {
		return func(c *client) (got answer) {
			// RocketMQ waits 5 s for an empty poll, so each must find a message.
			topic := c.newTopic("NORMAL")
			c.startSimple()
			for _, tag := range numbered("t", count) {
				sent, request := c.message(topic), c.poll(topic)
				sent.SystemProperties.Tag, request.FilterExpression.Expression = &tag, tag
				got, _ = c.send(sent)
				c.must("send", got)
				got, _ = c.receive(c.context(), request)
			}
			return got
		}
	}
	const bad = "ILLEGAL_FILTER_EXPRESSION"
	return []testCase{
		both("filter: none", receive(func(p *poll) { p.FilterExpression = nil }), ok),
		refused("filter: an unknown type", filtered(9, "a = 1"), empty, bad, misreadFilter),
		both("filter: 64 in a group", filters(limits.Filters), ok),
		refused("filter: 65 in a group", filters(limits.Filters+1), ok, "FORBIDDEN", manyFilters),

		both("tags: empty", tags(""), ok),
		differ("tags: blank", tags(" "), empty, ok),
		both("tags: another", tags("refunded"), empty),
		both("tags: empty ones among others", tags("|| paid ||"), ok),
		refused("tags: only blank ones", tags(" || "), empty, bad, misreadFilter),
		refused("tags: a single bar", tags("paid | refunded"), empty, bad, misreadFilter),
		both("tags: 129", manyTags(129), ok),
		both("tags: 4,096", manyTags(4096), ok),
		refused("tags: 4,097", manyTags(4097), ok, bad, hugeRequest),
		both("tags: one of 64 KiB", tags("paid||"+text(64*kib)), ok),
		refused("tags: one of 1 MiB", tags("paid||"+text(mib)), ok, "ResourceExhausted", hugeRequest),

		both("SQL: empty", sql(""), bad),
		differ("SQL: cut short", sql("a >"), internalError, bad),
		both("SQL: 4 KiB and 1", longSQL(4*kib+1), ok),
		both("SQL: 64 KiB", longSQL(64*kib), ok),
		refused("SQL: 64 KiB and 1", longSQL(64*kib+1), ok, bad, hugeRequest),
		both("SQL: 33 levels", deepSQL(33), ok),
		both("SQL: 256 levels", deepSQL(256), ok),
		refused("SQL: 257 levels", deepSQL(257), ok, bad, hugeRequest),
		both("SQL: every test", sql("a BETWEEN -1 AND +2.5E3 AND a <> 7L AND b IS NULL AND TAGS NOT IN ('x') AND TAGS STARTSWITH 'p' AND TAGS CONTAINS 'ai'"), ok),
		refused("SQL: LIKE", sql("TAGS LIKE 'p%'"), empty, bad, misreadFilter),
		refused("SQL: text after the end", sql("a = 1 XOR TRUE"), ok, bad, misreadFilter),
		refused("SQL: a negated property", sql("-a < 0"), empty, bad, misreadFilter),
		both("SQL: signs", sql("+a > -(- -1)"), ok),
		both("SQL: a test of a test", sql("a > 0 = TRUE AND TRUE = a > 0 AND a = 1 <> FALSE AND a = 1 IS NOT NULL"), ok),
		both("SQL: NOT as an operand", sql("TRUE = NOT FALSE"), ok),
		both("SQL: a number and a string", sql("1 = '1'"), ok),
		both("SQL: a long number", sql("a < 1."+strings.Repeat("1", 200)), ok),
		differ("SQL: a number past a double's range", sql("a < 1E400"), internalError, ok),
		differ("SQL: equal to NULL", sql("b = NULL"), internalError, bad),
		differ("SQL: above a string", sql("a > '0'"), internalError, bad),
		differ("SQL: bounds in reverse", sql("a BETWEEN 2 AND 1"), internalError, bad),
		differ("SQL: a star", sql("*"), internalError, bad),
	}
}

// leased runs a call about a message that has been received.
func leased(call func(c *client, held *message) answer) func(*client) answer {
	return func(c *client) answer {
		request := c.poll(c.seededTopic())
		c.startSimple()
		got, messages := c.receive(c.context(), request)
		c.must("receive", got)
		return call(c, messages[0])
	}
}

func leaseCases() []testCase {
	ack := func(count int, forged string) func(*client) answer {
		return leased(func(c *client, held *message) answer {
			entry := &rmqpb.AckMessageEntry{MessageId: held.SystemProperties.MessageId, ReceiptHandle: held.SystemProperties.GetReceiptHandle()}
			if forged != "" {
				entry.ReceiptHandle = forged
			}
			response, err := c.AckMessage(c.context(), &rmqpb.AckMessageRequest{
				Group: c.named(c.group), Topic: held.Topic, Entries: slices.Repeat([]*rmqpb.AckMessageEntry{entry}, count),
			})
			got := c.result(response, err)
			if got == ok && len(response.Entries) != count {
				c.t.Errorf("%d handles got %d results", count, len(response.Entries))
			}
			return got
		})
	}
	change := func(invisible *durationpb.Duration) func(*client) answer {
		return leased(func(c *client, held *message) answer {
			return c.result(c.ChangeInvisibleDuration(c.context(), &rmqpb.ChangeInvisibleDurationRequest{
				Group: c.named(c.group), Topic: held.Topic, MessageId: held.SystemProperties.MessageId,
				ReceiptHandle: held.SystemProperties.GetReceiptHandle(), InvisibleDuration: invisible,
			}))
		})
	}
	return []testCase{
		differ("ack: no entry", ack(0, ""), internalError, badRequest),
		differ("ack: not a handle", ack(1, "x"), internalError, "INVALID_RECEIPT_HANDLE"),
		differ("ack: 1,001 entries", ack(1001, ""), timesOut, ok),
		differ("ack: 10,000 entries", ack(10_000, ""), timesOut, ok),
		refused("ack: 10,001 entries", ack(10_001, ""), timesOut, "PAYLOAD_TOO_LARGE", hugeRequest),

		both("change: no time", change(nil), ok),
		both("change: -1 ms", change(durationpb.New(-time.Millisecond)), badInvisible),
		both("change: 0", change(durationpb.New(0)), ok),
		both("change: 12 h", change(durationpb.New(12*time.Hour)), ok),
		both("change: 12 h and 1 ms", change(durationpb.New(12*time.Hour+time.Millisecond)), badInvisible),
		both("dead letter: before the last attempt", leased(func(c *client, held *message) answer {
			return c.result(c.ForwardMessageToDeadLetterQueue(c.context(), &rmqpb.ForwardMessageToDeadLetterQueueRequest{
				Group: c.named(c.group), Topic: held.Topic, MessageId: held.SystemProperties.MessageId, ReceiptHandle: held.SystemProperties.GetReceiptHandle(),
			}))
		}), ok),
	}
}
