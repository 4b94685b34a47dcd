// Package topiccheck checks topics that are deleted and made again. One client makes all calls on a name, one
// after another, and sends each message once.
package topiccheck

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// The checks.
const (
	lost        = "lost"
	resurrected = "resurrected"
	tooLittle   = "too-little"
)

// name is what the calls so far prove of a topic's name.
type name struct {
	// stored has the acknowledged sends since the last deletion by message id, and unread those not yet delivered.
	stored, unread map[string]*history.Op
	// deleted has each earlier message's send and deletion.
	deleted map[string][]*history.Op
	// doubtful means that a deletion of unknown outcome may arrive at any time.
	doubtful bool
}

type finding struct {
	check, text string
	evidence    []*history.Op
}

type model struct {
	names    map[string]*name
	findings []finding
	// rereads counts the deliveries from names whose earlier messages were deleted.
	rereads int
}

// All runs every check on a workload's calls, which are in the order of invocation.
func All(workload string, ops []history.Op) (anomalies []history.Anomaly) {
	m := &model{names: map[string]*name{}}
	for i := range ops {
		if ops[i].Workload == workload {
			m.apply(&ops[i])
		}
	}
	if m.rereads == 0 {
		m.report(tooLittle, "no topic was read after it was deleted and made again")
	}
	for _, check := range []string{lost, resurrected, tooLittle} {
		anomalies = append(anomalies, checker.Collect(check, func(report checker.Report) {
			for _, found := range m.findings {
				if found.check == check {
					report(workload+": "+found.text, found.evidence...)
				}
			}
		})...)
	}
	return anomalies
}

func (m *model) report(check, text string, evidence ...*history.Op) {
	m.findings = append(m.findings, finding{check, text, evidence})
}

func (m *model) name(topic string) *name {
	if m.names[topic] == nil {
		m.names[topic] = &name{stored: map[string]*history.Op{}, unread: map[string]*history.Op{}, deleted: map[string][]*history.Op{}}
	}
	return m.names[topic]
}

func (m *model) apply(op *history.Op) {
	if request, is := op.Request.(call.DeleteTopic); is {
		m.delete(m.name(request.Topic), op)
	}
	if op.Outcome != history.OK {
		return
	}
	switch request := op.Request.(type) {
	case call.Send:
		n := m.name(request.Topic)
		for _, message := range request.Messages {
			n.stored[message.ID], n.unread[message.ID] = op, op
		}
	case call.Receive:
		m.receive(m.name(request.Topic), op)
	case call.Count:
		if n := m.name(request.Topic); op.Reply == 0 {
			m.lose(n, n.unread, "its group has finished the topic without it", op)
		}
	}
}

func (m *model) receive(n *name, op *history.Op) {
	for _, delivery := range op.Reply.([]call.Delivery) {
		delete(n.unread, delivery.ID)
		if len(n.deleted) > 0 {
			m.rereads++
		}
		if earlier := n.deleted[delivery.ID]; earlier != nil {
			m.report(resurrected, fmt.Sprintf("message %s was delivered after its topic was deleted", delivery.ID), append(earlier, op)...)
		}
	}
}

func (m *model) delete(n *name, op *history.Op) {
	switch {
	case op.Outcome == history.Unknown:
		n.doubtful = true
		return
	case op.Reply == call.Missing:
		m.lose(n, n.stored, "its topic is gone", op)
	case op.Outcome != history.OK:
		return
	}
	for id, send := range n.stored {
		n.deleted[id] = []*history.Op{send, op}
	}
	clear(n.stored)
	clear(n.unread)
}

func (m *model) lose(n *name, sends map[string]*history.Op, how string, proof *history.Op) {
	if n.doubtful {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(sends)) {
		m.report(lost, fmt.Sprintf("message %s was acknowledged, and %s", id, how), sends[id], proof)
	}
}
