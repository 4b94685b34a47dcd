// Package clientcheck checks the history of Ferry's Go client, as its application sees it. The client's own
// requests and retries are not in the history.
package clientcheck

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// The kinds of call. Each one's request is a Message.
const (
	// Send is SendAsync and its outcome. Its reply is the offset. Its client is one connection's life.
	Send = "send"
	// Handle is a run of the working group's handler, which is OK if it returned nil.
	Handle = "handle"
	// Read is a delivery of the final read. Its reply is the offset.
	Read = "read"
)

// Message is what is sent and received.
type Message struct {
	ID  string `json:"id"`
	Key string `json:"key,omitempty"`
}

// leastSent is how many acknowledged sends make a run worth judging.
const leastSent = 20

type index struct {
	// sends and handles are in the order of invocation.
	sends, handles []*history.Op
	sendOf         map[string]*history.Op
	// reads has each distinct copy of a message, and at has the copy at each offset.
	reads map[string][]*history.Op
	at    map[int64]*history.Op
}

func message(op *history.Op) Message { return op.Request.(Message) }
func offset(op *history.Op) int64    { return op.Reply.(int64) }

var checks = []struct {
	name string
	run  func(*index, checker.Report)
}{
	{"lost", lost},
	{"invented", invented},
	{"stored-twice", storedTwice},
	{"stored-after-failure", storedAfterFailure},
	{"send-order", sendOrder},
	{"unfinished", unfinished},
	{"delivery-order", deliveryOrder},
	{"too-little", tooLittle},
}

// All runs every check on a workload's calls, which are in the order of invocation.
func All(workload string, ops []history.Op) (anomalies []history.Anomaly) {
	x := &index{sendOf: map[string]*history.Op{}, reads: map[string][]*history.Op{}, at: map[int64]*history.Op{}}
	for i := range ops {
		switch op := &ops[i]; {
		case op.Workload != workload:
		case op.Call == Send:
			x.sends, x.sendOf[message(op).ID] = append(x.sends, op), op
		case op.Call == Handle:
			x.handles = append(x.handles, op)
		case op.Call == Read && x.at[offset(op)] == nil:
			x.at[offset(op)], x.reads[message(op).ID] = op, append(x.reads[message(op).ID], op)
		}
	}
	for _, check := range checks {
		anomalies = append(anomalies, checker.Collect(check.name, func(report checker.Report) {
			check.run(x, func(text string, evidence ...*history.Op) { report(workload+": "+text, evidence...) })
		})...)
	}
	return anomalies
}

func lost(x *index, report checker.Report) {
	for _, send := range x.sends {
		if send.Outcome != history.OK {
			continue
		}
		if read := x.at[offset(send)]; read == nil || message(read) != message(send) {
			report(fmt.Sprintf("message %s was acknowledged at offset %d, and is not there", message(send).ID, offset(send)), send)
		}
	}
}

func invented(x *index, report checker.Report) {
	for id, copies := range x.reads {
		if x.sendOf[id] == nil {
			report(fmt.Sprintf("message %s was never sent", id), copies[0])
		}
	}
}

func storedTwice(x *index, report checker.Report) {
	for id, copies := range x.reads {
		if len(copies) > 1 {
			report(fmt.Sprintf("message %s is stored %d times", id, len(copies)), copies...)
		}
	}
}

func storedAfterFailure(x *index, report checker.Report) {
	for _, send := range x.sends {
		if copies := x.reads[message(send).ID]; send.Outcome == history.Failed && len(copies) > 0 {
			report(fmt.Sprintf("message %s is stored, though its send surely failed", message(send).ID), send, copies[0])
		}
	}
}

func sendOrder(x *index, report checker.Report) {
	last := map[string]*history.Op{}
	for _, send := range x.sends {
		if send.Outcome != history.OK {
			continue
		}
		if earlier := last[send.Client]; earlier != nil && offset(earlier) >= offset(send) {
			report(fmt.Sprintf("message %s is stored before %s, which was sent first", message(send).ID, message(earlier).ID), earlier, send)
		}
		last[send.Client] = send
	}
}

func unfinished(x *index, report checker.Report) {
	done := map[string]bool{}
	for _, handle := range x.handles {
		done[message(handle).ID] = done[message(handle).ID] || handle.Outcome == history.OK
	}
	for id, copies := range x.reads {
		if !done[id] {
			report(fmt.Sprintf("message %s is stored, and no handler succeeded with it", id), copies[0])
		}
	}
}

// deliveryOrder allows repeats, but no start of a message before a success with the one ahead of it.
func deliveryOrder(x *index, report checker.Report) {
	ahead, newest := map[string]string{}, map[string]string{}
	for _, at := range slices.Sorted(maps.Keys(x.at)) {
		if m := message(x.at[at]); m.Key != "" {
			ahead[m.ID], newest[m.Key] = newest[m.Key], m.ID
		}
	}
	success := map[string]*history.Op{}
	for _, handle := range x.handles {
		id := message(handle).ID
		if first := success[id]; handle.Outcome == history.OK && (first == nil || handle.Completed.Before(first.Completed)) {
			success[id] = handle
		}
		if before := ahead[id]; before != "" && (success[before] == nil || success[before].Completed.After(handle.Invoked)) {
			report(fmt.Sprintf("message %s was begun before %s was done", id, before), handle)
		}
	}
}

func tooLittle(x *index, report checker.Report) {
	sent, failed := 0, 0
	for _, send := range x.sends {
		if send.Outcome == history.OK {
			sent++
		}
	}
	for _, handle := range x.handles {
		if handle.Outcome == history.Failed {
			failed++
		}
	}
	if sent < leastSent || failed == 0 {
		report(fmt.Sprintf("%d sends succeeded and %d handlers failed, and a run needs %d and 1", sent, failed, leastSent))
	}
}
