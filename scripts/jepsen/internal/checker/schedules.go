package checker

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// isTick reports whether a schedule sent the message.
func (x *index) isTick(m *message) bool {
	return len(m.deliveries) > 0 && slices.ContainsFunc(x.Schedules, func(s call.Schedule) bool { return s.Sum == m.deliveries[0].Sum })
}

// ticksOf returns the earliest delivery of each of a schedule's messages, in the order of their offsets.
// It goes by offset, since two messages may share an id.
func (x *index) ticksOf(schedule call.Schedule) (ticks []delivery) {
	for _, m := range x.messages {
		for _, d := range m.deliveries {
			if d.from.Topic == x.Topic && d.Sum == schedule.Sum {
				ticks = append(ticks, d)
			}
		}
	}
	slices.SortFunc(ticks, func(a, b delivery) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), a.op.Completed.Compare(b.op.Completed))
	})
	return slices.CompactFunc(ticks, func(a, b delivery) bool { return a.Offset == b.Offset })
}

// account is one answer to a describe.
type account struct {
	call.Ticks
	op *history.Op
}

func (x *index) accountsOf(schedule call.Schedule) (accounts []account) {
	for _, op := range x.ops {
		if ticks, answered := op.Reply.(call.Ticks); answered && op.Request == (call.DescribeSchedule{Name: schedule.Name}) {
			accounts = append(accounts, account{ticks, op})
		}
	}
	return accounts
}

// tickOnce finds a message whose due time is no tick of its schedule, or is not after that of the one before.
func tickOnce(x *index, report Report) {
	for _, schedule := range x.Schedules {
		var previous delivery
		for _, tick := range x.ticksOf(schedule) {
			if tick.Due.Before(schedule.First) || tick.Due.Sub(schedule.First)%schedule.Every != 0 {
				report(fmt.Sprintf("schedule %s fired as due at %s, which is none of its ticks", schedule.Name, clock(tick.Due)), tick.op)
			} else if !tick.Due.After(previous.Due) {
				report(fmt.Sprintf("schedule %s fired its tick of %s at offset %d, after that of %s at offset %d",
					schedule.Name, clock(tick.Due), tick.Offset, clock(previous.Due), previous.Offset), previous.op, tick.op)
			}
			previous = tick
		}
	}
}

// tickEarly finds a tick that was stored before its time by the cluster's clock, or seen before it by the runner's.
func tickEarly(x *index, report Report) {
	for _, schedule := range x.Schedules {
		early := func(how string, due, at time.Time, tolerance time.Duration, op *history.Op) {
			if due.Sub(at) > tolerance {
				report(fmt.Sprintf("the tick of schedule %s at %s was %s %s early", schedule.Name, clock(due), how, due.Sub(at).Round(time.Millisecond)), op)
			}
		}
		for _, tick := range x.ticksOf(schedule) {
			early("stored", tick.Due, tick.Stored, 0, tick.op)
			early("delivered", tick.Due, tick.op.Completed, Tolerance, tick.op)
		}
		for _, described := range x.accountsOf(schedule) {
			early("counted as fired", described.Last, described.op.Completed, Tolerance, described.op)
		}
	}
}

// tickCount finds an account in which the fired and the missed ticks are not all the ticks up to the last, or
// the fired ones are not the topic's messages.
func tickCount(x *index, report Report) {
	audited := x.finished(x.Topic, x.Audit)
	for _, schedule := range x.Schedules {
		ticks := x.ticksOf(schedule)
		for _, described := range x.accountsOf(schedule) {
			entered := 0
			for _, tick := range ticks {
				if !tick.Due.After(described.Last) {
					entered++
				}
			}
			if all := schedule.TicksBy(described.Last); described.Fired+described.Missed != all {
				report(fmt.Sprintf("schedule %s counts %d fired and %d missed, of %d ticks up to %s",
					schedule.Name, described.Fired, described.Missed, all, clock(described.Last)), described.op)
			} else if entered > described.Fired || audited && entered < described.Fired {
				report(fmt.Sprintf("schedule %s counts %d fired up to %s, and the topic has %d", schedule.Name, described.Fired, clock(described.Last), entered), described.op)
			}
		}
	}
}

// tallyTicks counts the ticks that fired, and those among them that stood for earlier ones too.
func (x *index) tallyTicks(tally map[Event]int) {
	for _, schedule := range x.Schedules {
		covered := 0
		for _, tick := range x.ticksOf(schedule) {
			if tally[Ticks]++; schedule.TicksBy(tick.Due) > covered+1 {
				tally[CatchUps]++
			}
			covered = schedule.TicksBy(tick.Due)
		}
	}
}
