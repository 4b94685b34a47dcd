package checker

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// index is a workload's history, grouped by message. Its lists are in invocation order.
type index struct {
	Spec
	ops      []*history.Op
	messages []*message
	byID     map[string]*message
	// counts holds the latest operation for each Count, and counted their order.
	counts  map[call.Count]*history.Op
	counted []call.Count
	// originals holds each message's first offset, if Redrives is set. Any other offset is a redriven copy's.
	originals map[string]int64
	// keyCancels is by key.
	keyCancels        map[string][]*history.Op
	crashes, redrives []*history.Op
	// replaced has the timers that a replace can have cancelled.
	replaced map[*message]bool
	// auditBegun is the audit group's first successful poll of the topic.
	auditBegun *history.Op
	// In a broadcast group, listener is the client that this index is for, and connected is its first
	// successful poll. The first listener's index also has the unfiltered history, in whole.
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
	deliveries   []delivery
	consumptions []*consumption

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

// consumption is what one group did with a message in one topic, or with one redriven copy of it.
type consumption struct {
	topic, group string
	// copyAt is the copy's offset, and 0 for the original.
	copyAt     int64
	deliveries []delivery
	acks       []ack
	extends    []*history.Op
	// returns are the suspensions of messages ahead of it in a run.
	returns []*history.Op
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
	x.replaced = x.findReplaced()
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
		for _, lease := range request.Rest {
			r := x.open(request.Topic, request.Group, lease)
			r.returns = append(r.returns, op)
		}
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

// open returns the consumption that a lease belongs to, and adds it if it is new.
func (x *index) open(topic, group string, lease call.Lease) *consumption {
	m, copyAt := x.message(lease.ID), int64(0)
	if x.Redrives && topic == x.Topic && lease.Offset != x.originals[lease.ID] {
		copyAt = lease.Offset
	}
	r := m.consumptionAt(topic, group, copyAt)
	if !slices.Contains(m.consumptions, r) {
		m.consumptions = append(m.consumptions, r)
	}
	return r
}

// consumption returns an empty value if the group never received the original.
func (m *message) consumption(topic, group string) *consumption {
	return m.consumptionAt(topic, group, 0)
}

func (m *message) consumptionAt(topic, group string, copyAt int64) *consumption {
	for _, r := range m.consumptions {
		if r.topic == topic && r.group == group && r.copyAt == copyAt {
			return r
		}
	}
	return &consumption{topic: topic, group: group, copyAt: copyAt}
}

// work is what the working group did with a message.
func (x *index) work(m *message) *consumption { return m.consumption(x.Topic, x.Group) }

// allWork is work, followed by the redriven copies' consumptions in offset order.
func (x *index) allWork(m *message) []*consumption {
	all := []*consumption{x.work(m)}
	for _, r := range m.consumptions {
		if r.group == x.Group && r.copyAt > 0 {
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b *consumption) int { return cmp.Compare(a.copyAt, b.copyAt) })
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

// deadLetter returns a message's first delivery from the dead-letter topic, or nil.
func (x *index) deadLetter(m *message) *delivery { return m.earliest(call.DeadLetters(x.Group)) }

// finished reports whether a group's last backlog count in a topic was zero.
func (x *index) finished(topic, group string) bool {
	op := x.counts[call.Count{Of: call.Backlog, Topic: topic, Group: group}]
	return op != nil && op.Reply == 0
}

// acknowledged returns the first send that was answered OK, or nil.
func (m *message) acknowledged() *history.Op { return find(m.sends, succeeded) }

// key is the message group or lite topic, if any.
func (m *message) key() string { return cmp.Or(m.sent.Group, m.sent.Lite) }

// offset returns the message's offset in its topic or lite topic, and the operation that reported it.
func (x *index) offset(m *message) (int64, *history.Op) {
	if len(m.receipts) > 0 && m.receipts[0].Offset != call.NoOffset {
		return m.receipts[0].Offset, m.receipts[0].op
	}
	if d := m.earliest(x.Topic); d != nil {
		return d.Offset, d.op
	}
	return call.NoOffset, nil
}

// located is a message with a known offset, and the operation that reported it.
type located struct {
	*message
	offset int64
	op     *history.Op
}

// sequences groups the messages with known places by shard and name, and sorts each group by offset.
func (x *index) sequences(nameOf func(*message) (string, bool)) (sequences [][]located) {
	numbers := make(map[onShard]int)
	for _, m := range x.messages {
		offset, op := x.offset(m)
		shard, placed := x.shardOf(m)
		name, wanted := nameOf(m)
		if op == nil || !placed || len(m.sends) == 0 || !wanted {
			continue
		}
		key := onShard{shard, name}
		if _, known := numbers[key]; !known {
			numbers[key], sequences = len(sequences), append(sequences, nil)
		}
		sequences[numbers[key]] = append(sequences[numbers[key]], located{m, offset, op})
	}
	for _, sequence := range sequences {
		slices.SortStableFunc(sequence, func(a, b located) int { return cmp.Compare(a.offset, b.offset) })
	}
	return sequences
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
