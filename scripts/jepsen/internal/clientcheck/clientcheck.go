// Package clientcheck checks the history of Ferry's Go client, as its application sees it. The client's own
// requests and retries are not in the history.
package clientcheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// The kinds of call. Each one's request is a Message.
const (
	// Send is SendAsync and its outcome. Its reply is a Place. Its client is one connection's life.
	Send = "send"
	// Handle is a run of the working group's handler, which is OK if it returned nil.
	Handle = "handle"
	// Read is a delivery of the final read. Its reply is a Place.
	Read = "read"
)

// Message is what is sent and received.
type Message struct {
	ID  string `json:"id"`
	Key string `json:"key,omitempty"`
}

// Place is where a message is stored.
type Place struct {
	Shard  uint32 `json:"shard,omitempty"`
	Offset int64  `json:"offset"`
}

func (p Place) compare(other Place) int {
	return cmp.Or(cmp.Compare(p.Shard, other.Shard), cmp.Compare(p.Offset, other.Offset))
}

// leastSent is how many acknowledged sends make a run worth judging.
const leastSent = 20

type index struct {
	// sends and handles are in the order of invocation.
	sends, handles []*history.Op
	sendOf         map[string]*history.Op
	// reads has each distinct copy of a message, and at has the copy at each place.
	reads map[string][]*history.Op
	at    map[Place]*history.Op
}

func message(op *history.Op) Message { return op.Request.(Message) }
func place(op *history.Op) Place     { return op.Reply.(Place) }

var checks = []struct {
	name string
	run  func(*index, checker.Report)
}{
	{"lost", lost},
	{"invented", invented},
	{"stored-twice", storedTwice},
	{"stored-after-failure", storedAfterFailure},
	{"send-order", sendOrder},
	{"wrong-shard", wrongShard},
	{"unfinished", unfinished},
	{"delivery-order", deliveryOrder},
	{"too-little", tooLittle},
}

// All runs every check on a workload's calls, which are in the order of invocation.
func All(workload string, ops []history.Op) (anomalies []history.Anomaly) {
	x := &index{sendOf: map[string]*history.Op{}, reads: map[string][]*history.Op{}, at: map[Place]*history.Op{}}
	for i := range ops {
		switch op := &ops[i]; {
		case op.Workload != workload:
		case op.Call == Send:
			x.sends, x.sendOf[message(op).ID] = append(x.sends, op), op
		case op.Call == Handle:
			x.handles = append(x.handles, op)
		case op.Call == Read && x.at[place(op)] == nil:
			x.at[place(op)], x.reads[message(op).ID] = op, append(x.reads[message(op).ID], op)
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
		if read := x.at[place(send)]; read == nil || message(read) != message(send) {
			report(fmt.Sprintf("message %s was acknowledged at %+v, and is not there", message(send).ID, place(send)), send)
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

// sendOrder compares a client's messages within each shard.
func sendOrder(x *index, report checker.Report) {
	type stream struct {
		client string
		shard  uint32
	}
	last := map[stream]*history.Op{}
	for _, send := range x.sends {
		if send.Outcome != history.OK {
			continue
		}
		its := stream{send.Client, place(send).Shard}
		if earlier := last[its]; earlier != nil && place(earlier).Offset >= place(send).Offset {
			report(fmt.Sprintf("message %s is stored before %s, which was sent first", message(send).ID, message(earlier).ID), earlier, send)
		}
		last[its] = send
	}
}

// wrongShard finds a message group on two shards.
func wrongShard(x *index, report checker.Report) {
	first := map[string]*history.Op{}
	for _, at := range x.places() {
		read := x.at[at]
		if key := message(read).Key; first[key] == nil {
			first[key] = read
		} else if other := place(first[key]).Shard; key != "" && other != at.Shard {
			report(fmt.Sprintf("message group %s is on shards %d and %d", key, other, at.Shard), first[key], read)
		}
	}
}

func (x *index) places() []Place { return slices.SortedFunc(maps.Keys(x.at), Place.compare) }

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
	for _, at := range x.places() {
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
