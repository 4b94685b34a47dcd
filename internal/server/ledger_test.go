package server_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const timerTopic = "timers"

// ledger records the timers that a test sends, and checks what their topic gets.
type ledger struct {
	t       *testing.T
	cluster *nodetest.Cluster
	due     map[string]int64
	// unanswered timers may fire or not.
	unanswered map[string]bool
	offsets    map[string]uint64
}

func newLedger(t *testing.T, c *nodetest.Cluster) *ledger {
	return &ledger{t: t, cluster: c, due: map[string]int64{}, unanswered: map[string]bool{}, offsets: map[string]uint64{}}
}

// timers makes messages that are due a step apart, the first after a delay.
func (l *ledger) timers(prefix string, count int, delay, step time.Duration) []*apipb.Message {
	messages, first := nodetest.Messages(prefix, count), l.cluster.Now().Add(delay)
	for i, message := range messages {
		message.DueMs = new(first.Add(time.Duration(i) * step).UnixMilli())
		l.due[message.Id] = *message.DueMs
	}
	return messages
}

func (l *ledger) giveUpOn(messages []*apipb.Message) {
	for _, message := range messages {
		l.unanswered[message.Id] = true
	}
}

// read consumes the topic until it has seen count timers in all.
func (l *ledger) read(count int) {
	l.t.Helper()
	l.cluster.Eventually(func() error {
		if len(l.offsets) < count {
			l.check(l.cluster.Leader().Receive(&apipb.ReceiveRequest{
				Topic: timerTopic, Group: "ledger", MaxMessages: limits.Batch, InvisibleMs: limits.LongestInvisible.Milliseconds(), WaitMs: 1000,
			}))
		}
		if len(l.offsets) < count {
			return fmt.Errorf("%d of %d timers have fired", len(l.offsets), count)
		}
		return nil
	})
}

func (l *ledger) check(deliveries []*apipb.Delivery) {
	l.t.Helper()
	now := l.cluster.Now().UnixMilli()
	for _, delivery := range deliveries {
		id := delivery.Message.Id
		due, sent := l.due[id]
		switch earlier, seen := l.offsets[id]; {
		case !sent || string(delivery.Message.Body) != id:
			l.t.Fatalf("offset %d holds %v, which was not sent", delivery.Offset, delivery.Message)
		case seen && earlier != delivery.Offset:
			l.t.Fatalf("%s fired twice, at offsets %d and %d", id, earlier, delivery.Offset)
		case delivery.VisibleMs < due || now < due:
			l.t.Fatalf("%s is due at %d, became visible at %d and was received at %d", id, due, delivery.VisibleMs, now)
		}
		l.offsets[id] = delivery.Offset
	}
}

// expectEachFiredOnce waits for the last timer, and accounts for every entry of
// the topic.
func (l *ledger) expectEachFiredOnce() {
	l.t.Helper()
	l.read(len(l.due) - len(l.unanswered))
	l.cluster.AwaitMetric("ferry_timers_pending", 0)
	topic := l.cluster.Leader().Topic(timerTopic)
	if topic.NextOffset > uint64(len(l.due)) {
		l.t.Fatalf("%d timers made %d entries", len(l.due), topic.NextOffset)
	}
	l.read(int(topic.NextOffset))
	for id := range l.due {
		if _, fired := l.offsets[id]; !fired && !l.unanswered[id] {
			l.t.Fatalf("%s was acknowledged, and never fired", id)
		}
	}
	l.cluster.Verify()
}
