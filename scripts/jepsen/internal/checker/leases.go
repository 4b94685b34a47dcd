package checker

import (
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// acked returns the ack answered OK that completed first, or nil.
func (r *consumption) acked() (first *history.Op) {
	for _, a := range r.acks {
		if a.result == call.Acked && (first == nil || a.op.Completed.Before(first.Completed)) {
			first = a.op
		}
	}
	return first
}

// possibleAcks returns the acks that may have taken effect. Acks are idempotent, so an indeterminate ack whose
// retry was refused as stale did not.
func (r *consumption) possibleAcks() (acks []ack) {
	for _, a := range r.acks {
		stale := slices.ContainsFunc(r.acks, func(other ack) bool {
			return other.Attempt == a.Attempt && other.Handle == a.Handle && other.result == call.AckStale
		})
		if a.result == call.Acked || !stale {
			acks = append(acks, a)
		}
	}
	return acks
}

// leaseEnd returns the earliest time at which a delivery's lease can have expired, and the change that set it,
// if any.
func (r *consumption) leaseEnd(d delivery) (end time.Time, change *history.Op) {
	changes := slices.DeleteFunc(slices.Clone(r.extends), func(op *history.Op) bool {
		lease := op.Request.(call.Extend).Lease
		return !possible(op) || lease.Attempt != d.Attempt || lease.Handle != d.Handle
	})
	if find(changes, succeeded) == nil {
		end = d.op.Invoked.Add(d.from.Invisible)
	}
	for _, op := range changes {
		if moved := op.Invoked.Add(op.Request.(call.Extend).Invisible); end.IsZero() || moved.Before(end) {
			end, change = moved, op
		}
	}
	for _, op := range r.returns {
		if possible(op) && op.Invoked.Before(end) && slices.Contains(op.Request.(call.Extend).Rest, d.Lease()) {
			end, change = op.Invoked, op
		}
	}
	return end.Add(-Tolerance), change
}

func (x *index) eachConsumption(visit func(*message, *consumption)) {
	for _, m := range x.messages {
		for _, r := range m.consumptions {
			visit(m, r)
		}
	}
}

// ackedReturned finds a redelivery after an ack, by real time or by attempt number.
func ackedReturned(x *index, report Report) {
	x.eachConsumption(func(m *message, r *consumption) {
		acked, last := r.acked(), 0
		if acked == nil {
			return
		}
		for _, a := range r.possibleAcks() {
			last = max(last, a.Attempt)
		}
		for _, d := range r.deliveries {
			if d.Attempt > last || d.op.Invoked.After(acked.Completed) {
				report(fmt.Sprintf("group %s acked message %s, and got it again as attempt %d", r.group, m.id, d.Attempt), acked, d.op)
				return
			}
		}
		// Acks are idempotent: after one has succeeded, any other is answered OK, whichever lease it names.
		for _, a := range r.acks {
			if a.result == call.AckStale && a.op.Invoked.After(acked.Completed) {
				report(fmt.Sprintf("group %s acked message %s, and was later told that it had not", r.group, m.id), acked, a.op)
				return
			}
		}
	})
}

func ackedAndDead(x *index, report Report) {
	for _, m := range x.messages {
		for _, r := range x.allWork(m) {
			if acked, dead := r.acked(), x.deadLetter(m); acked != nil && dead != nil {
				report(fmt.Sprintf("message %s was both acked and dead-lettered", m.id), acked, dead.op)
			}
		}
	}
}

// mayBeFinished reports whether the working group can have acked or dead-lettered a message.
func (x *index) mayBeFinished(m *message) bool {
	return x.deadLetter(m) != nil || slices.ContainsFunc(x.allWork(m), func(r *consumption) bool { return len(r.possibleAcks()) > 0 })
}

// unfinished finds stored messages that the group's filters select, and that were neither acked nor
// dead-lettered. The lost check reports a message that nobody received.
func unfinished(x *index, report Report) {
	for _, m := range x.messages {
		r := x.work(m)
		if len(m.deliveries) == 0 || x.mayBeFinished(m) || !x.wanted(m) {
			continue
		}
		// An indeterminate send or commit may take effect after the group has finished.
		proof := m.acknowledged()
		if m.sent.Half {
			proof = m.decided(true)
		}
		if n := len(r.deliveries); n > 0 {
			proof = r.deliveries[n-1].op
		}
		if proof != nil {
			report(fmt.Sprintf("message %s was neither acked nor dead-lettered; group %s got it %d times", m.id, x.Group, len(r.deliveries)), proof)
		}
	}
}

// attempts finds attempt numbers that repeat, decrease or exceed the limit. Numbers may be skipped, since a
// reply can be lost. A push consumer's attempt may repeat, since the consumer may have died, and so may one that was
// suspended or returned, and a last attempt that a recovery interrupted.
func attempts(x *index, report Report) {
	x.eachConsumption(func(m *message, r *consumption) {
		for i, d := range r.deliveries {
			if d.Attempt < 1 || r.group == x.Group && d.Attempt > x.MaxAttempts {
				report(fmt.Sprintf("group %s got message %s as attempt %d, outside its limit", r.group, m.id, d.Attempt), d.op)
				return
			}
			for _, before := range r.deliveries[:i] {
				repeated := before.Attempt == d.Attempt && !x.mayRepeat(r, before) && !x.mayRepeat(r, d)
				spared := d.Attempt == x.MaxAttempts && x.recoveredBetween(before.op, d.op)
				if repeated && !spared || before.Attempt > d.Attempt && before.op.Completed.Before(d.op.Invoked) {
					report(fmt.Sprintf("group %s got message %s as attempt %d, and then as attempt %d", r.group, m.id, before.Attempt, d.Attempt), before.op, d.op)
					return
				}
			}
		}
	})
}

func (x *index) recoveredBetween(first, second *history.Op) bool {
	return slices.ContainsFunc(x.Recoveries, func(span history.Span) bool {
		return first.Invoked.Before(span.To) && second.Completed.After(span.From)
	})
}

// leaseOverlap finds a message that was redelivered or dead-lettered before its lease expired.
func leaseOverlap(x *index, report Report) {
	x.eachConsumption(func(m *message, r *consumption) {
		dead := x.deadLetter(m)
		for _, held := range r.deliveries {
			end, change := r.leaseEnd(held)
			overlaps := func(how string, next *history.Op) bool {
				if next.Completed.Before(end) {
					early := (end.Sub(next.Completed) + Tolerance).Round(time.Millisecond)
					report(fmt.Sprintf("message %s was %s at least %s before the lease of attempt %d ended", m.id, how, early, held.Attempt), held.op, change, next)
				}
				return next.Completed.Before(end)
			}
			for _, next := range r.deliveries {
				if follows(next, held) && overlaps("handed out again", next.op) {
					return
				}
			}
			if r.group == x.Group && dead != nil && overlaps("dead-lettered", dead.op) {
				return
			}
		}
	})
}

// follows reports whether one delivery definitely came after another of the same consumption.
func follows(next, held delivery) bool {
	return next.Attempt > held.Attempt || next.Attempt == held.Attempt && next.op.Invoked.After(held.op.Completed)
}
