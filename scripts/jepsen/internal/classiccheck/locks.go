package classiccheck

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

type lockName struct {
	group string
	call.Queue
}

// lockEvent is a change in what one client believes of one lock.
type lockEvent struct {
	lock    lockName
	granted bool
	at      time.Time
	op      *history.Op
}

// lockEvents are in order of time. A client stops trusting a lock before it asks to unlock, and once it is
// refused.
func (x *index) lockEvents() (events []lockEvent) {
	for _, op := range x.ops {
		switch request := op.Request.(type) {
		case call.Lock:
			for _, queue := range request.Queues {
				if succeeded(op) {
					events = append(events, lockEvent{lockName{request.Group, queue}, slices.Contains(replyOf[[]call.Queue](op), queue), op.Completed, op})
				}
			}
		case call.Unlock:
			for _, queue := range request.Queues {
				events = append(events, lockEvent{lockName{request.Group, queue}, false, op.Invoked, op})
			}
		}
	}
	slices.SortStableFunc(events, func(a, b lockEvent) int { return a.at.Compare(b.at) })
	return events
}

// eachHandover visits each grant of a lock that was last granted to another client. released is whether that
// client had let go.
func (x *index) eachHandover(visit func(last, next lockEvent, released bool)) {
	grants, released := map[lockName]lockEvent{}, map[lockName]bool{}
	type holder struct {
		lockName
		client string
	}
	unlocked := map[holder]time.Time{}
	for _, event := range x.lockEvents() {
		last, known := grants[event.lock]
		by := holder{event.lock, event.op.Client}
		if _, is := event.op.Request.(call.Unlock); is {
			unlocked[by] = event.op.Completed
		}
		switch same := known && last.op.Client == by.client; {
		case event.granted && unlocked[by].After(event.op.Invoked):
			// A renewal raced the client's own unlock, and the client has dropped the queue.
		case event.granted:
			if known && !same {
				visit(last, event, released[event.lock])
			}
			grants[event.lock], released[event.lock] = event, false
		case same:
			released[event.lock] = true
		}
	}
}

// lockShared finds a lock that was granted while another client trusted it. A crash does not end the trust,
// since the broker cannot tell a dead client from one that is cut off and still working.
func lockShared(x *index, report checker.Report) {
	x.eachHandover(func(last, next lockEvent, released bool) {
		if left := last.at.Add(call.LockTrust).Sub(next.at); !released && left > checker.Tolerance {
			report(fmt.Sprintf("%s got the lock of queue %d of %s in group %s, which %s trusted for another %s",
				next.op.Client, next.lock.ID, next.lock.Topic, next.lock.group, last.op.Client, left.Round(time.Millisecond)), last.op, next.op)
		}
	})
}
