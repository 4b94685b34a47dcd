package checker

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// aheadInRun returns the messages of a delivery's message group that came before it in its reply. There are
// none unless the working group takes runs.
func (x *index) aheadInRun(d delivery) (ahead []string) {
	if x.RunLength == 0 || d.from.Group != x.Group || d.Group == "" {
		return nil
	}
	for _, other := range deliveriesOf(d.op) {
		if other.ID == d.ID {
			break
		} else if other.Group == d.Group {
			ahead = append(ahead, other.ID)
		}
	}
	return ahead
}

// continuesRun reports whether each earlier message of a delivery's key is ahead of it in its run, or can have
// been finished.
func (x *index) continuesRun(d delivery, earlier []located) bool {
	ahead := x.aheadInRun(d)
	return len(ahead) > 0 && !slices.ContainsFunc(earlier, func(m located) bool {
		end, _ := x.earliestFinish(m.message)
		return !slices.Contains(ahead, m.id) && d.op.Completed.Before(end)
	})
}

// mayRepeat reports whether a delivery can have ended without using its attempt.
func (x *index) mayRepeat(r *consumption, d delivery) bool {
	return d.from.Push || len(x.aheadInRun(d)) > 0 || slices.ContainsFunc(r.extends, func(op *history.Op) bool {
		change := op.Request.(call.Extend)
		return possible(op) && change.Suspend && change.Lease.Handle == d.Handle
	})
}

// runBlamed finds a message that has used an attempt while an earlier one of its key was unfinished.
func runBlamed(x *index, report Report) {
	for _, m := range x.messages {
		for _, d := range x.work(m).deliveries {
			if ahead := x.aheadInRun(d); len(ahead) > 0 && d.Attempt > 1 {
				report(fmt.Sprintf("message %s came behind %s as attempt %d, though it had never been first", m.id, ahead[0], d.Attempt), d.op)
			}
		}
	}
}

// runLength finds a reply with more of one key than the group allows.
func runLength(x *index, report Report) {
	for _, m := range x.messages {
		for _, d := range x.work(m).deliveries {
			if x.RunLength > 0 && len(x.aheadInRun(d)) == x.RunLength {
				report(fmt.Sprintf("a reply has more than %d messages of %s", x.RunLength, m.key()), d.op)
			}
		}
	}
}
