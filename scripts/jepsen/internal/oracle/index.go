package oracle

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// index is a workload's history, arranged by message. Its lists are in the order
// of invocation.
type index struct {
	Spec
	ops      []*history.Op
	messages []*message
	byID     map[string]*message
	// counts holds the last of each count, and counted their order.
	counts  map[call.Count]*history.Op
	counted []call.Count
	// originals holds each message's first offset, if Redrives. Any other is a copy's.
	originals map[string]int64
	// keyCancels is by key.
	keyCancels        map[string][]*history.Op
	crashes, redrives []*history.Op
	// auditBegun is the audit's first poll of the topic that was answered.
	auditBegun *history.Op
	// listener is the client of a broadcast group whose history this is, and connected its
	// first poll that was answered. The first listener's index has the whole history too.
	listener  string
	connected *history.Op
	whole     *index
}

// message is all that the history says of one id.
type message struct {
	id string
	// sent is the message as it was first sent.
	sent     call.Message
	sends    []*history.Op
	receipts []receipt
	// deliveries are to any group, from the topic or the dead letters.
	deliveries []delivery
	readings   []*reading

	cancels, reschedules, ends, checkBacks []*history.Op
}

type receipt struct {
	call.Receipt
	op *history.Op
}

type delivery struct {
	call.Delivery
	from     call.Receive
	op       *history.Op
	redriven bool
}

// reading is what one group did with a message in one topic, or with one redriven copy of it.
type reading struct {
	topic, group string
	// copyAt is the copy's offset, and 0 for the original.
	copyAt     int64
	deliveries []delivery
	acks       []ack
	extends    []*history.Op
}

type ack struct {
	call.Lease
	result call.AckResult
	op     *history.Op
}

func newIndex(spec Spec, ops []history.Op) *index {
	x := &index{Spec: spec, byID: make(map[string]*message), counts: make(map[call.Count]*history.Op), keyCancels: make(map[string][]*history.Op)}
	if spec.Redrives {
		x.originals = originals(spec, ops)
	}
	for i := range ops {
		if ops[i].Workload == spec.Workload {
			x.add(&ops[i])
		}
	}
	return x
}

func (x *index) add(op *history.Op) {
	x.ops = append(x.ops, op)
	switch request := op.Request.(type) {
	case call.Send:
		receipts, _ := op.Reply.([]call.Receipt)
		for i, sent := range request.Messages {
			m := x.message(sent.ID)
			if m.sends = append(m.sends, op); len(m.sends) == 1 {
				m.sent = sent
			}
			if i < len(receipts) {
				m.receipts = append(m.receipts, receipt{receipts[i], op})
			}
		}
	case call.Receive:
		if x.beginsAudit(op, request) {
			x.auditBegun = op
		}
		for _, got := range deliveriesOf(op) {
			m, r := x.message(got.ID), x.open(request.Topic, request.Group, got.Lease())
			d := delivery{got, request, op, r.copyAt > 0}
			m.deliveries, r.deliveries = append(m.deliveries, d), append(r.deliveries, d)
		}
	case call.Ack:
		x.addAck(op, request)
	case call.Extend:
		r := x.open(request.Topic, request.Group, request.Lease)
		r.extends = append(r.extends, op)
	case call.Cancel:
		m := x.message(request.ID)
		m.cancels = append(m.cancels, op)
	case call.CancelKey:
		x.keyCancels[request.Key] = append(x.keyCancels[request.Key], op)
	case call.Crash:
		x.crashes = append(x.crashes, op)
	case call.Redrive:
		x.redrives = append(x.redrives, op)
	case call.Reschedule:
		m := x.message(request.ID)
		m.reschedules = append(m.reschedules, op)
	case call.End:
		m := x.message(request.ID)
		m.ends = append(m.ends, op)
	case call.CheckBack:
		m := x.message(request.Message.ID)
		m.checkBacks = append(m.checkBacks, op)
	case call.Count:
		if x.counts[request] == nil {
			x.counted = append(x.counted, request)
		}
		x.counts[request] = op
	}
}

func (x *index) addAck(op *history.Op, request call.Ack) {
	results, _ := op.Reply.([]call.AckResult)
	for i, lease := range request.Leases {
		result := call.AckUnknown
		switch {
		case i < len(results):
			result = results[i]
		case refused(op, call.Stale):
			result = call.AckStale
		case op.Outcome == history.Failed:
			continue
		}
		r := x.open(request.Topic, request.Group, lease)
		r.acks = append(r.acks, ack{lease, result, op})
	}
}

func (x *index) message(id string) *message {
	m := x.byID[id]
	if m == nil {
		m = &message{id: id}
		x.byID[id], x.messages = m, append(x.messages, m)
	}
	return m
}

// open returns the reading that a lease belongs to.
func (x *index) open(topic, group string, lease call.Lease) *reading {
	m, copyAt := x.message(lease.ID), int64(0)
	if x.Redrives && topic == x.Topic && lease.Offset != x.originals[lease.ID] {
		copyAt = lease.Offset
	}
	r := m.readingAt(topic, group, copyAt)
	if !slices.Contains(m.readings, r) {
		m.readings = append(m.readings, r)
	}
	return r
}

// reading returns an empty one if the group never saw the original.
func (m *message) reading(topic, group string) *reading { return m.readingAt(topic, group, 0) }

func (m *message) readingAt(topic, group string, copyAt int64) *reading {
	for _, r := range m.readings {
		if r.topic == topic && r.group == group && r.copyAt == copyAt {
			return r
		}
	}
	return &reading{topic: topic, group: group, copyAt: copyAt}
}

// work is what the working group did with a message.
func (x *index) work(m *message) *reading { return m.reading(x.Topic, x.Group) }

// allWork adds what it did with the redriven copies, in their order.
func (x *index) allWork(m *message) []*reading {
	all := []*reading{x.work(m)}
	for _, r := range m.readings {
		if r.group == x.Group && r.copyAt > 0 {
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b *reading) int { return cmp.Compare(a.copyAt, b.copyAt) })
	return all
}

// earliest returns the original's delivery from a topic that completed first, or nil.
func (m *message) earliest(topic string) (first *delivery) {
	for i, d := range m.deliveries {
		if d.from.Topic == topic && !d.redriven && (first == nil || d.op.Completed.Before(first.op.Completed)) {
			first = &m.deliveries[i]
		}
	}
	return first
}

// deadLetter returns the first sight of a message among the dead letters, or nil.
func (x *index) deadLetter(m *message) *delivery { return m.earliest(call.DeadLetters(x.Group)) }

// finished reports whether a group was last told that it had nothing left in a topic.
func (x *index) finished(topic, group string) bool {
	op := x.counts[call.Count{Of: call.Backlog, Topic: topic, Group: group}]
	return op != nil && op.Reply == 0
}

// acknowledged returns the first send that was answered OK, or nil.
func (m *message) acknowledged() *history.Op { return find(m.sends, succeeded) }

// key is the message group or lite topic, if any.
func (m *message) key() string { return cmp.Or(m.sent.Group, m.sent.Lite) }

// offset returns the message's place in its topic or lite topic, and the call that told it.
func (x *index) offset(m *message) (int64, *history.Op) {
	if len(m.receipts) > 0 && m.receipts[0].Offset != call.NoOffset {
		return m.receipts[0].Offset, m.receipts[0].op
	}
	if d := m.earliest(x.Topic); d != nil {
		return d.Offset, d.op
	}
	return call.NoOffset, nil
}

// placed is a message whose offset is known, and the call that told it.
type placed struct {
	*message
	offset int64
	op     *history.Op
}

// lines groups the messages whose offsets are known by name, each group in offset order.
func (x *index) lines(name func(*message) (string, bool)) (lines [][]placed) {
	numbers := make(map[string]int)
	for _, m := range x.messages {
		offset, op := x.offset(m)
		key, wanted := name(m)
		if op == nil || len(m.sends) == 0 || !wanted {
			continue
		}
		if _, known := numbers[key]; !known {
			numbers[key], lines = len(lines), append(lines, nil)
		}
		lines[numbers[key]] = append(lines[numbers[key]], placed{m, offset, op})
	}
	for _, line := range lines {
		slices.SortStableFunc(line, func(a, b placed) int { return cmp.Compare(a.offset, b.offset) })
	}
	return lines
}

func deliveriesOf(op *history.Op) []call.Delivery {
	deliveries, _ := op.Reply.([]call.Delivery)
	return deliveries
}

func succeeded(op *history.Op) bool { return op.Outcome == history.OK }

func possible(op *history.Op) bool { return op.Outcome != history.Failed }

func refused(op *history.Op, why call.Refusal) bool {
	refusal, _ := op.Reply.(call.Refusal)
	return refusal == why
}

func find(ops []*history.Op, wanted func(*history.Op) bool) *history.Op {
	if i := slices.IndexFunc(ops, wanted); i >= 0 {
		return ops[i]
	}
	return nil
}

func findRefused(ops []*history.Op, why call.Refusal) *history.Op {
	return find(ops, func(op *history.Op) bool { return refused(op, why) })
}
