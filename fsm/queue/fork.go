package queue

import (
	"math"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Fork starts a new history, and returns its token floor. The floor is gap above every token
// so far, which is further than the lost history can have got.
func (q *Queues) Fork(gap uint64, clock int64) (tokenFloor uint64, _ error) {
	var cursors []*Cursor
	for group := range q.groups {
		for c := range q.CursorsOf(group) {
			cursors, q.tokenFloor = append(cursors, c), max(q.tokenFloor, c.state.LastToken)
		}
	}
	q.tokenFloor += gap
	for _, c := range cursors {
		c.state.KeptToken, c.state.LastToken = c.state.LastToken, q.tokenFloor
		if err := spareLastAttempts(c, clock); err != nil {
			return 0, err
		}
		c.touch()
	}
	return q.tokenFloor, nil
}

// sparedPushMillis is what a push consumer that outlives a fork gets to finish a last attempt.
const sparedPushMillis = 30_000

// spareLastAttempts grants one more delivery to each message whose last attempt is still
// running. Its ack may be in the lost history, and nothing says that the attempt failed.
func spareLastAttempts(c *Cursor, clock int64) error {
	all, _ := c.leases.expired(lastAttempt, Never, math.MaxInt)
	for _, end := range all {
		if lease := c.leases.listed(end.offset); lease != nil && end.until > clock {
			// A push lease would run for hours, and no longer end when its consumer goes.
			delay := Delay{Clock: clock, Millis: end.until - clock, Suspend: true}
			if lease.Push {
				delay.Millis = min(delay.Millis, sparedPushMillis)
			}
			if err := c.Postpone(end.offset, lease.Token, delay); err != nil {
				return err
			}
			// Its consumer did not give it back.
			lease = c.leaseAt(end.offset)
			c.amend(end.offset, lease, func() { c.histories.mark(lease, apipb.EventKind_EVENT_KIND_UNSPECIFIED, clock) })
		}
	}
	return nil
}

// Lost reports whether a token is from a history that a fork gave up.
func (c *Cursor) Lost(token uint64) bool {
	floor := c.shared.tokenFloor
	return floor > 0 && token > c.state.KeptToken && (token <= floor || token > c.state.LastToken)
}
