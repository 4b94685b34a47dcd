package classiccheck

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const (
	ok      = history.OK
	failed  = history.Failed
	unknown = history.Unknown
)

var (
	queue   = call.Queue{Topic: "t"}
	retries = call.Queue{Topic: call.Retries("g")}
	// a and b are the first two copies in the topic's one queue.
	a, b = placed("a", 0), placed("b", 1)
)

func placed(id string, offset int64) call.Placed {
	return call.Placed{Message: call.Message{ID: id, Sum: uint64(id[0])}, Topic: "t", TopicOffset: offset, QueueOffset: offset}
}

func with(m call.Placed, change func(*call.Placed)) call.Placed {
	change(&m)
	return m
}

// at converts a script's milliseconds to a time.
func at(millis int) time.Time { return time.UnixMilli(1_800_000_000_000 + int64(millis)) }

// script writes the history of one topic and one group. Each call takes 10 ms.
type script struct {
	spec   Spec
	ops    []history.Op
	client string
}

func newScript() *script {
	return &script{spec: Spec{Workload: "w", Topics: []string{"t"}, Queues: 1, Groups: []Group{{Name: "g", Topic: "t"}}, Audit: "audit"}}
}

func (s *script) check() []history.Anomaly {
	slices.SortStableFunc(s.ops, func(a, b history.Op) int { return a.Invoked.Compare(b.Invoked) })
	for i := range s.ops {
		s.ops[i].ID = i
	}
	return All(s.spec, s.ops)
}

func (s *script) call(when int, outcome history.Outcome, request, reply any) {
	op := history.Op{Workload: "w", Client: s.client, Invoked: at(when), Completed: at(when + 10), Outcome: outcome, Request: request}
	if outcome == ok {
		op.Reply = reply
	} else {
		op.Error = "an error"
	}
	s.ops = append(s.ops, op)
}

func (s *script) by(client string) *script {
	s.client = client
	return s
}

// orderly makes the group orderly, and stores a and b.
func (s *script) orderly(mixed bool) {
	s.spec.Groups[0].Orderly, s.spec.Groups[0].Mixed = true, mixed
	s.try(0, ok, a)
	s.try(20, ok, b)
}

func (s *script) try(when int, outcome history.Outcome, m call.Placed) {
	receipts := []call.Placed{m}
	if m.Half || !m.Due.IsZero() {
		receipts = nil
	}
	s.call(when, outcome, call.Try{Queue: queue, Messages: []call.Message{m.Message}}, receipts)
}

func (s *script) pull(when int, from call.Queue, assignment int64, messages ...call.Placed) {
	s.call(when, ok, call.Pull{Queue: from, Group: "g", Assignment: assignment}, call.Pulled{Messages: messages})
}

func (s *script) read(when int, messages ...call.Placed) {
	s.call(when, ok, call.Pull{Queue: queue, Group: "reader"}, call.Pulled{Messages: messages})
}

func (s *script) receive(when int, topic, group string, messages ...call.Placed) {
	var deliveries []call.Delivery
	for _, m := range messages {
		deliveries = append(deliveries, call.Delivery{Message: m.Message, Offset: m.TopicOffset})
	}
	s.call(when, ok, call.Receive{Topic: topic, Group: group}, deliveries)
}

func (s *script) dead(m call.Placed) { s.receive(90_000, call.DeadLetters("g"), "audit", m) }

func (s *script) handle(when int, outcome history.Outcome, m call.Placed) {
	s.call(when, outcome, call.Handle{Group: "g", Message: m, GRPC: s.client == "grpc"}, nil)
}

func (s *script) sendBack(when int, outcome history.Outcome, m call.Placed) {
	s.call(when, outcome, call.SendBack{Group: "g", Message: m}, nil)
}

func (s *script) commit(when int, outcome history.Outcome, assignment, offset int64) {
	s.call(when, outcome, call.Commit{Group: "g", Offset: offset, Assignment: assignment}, nil)
}

func (s *script) lock(when int, outcome history.Outcome, granted ...call.Queue) {
	s.call(when, outcome, call.Lock{Group: "g", Queues: []call.Queue{queue}}, granted)
}

func (s *script) unlock(when int) {
	s.call(when, unknown, call.Unlock{Group: "g", Queues: []call.Queue{queue}}, nil)
}

// drain finds these copies in the topic and in its queue, and counts nothing outstanding.
func (s *script) drain(messages ...call.Placed) {
	s.audit(messages...)
	s.readToEnd(len(messages), messages...)
}

func (s *script) audit(messages ...call.Placed) {
	s.receive(90_000, "t", "audit", messages...)
	for _, count := range []call.Count{
		backlog("t", "g"), backlog("t", "audit"), backlog(call.DeadLetters("g"), "audit"),
		{Of: call.PendingTimers, Topic: "t"}, {Of: call.OpenTransactions, Topic: "t"},
	} {
		s.call(91_000, ok, count, 0)
	}
}

func (s *script) readToEnd(end int, messages ...call.Placed) {
	s.call(92_000, ok, call.QueueEnd{Queue: queue}, int64(end))
	s.read(93_000, messages...)
}
