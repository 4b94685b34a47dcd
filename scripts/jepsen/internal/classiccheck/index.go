package classiccheck

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// index is a workload's history, grouped by message and by copy. Its lists are in invocation order.
type index struct {
	Spec
	ops      []*history.Op
	messages []*message
	byID     map[string]*message
	copies   []*stored
	// claims are all that the broker said of which copy is where in a queue.
	claims []claim
	// counts and queueEnds hold the latest operation for each request.
	counts    map[call.Count]*history.Op
	queueEnds map[call.Queue]*history.Op
}

// message is all that the history says of one id.
type message struct {
	id, topic string
	sent      call.Message
	// tries are its sends, of either protocol.
	tries  []*history.Op
	copies []*stored
	// seen is each time that the broker returned it, from anywhere.
	seen []sighting
	// deadLetters is by dead-letter topic, and then by offset.
	deadLetters map[string]map[int64]*history.Op
	ends        []*history.Op
}

type sighting struct {
	call.Message
	op *history.Op
}

// stored is one copy of a message in a topic.
type stored struct {
	*message
	topic  string
	offset int64
	// first revealed it, and audited found it in the final read.
	first, audited *history.Op
	// place is the first claim about it, or nil.
	place  *claim
	groups map[string]*progress
}

func (s *stored) String() string {
	return fmt.Sprintf("message %s at offset %d of %s", s.id, s.offset, s.topic)
}

// progress is what one group did with one copy.
type progress struct{ deliveries, handles, sendBacks, acks []*history.Op }

func (s *stored) in(group string) *progress {
	if s.groups[group] == nil {
		s.groups[group] = &progress{}
	}
	return s.groups[group]
}

// slot is one offset in a queue.
type slot struct {
	call.Queue
	offset int64
}

func (s slot) String() string {
	return fmt.Sprintf("offset %d of queue %d of %s", s.offset, s.ID, s.Topic)
}

type claim struct {
	slot
	holder *stored
	op     *history.Op
}

func newIndex(spec Spec, ops []history.Op) *index {
	x := &index{Spec: spec, byID: map[string]*message{}, counts: map[call.Count]*history.Op{}, queueEnds: map[call.Queue]*history.Op{}}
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
	case call.Try:
		x.addTry(op, request.Topic, request.Messages)
		for _, placed := range replyOf[[]call.Placed](op) {
			x.addClaim(op, call.Queue{Topic: request.Topic, ID: *cmp.Or(placed.OtherQueue, &request.ID)}, placed)
		}
	case call.Send:
		x.addTry(op, request.Topic, request.Messages)
	case call.Pull:
		x.addPull(op, request)
	case call.Receive:
		x.addReceive(op, request)
	case call.Handle:
		p := x.copyOf(op, request.Message).in(request.Group)
		p.handles = append(p.handles, op)
	case call.SendBack:
		p := x.copyOf(op, request.Message).in(request.Group)
		p.sendBacks = append(p.sendBacks, op)
	case call.Ack:
		for i, result := range replyOf[[]call.AckResult](op) {
			if lease := request.Leases[i]; result == call.Acked && slices.Contains(x.Topics, request.Topic) {
				p := x.copyAt(op, lease.ID, request.Topic, call.TopicOffset(lease.Shard, lease.Offset)).in(request.Group)
				p.acks = append(p.acks, op)
			}
		}
	case call.End:
		m := x.message(request.ID)
		m.ends = append(m.ends, op)
	case call.CheckBack:
		x.see(op, request.Message)
	case call.Count:
		x.counts[request] = op
	case call.QueueEnd:
		x.queueEnds[request.Queue] = op
	}
}

func (x *index) addTry(op *history.Op, topic string, messages []call.Message) {
	for _, sent := range messages {
		m := x.message(sent.ID)
		if m.tries = append(m.tries, op); len(m.tries) == 1 {
			m.sent, m.topic = sent, topic
		}
	}
}

func (x *index) addPull(op *history.Op, request call.Pull) {
	for _, placed := range replyOf[call.Pulled](op).Messages {
		x.see(op, placed.Message)
		p := x.copyOf(op, placed).in(request.Group)
		p.deliveries = append(p.deliveries, op)
		// A retry queue numbers deliveries, not messages.
		if request.Topic != call.Retries(request.Group) {
			x.addClaim(op, request.Queue, placed)
		}
	}
}

func (x *index) addReceive(op *history.Op, request call.Receive) {
	for _, got := range replyOf[[]call.Delivery](op) {
		m, offset := x.see(op, got.Message), call.TopicOffset(got.Shard, got.Offset)
		if !slices.Contains(x.Topics, request.Topic) {
			if m.deadLetters[request.Topic] == nil {
				m.deadLetters[request.Topic] = map[int64]*history.Op{}
			}
			m.deadLetters[request.Topic][offset] = op
			continue
		}
		s := x.copyAt(op, got.ID, request.Topic, offset)
		p := s.in(request.Group)
		if p.deliveries = append(p.deliveries, op); request.Group == x.Audit {
			s.audited = op
		}
	}
}

func (x *index) addClaim(op *history.Op, queue call.Queue, placed call.Placed) {
	c := claim{slot{queue, placed.QueueOffset}, x.copyOf(op, placed), op}
	if x.claims = append(x.claims, c); c.holder.place == nil {
		c.holder.place = &c
	}
}

func (x *index) message(id string) *message {
	m := x.byID[id]
	if m == nil {
		m = &message{id: id, deadLetters: map[string]map[int64]*history.Op{}}
		x.byID[id], x.messages = m, append(x.messages, m)
	}
	return m
}

func (x *index) see(op *history.Op, got call.Message) *message {
	m := x.message(got.ID)
	m.seen = append(m.seen, sighting{got, op})
	return m
}

func (x *index) copyOf(op *history.Op, placed call.Placed) *stored {
	return x.copyAt(op, placed.ID, placed.Topic, placed.TopicOffset)
}

// copyAt returns a copy, and adds it if op is the first to name it.
func (x *index) copyAt(op *history.Op, id, topic string, offset int64) *stored {
	m := x.message(id)
	for _, s := range m.copies {
		if s.topic == topic && s.offset == offset {
			return s
		}
	}
	s := &stored{message: m, topic: topic, offset: offset, first: op, groups: map[string]*progress{}}
	m.copies, x.copies = append(m.copies, s), append(x.copies, s)
	return s
}

// zero reports whether the drain's last count of something was zero.
func (x *index) zero(count call.Count) bool {
	return x.counts[count] != nil && x.counts[count].Reply == 0
}

func backlog(topic, group string) call.Count {
	return call.Count{Of: call.Backlog, Topic: topic, Group: group}
}

// replyOf returns the zero value for a call that did not succeed.
func replyOf[T any](op *history.Op) T {
	reply, _ := op.Reply.(T)
	return reply
}

func succeeded(op *history.Op) bool { return op.Outcome == history.OK }

func possible(op *history.Op) bool { return op.Outcome != history.Failed }

func filter(ops []*history.Op, wanted func(*history.Op) bool) []*history.Op {
	return slices.DeleteFunc(slices.Clone(ops), func(op *history.Op) bool { return !wanted(op) })
}

func find(ops []*history.Op, wanted func(*history.Op) bool) *history.Op {
	if i := slices.IndexFunc(ops, wanted); i >= 0 {
		return ops[i]
	}
	return nil
}
