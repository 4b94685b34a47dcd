package checker

import (
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

const (
	ok      = history.OK
	failed  = history.Failed
	unknown = history.Unknown
)

var (
	testSpec = Spec{Workload: "w", Topic: "t", Group: "g", Audit: "audit", MaxAttempts: 3, LiteTimeout: 4 * time.Second}
	letters  = call.DeadLetters("g")
)

// at converts a script's milliseconds to a time.
func at(millis int) time.Time { return time.UnixMilli(1_800_000_000_000 + int64(millis)) }

// script writes a history. Each call takes 10 ms, and each lease is for a second.
type script struct {
	spec   Spec
	ops    []history.Op
	client string
	// push and filter apply to the following polls.
	push   bool
	filter call.Filter
}

func (s *script) history() []history.Op {
	slices.SortStableFunc(s.ops, func(a, b history.Op) int { return a.Invoked.Compare(b.Invoked) })
	for i := range s.ops {
		s.ops[i].ID = i
	}
	return s.ops
}

// call takes an Outcome or a call.Refusal as how.
func (s *script) call(when int, how, request, reply any) {
	op := history.Op{Workload: "w", Client: s.client, Invoked: at(when), Completed: at(when + 10), Request: request}
	switch how := how.(type) {
	case call.Refusal:
		op.Outcome, op.Reply = failed, how
	case history.Outcome:
		if op.Outcome = how; how == ok {
			op.Reply = reply
		}
	}
	s.ops = append(s.ops, op)
}

// until sets the completion time of the last call.
func (s *script) until(when int) { s.ops[len(s.ops)-1].Completed = at(when) }

func plain(id string) call.Message { return call.Message{ID: id, Sum: xxhash.Sum64String(id)} }

func with(id string, change func(*call.Message)) call.Message {
	m := plain(id)
	change(&m)
	return m
}

func timer(id string, due int) call.Message {
	return with(id, func(m *call.Message) { m.Due = at(due) })
}
func keyed(id, key string) call.Message   { return with(id, func(m *call.Message) { m.Group = key }) }
func inLite(id, name string) call.Message { return with(id, func(m *call.Message) { m.Lite = name }) }
func half(id string) call.Message         { return with(id, func(m *call.Message) { m.Half = true }) }

// send stores messages from an offset on.
func (s *script) send(when int, how any, offset int64, messages ...call.Message) {
	receipts := make([]call.Receipt, len(messages))
	for i := range receipts {
		if receipts[i].Offset = offset; offset != call.NoOffset {
			offset++
		}
	}
	s.call(when, how, call.Send{Topic: "t", Messages: messages}, receipts)
}

func (s *script) hold(when int, m call.Message) { s.send(when, ok, call.NoOffset, m) }

func (s *script) read(when int, topic, group string, deliveries ...call.Delivery) {
	s.call(when, ok, call.Receive{Topic: topic, Group: group, Invisible: time.Second, Push: s.push, Filter: s.filter}, deliveries)
}

func (s *script) get(when int, m call.Message, offset int64, attempt int) {
	s.read(when, "t", "g", call.Delivery{Message: m, Offset: offset, Attempt: attempt, Stored: at(when)})
}

func (s *script) dead(when int, m call.Message, offset int64) {
	s.read(when, letters, "audit", call.Delivery{Message: m, Offset: offset, Attempt: 1})
}

func (s *script) ack(when int, how any, m call.Message, attempt int) {
	s.call(when, how, call.Ack{Topic: "t", Group: "g", Leases: []call.Lease{{ID: m.ID, Attempt: attempt}}}, []call.AckResult{call.Acked})
}

func (s *script) extend(when int, how any, m call.Message, attempt, millis int) {
	s.call(when, how, call.Extend{Topic: "t", Group: "g", Lease: call.Lease{ID: m.ID, Attempt: attempt}, Invisible: time.Duration(millis) * time.Millisecond}, nil)
}

func (s *script) cancel(when int, how any, m call.Message) {
	s.call(when, how, call.Cancel{ID: m.ID}, nil)
}

func (s *script) move(when int, how any, m call.Message) {
	s.call(when, how, call.Reschedule{ID: m.ID, Due: m.Due}, nil)
}

func (s *script) end(when int, how any, m call.Message, commit bool) {
	s.call(when, how, call.End{ID: m.ID, Commit: commit}, nil)
}

func (s *script) by(client string) *script {
	s.client = client
	return s
}

func (s *script) sync(when int, how any, action call.Action, names ...string) {
	s.call(when, how, call.Sync{Action: action, Names: names}, nil)
}

// polls keeps the client alive with empty polls.
func (s *script) polls(from, to int) {
	for when := from; when <= to; when += 500 {
		s.read(when, "t", "g")
	}
}

func (s *script) backlog(topic, group string, n int) {
	s.call(100_000, ok, call.Count{Of: call.Backlog, Topic: topic, Group: group}, n)
}

// audit finds these messages in the topic, and ends the drain.
func (s *script) audit(messages ...call.Message) {
	for i, m := range messages {
		s.read(90_000+i, "t", "audit", call.Delivery{Message: m, Offset: int64(i), Attempt: 1})
	}
	s.backlog("t", "g", 0)
	s.backlog("t", "audit", 0)
	s.backlog(letters, "audit", 0)
}

func (s *script) recover(when int) {
	s.spec.Recoveries = append(s.spec.Recoveries, history.Span{From: at(when), To: at(when + 100)})
}

// repeatAround delivers one attempt twice, in a run with one recovery.
func repeatAround(when, attempt int) func(*script) {
	return func(s *script) {
		s.recover(when)
		s.send(0, ok, 0, a)
		s.get(20, a, 0, attempt)
		s.get(2000, a, 0, attempt)
	}
}
