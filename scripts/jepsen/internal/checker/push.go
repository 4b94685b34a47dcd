package checker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// crashBlamed finds a message that was charged an attempt for a crash of a consumer that held several. It skips
// a message that may have been redelivered since in a lost reply.
func crashBlamed(x *index, report Report) {
	var lostReplies []*history.Op
	for _, op := range x.ops {
		if _, isPoll := op.Request.(call.Receive); isPoll && op.Outcome == history.Unknown {
			lostReplies = append(lostReplies, op)
		}
	}
	for _, crash := range x.crashes {
		held := crash.Request.(call.Crash).Held
		if len(held) < 2 {
			continue
		}
		for _, lease := range held {
			got, again := x.nextAttempt(crash.Client, lease)
			if again != nil && find(lostReplies, func(op *history.Op) bool {
				return op.Completed.After(got.Invoked) && op.Invoked.Before(again.Completed)
			}) == nil {
				report(fmt.Sprintf("%s crashed holding %d messages, and %s spent an attempt", crash.Client, len(held), lease.ID), got, crash, again)
			}
		}
	}
}

// nextAttempt returns the poll that gave a client a lease, and the first poll to deliver a later attempt. The
// second is nil if another consumer may have had the lease's attempt in between.
func (x *index) nextAttempt(client string, lease call.Lease) (got, again *history.Op) {
	deliveries := x.work(x.message(lease.ID)).deliveries
	i := slices.IndexFunc(deliveries, func(d delivery) bool {
		return d.op.Client == client && d.Attempt == lease.Attempt && d.Handle == lease.Handle
	})
	if i < 0 {
		return nil, nil
	}
	got = deliveries[i].op
	for _, d := range deliveries {
		switch {
		case d.Attempt == lease.Attempt && d.Handle != lease.Handle && d.op.Completed.After(got.Invoked):
			return got, nil
		case d.Attempt > lease.Attempt && (again == nil || d.op.Completed.Before(again.Completed)):
			again = d.op
		}
	}
	return got, again
}

// suspectAlone finds a message that was held in two crashes, and then handed out with others.
func suspectAlone(x *index, report Report) {
	crashes := make(map[string][]*history.Op)
	for _, crash := range x.crashes {
		for _, lease := range crash.Request.(call.Crash).Held {
			crashes[lease.ID] = append(crashes[lease.ID], crash)
		}
	}
	for _, m := range x.messages {
		strikes := crashes[m.id]
		if len(strikes) < 2 {
			continue
		}
		for _, d := range x.work(m).deliveries {
			if others := len(deliveriesOf(d.op)) - 1; others > 0 && d.op.Invoked.After(strikes[1].Completed) {
				report(fmt.Sprintf("message %s was held in two crashes, and then handed out with %d others", m.id, others), strikes[0], strikes[1], d.op)
				break
			}
		}
	}
}
