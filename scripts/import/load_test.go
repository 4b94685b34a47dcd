//go:build rocketmq

package import_test

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/remoting"
)

const (
	messages = 100_000
	timers   = 10_000
	queues   = 4
)

// owed is a delivery that Ferry must make.
type owed struct {
	attempt   uint32
	notBefore time.Time
}

// ledger is what each group has yet to get, by message id, as the applications know it.
type ledger struct {
	mu     sync.Mutex
	groups map[string]map[string]owed
	dead   []string
}

func (l *ledger) owe(id string, delivery owed, groups ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, group := range groups {
		l.groups[group][id] = delivery
	}
}

func (l *ledger) settle(id, group string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.groups[group], id)
}

// orders is one queue of the topic that billing and audit read.
type orders struct {
	*broker
	ledger   *ledger
	id, sent int
	consumed map[string]int64
}

// send sends one batch, with ids that sort in the queue's order.
func (q *orders) send(count int) {
	ids := make([]string, count)
	for i := range ids {
		ids[i] = fmt.Sprintf("%s/%d/%07d", q.name, q.id, q.sent+i)
		q.ledger.owe(ids[i], owed{attempt: 1}, "billing", "audit")
	}
	q.sent += count
	q.sendBatch("orders", q.id, ids)
}

// sendTimer uses the wheel and the delay levels in turn, and recalls a few.
func (q *orders) sendTimer(number int) {
	id, now := fmt.Sprintf("timer-%s-%d-%d", q.name, q.id, number), time.Now().Truncate(time.Millisecond)
	delay := time.Duration(10_000+number*7919%110_000) * time.Millisecond
	var properties []string
	switch {
	case !isFive() || number%10 == 0:
		level := 6 + number/10%15
		delay, properties = levelDelay(level), []string{"DELAY", fmt.Sprint(level)}
	case number%10 == 1:
		properties = []string{"TIMER_DELAY_MS", fmt.Sprint(delay.Milliseconds())}
	default:
		properties = []string{"TIMER_DELIVER_MS", fmt.Sprint(now.Add(delay).UnixMilli())}
	}
	q.ledger.owe(id, owed{1, now.Add(delay)}, "billing", "audit")
	q.broker.send("orders", q.id, id, 0, properties...)
}

func levelDelay(level int) time.Duration {
	delay, _ := time.ParseDuration(strings.Fields(delayLevels)[level-1]) // The list is a constant.
	return delay
}

// sendRecalled sends a timer, and returns the function that recalls it.
func (q *orders) sendRecalled(id string) (recall func()) {
	handle := q.broker.send("orders", q.id, id, 0, "TIMER_DELAY_SEC", "130").Fields.Get("recallHandle")
	return func() {
		q.do(remoting.RecallMessage, nil, "producerGroup", "shop", "topic", "orders", "recallHandle", handle)
	}
}

// consume has a group take up to count messages. It fails them all if level is not 0.
func (q *orders) consume(group string, count, level int) {
	for count > 0 {
		pulled := q.pull(group, "orders", q.id, q.consumed[group], count)
		if len(pulled) == 0 {
			break
		}
		for _, message := range pulled {
			id := message.Properties.Get("UNIQ_KEY")
			switch q.ledger.settle(id, group); {
			case level > 0:
				q.ledger.owe(id, owed{2, time.Now().Truncate(time.Millisecond).Add(levelDelay(level))}, group)
				q.sendBack(group, message, level)
			case level < 0:
				q.ledger.mu.Lock()
				q.ledger.dead = append(q.ledger.dead, id)
				q.ledger.mu.Unlock()
				q.sendBack(group, message, level)
			}
		}
		q.consumed[group], count = q.consumed[group]+int64(len(pulled)), count-len(pulled)
	}
	q.commit(group, "orders", q.id, q.consumed[group])
}

func eachQueue(all []*orders, do func(*orders)) {
	var running sync.WaitGroup
	for _, q := range all {
		running.Go(func() { do(q) })
	}
	running.Wait()
}

// popTasks leaves a POP consumer's messages in every state. The function that it returns acks some more.
func popTasks(b *broker, l *ledger) (ackLater func()) {
	for i := range 40 {
		id := fmt.Sprintf("task-%s-%d", b.name, i)
		l.owe(id, owed{attempt: 1}, "workers")
		b.send("tasks", 0, id, 0)
	}
	var later [][]any
	for _, invisible := range []time.Duration{5 * time.Second, 100 * time.Second} {
		poppedAt := time.Now().Truncate(time.Millisecond)
		popped, receipts := b.pop("workers", "tasks", 16, invisible)
		for i, message := range popped {
			id := message.Properties.Get("UNIQ_KEY")
			switch l.settle(id, "workers"); {
			case i%4 == 0:
				b.do(remoting.AckMessage, nil, receipts[i]...)
			case i%4 == 1:
				l.owe(id, owed{2, time.Now().Truncate(time.Millisecond).Add(110 * time.Second)}, "workers")
				b.do(remoting.ChangeInvisibleTime, nil, append(receipts[i], "invisibleTime", 110_000)...)
			case i%4 == 2 && invisible > time.Minute:
				later = append(later, receipts[i])
			default:
				l.owe(id, owed{2, poppedAt.Add(invisible)}, "workers")
			}
		}
	}
	return func() {
		for _, receipt := range later {
			b.do(remoting.AckMessage, nil, receipt...)
		}
	}
}

// sendHalf sends a transaction, and returns the function that commits it.
func (q *orders) sendHalf(id string) (commit func()) {
	reply := q.broker.send("orders", q.id, id, remoting.TransactionHalf, "TRAN_MSG", "true", "PGROUP", "shop", "CHECK_IMMUNITY_TIME_IN_SECONDS", "600")
	_, position, err := remoting.ParseOffsetID(reply.Fields.Get("msgId"))
	must(q.t, err)
	return func() {
		q.ledger.owe(id, owed{attempt: 1}, "billing", "audit")
		q.do(remoting.EndTransaction, nil, "producerGroup", "shop", "topic", "orders", "msgId", id, "transactionId", id, "commitLogOffset", position,
			"tranStateTableOffset", reply.Fields.Get("queueOffset"), "commitOrRollback", int(remoting.TransactionCommit), "fromTransactionCheck", false)
	}
}
