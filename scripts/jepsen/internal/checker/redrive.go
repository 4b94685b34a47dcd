package checker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// originals returns the lowest reported offset of each message. A redriven copy looks like its original, but
// has a higher offset.
func originals(spec Spec, ops []history.Op) map[string]int64 {
	offsets := make(map[string]int64)
	note := func(id string, offset int64) {
		if lowest, known := offsets[id]; !known || offset < lowest {
			offsets[id] = offset
		}
	}
	for i := range ops {
		switch request := ops[i].Request.(type) {
		case call.Send:
			if receipts, _ := ops[i].Reply.([]call.Receipt); request.Topic == spec.Topic {
				for j, receipt := range receipts {
					note(request.Messages[j].ID, receipt.Offset)
				}
			}
		case call.Receive:
			if request.Topic == spec.Topic {
				for _, got := range deliveriesOf(&ops[i]) {
					note(got.ID, got.Offset)
				}
			}
		}
	}
	return offsets
}

// redriveOnce finds a copy that went to another group, that no redrive can have made, or that was live together
// with an earlier copy. The unfinished check reports a redriven message that vanishes.
func redriveOnce(x *index, report Report) {
	// redrivesOf has the redrives that took an id, or may have. Those that may have taken any id are under "".
	redrivesOf := make(map[string][]*history.Op)
	for _, op := range x.redrives {
		ids, _ := op.Reply.([]string)
		if op.Outcome == history.Unknown {
			if ids = op.Request.(call.Redrive).IDs; len(ids) == 0 {
				ids = []string{""}
			}
		}
		for _, id := range ids {
			redrivesOf[id] = append(redrivesOf[id], op)
		}
	}
	for _, m := range x.messages {
		if i := slices.IndexFunc(m.deliveries, func(d delivery) bool { return d.redriven && d.from.Group != x.Group }); i >= 0 {
			report(fmt.Sprintf("a copy of message %s went to group %s, for which nothing was redriven", m.id, m.deliveries[i].from.Group), m.deliveries[i].op)
		}
		consumptions := x.allWork(m)
		for i, r := range consumptions[1:] {
			if len(r.deliveries) == 0 {
				continue
			}
			got, before, made := r.deliveries[0].op, consumptions[i], 0
			for _, op := range slices.Concat(redrivesOf[m.id], redrivesOf[""]) {
				if op.Invoked.Before(got.Completed) {
					made++
				}
			}
			late := slices.IndexFunc(before.deliveries, func(d delivery) bool { return d.op.Invoked.After(got.Completed) })
			switch {
			case made <= i:
				report(fmt.Sprintf("message %s came back as copy %d, after at most %d redrives of it", m.id, i+1, made), got)
			case before.acked() != nil:
				report(fmt.Sprintf("message %s was acked, and also redriven", m.id), before.acked(), got)
			case late >= 0:
				report(fmt.Sprintf("message %s was redriven, and then handed out from its old place", m.id), got, before.deliveries[late].op)
			}
		}
	}
}
