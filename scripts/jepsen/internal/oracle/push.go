package oracle

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// firstPushLease is how long a push consumer's lease lasts if nothing renews or ends it.
const firstPushLease = 30 * time.Second

// crashBlamed finds a crash that cost each of several messages an attempt. A lease that
// ran out or a reply that was lost may cost one too, so it passes over those chances.
func crashBlamed(x *index, report report) {
	var lostReplies []*history.Op
	for _, op := range x.ops {
		if _, isPoll := op.Request.(call.Receive); isPoll && op.Outcome == history.Unknown {
			lostReplies = append(lostReplies, op)
		}
	}
	for _, crash := range x.crashes {
		held := crash.Request.(call.Crash).Held
		var got, again *history.Op
		spared := func(lease call.Lease) bool {
			deliveries := x.work(x.message(lease.ID)).deliveries
			i := slices.IndexFunc(deliveries, func(d delivery) bool {
				return d.op.Client == crash.Client && d.Attempt == lease.Attempt && d.Handle == lease.Handle
			})
			if i < 0 || i+1 == len(deliveries) || deliveries[i+1].Attempt <= lease.Attempt {
				return true
			}
			got, again = deliveries[i].op, deliveries[i+1].op
			return again.Completed.Sub(got.Invoked) > firstPushLease-tolerance || slices.ContainsFunc(lostReplies, func(op *history.Op) bool {
				return op.Completed.After(crash.Invoked) && op.Invoked.Before(again.Completed)
			})
		}
		if len(held) > 1 && !slices.ContainsFunc(held, spared) {
			report(fmt.Sprintf("%s crashed holding %d messages, and each of them spent an attempt", crash.Client, len(held)), got, crash, again)
		}
	}
}
