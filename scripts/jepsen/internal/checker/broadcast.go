package checker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// A broadcast group gives each client the guarantees of an ordinary group. So every check runs once for each
// listener, on the history without the group's other clients.

// inGroup reports whether an operation is by a consumer of the working group.
func (s Spec) inGroup(op *history.Op) bool {
	switch request := op.Request.(type) {
	case call.Receive:
		return request.Group == s.Group
	case call.Ack:
		return request.Group == s.Group
	case call.Extend:
		return request.Group == s.Group
	}
	return false
}

// indexes returns one index for each listener of a broadcast group, or else one for the whole history.
func (s Spec) indexes(ops []history.Op) (indexes []*index) {
	if len(s.Listeners) == 0 {
		return []*index{newIndex(s, ops)}
	}
	for i, listener := range s.Listeners {
		x := newIndex(s, slices.DeleteFunc(slices.Clone(ops), func(op history.Op) bool { return s.inGroup(&op) && op.Client != listener }))
		x.listener, x.connected = listener, find(x.ops, func(op *history.Op) bool { return s.inGroup(op) && succeeded(op) })
		if indexes = append(indexes, x); i == 0 {
			x.whole = newIndex(s, ops)
		} else {
			x.Coverage = nil
		}
	}
	return indexes
}

// sentWhileConnected reports whether the listener, if there is one, must receive a message.
func (x *index) sentWhileConnected(m *message) bool {
	return x.listener == "" || x.connected != nil && len(m.sends) > 0 && m.sends[0].Invoked.After(x.connected.Completed)
}

// broadcastOld finds a client that got a message which was acknowledged before its first call.
func broadcastOld(x *index, report Report) {
	if x.whole == nil {
		return
	}
	first := make(map[string]*history.Op)
	for _, op := range x.whole.ops {
		if x.inGroup(op) && first[op.Client] == nil {
			first[op.Client] = op
		}
	}
	for _, m := range x.whole.messages {
		sent := m.acknowledged()
		for _, d := range x.whole.work(m).deliveries {
			if came := first[d.op.Client]; sent != nil && sent.Completed.Before(came.Invoked) {
				report(fmt.Sprintf("client %s got message %s, which was stored before it connected", d.op.Client, m.id), sent, came, d.op)
				break
			}
		}
	}
}
