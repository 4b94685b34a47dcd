package checker

import (
	"fmt"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Event is something that a workload exists to make happen.
type Event string

// The events.
const (
	Sent              Event = "messages acknowledged"
	Batches           Event = "batches acknowledged"
	Resends           Event = "messages acknowledged twice"
	Acks              Event = "messages acked"
	Redeliveries      Event = "messages redelivered"
	Extensions        Event = "leases changed"
	LastAttemptAcks   Event = "acks on the last attempt"
	DeadLetters       Event = "dead letters"
	Fired             Event = "timers that waited and fired"
	Cancels           Event = "timers cancelled"
	LateCancels       Event = "cancels that came too late"
	Reschedules       Event = "timers rescheduled"
	OrderedDeliveries Event = "deliveries behind another of their key"
	Followers         Event = "messages handed out behind another in a run"
	Returns           Event = "messages returned from a run"
	TakeOvers         Event = "take-overs"
	EvictedSyncs      Event = "full syncs by an evicted client"
	Commits           Event = "commits"
	Rollbacks         Event = "rollbacks"
	DecisionConflicts Event = "decisions refused"
	CheckBacks        Event = "transactions checked back"
	SharedIDs         Event = "messages acknowledged under an id that another has"
	IDRefusals        Event = "messages refused for their id"
	KeyCancels        Event = "timers cancelled by key"
	KeyReuses         Event = "timers that fired after a cancel of their key"
	Replaced          Event = "timers replaced"
	Replacements      Event = "timers that replaced and fired"
	Ticks             Event = "ticks that fired"
	CatchUps          Event = "ticks that fired after missed ones"
	Crashes           Event = "crashes with several messages held"
	Redrives          Event = "redriven copies acked"
	Overtakes         Event = "messages handed out ahead of an earlier one"
	OutlivedRetention Event = "messages that outwaited the retention"
	Expiries          Event = "finished messages that expired"
	ShardsUsed        Event = "shards that delivered a message"
	AccessDenials     Event = "calls of outsiders refused"
)

// Coverage is how often each event must happen for a run to be meaningful.
type Coverage map[Event]int

func tooLittle(x *index, report Report) { x.Coverage.Check(x.tally(), report) }

// Check reports each event that a tally has too few of.
func (c Coverage) Check(tally map[Event]int, report Report) {
	for _, event := range slices.Sorted(maps.Keys(c)) {
		if tally[event] < c[event] {
			report(fmt.Sprintf("%s: %d, and a run needs %d; run for longer, or with fewer faults", event, tally[event], c[event]))
		}
	}
}

func (x *index) tally() map[Event]int {
	tally := make(map[Event]int)
	count := func(event Event, happened bool) {
		if happened {
			tally[event]++
		}
	}
	for _, m := range x.messages {
		r := x.work(m)
		count(Sent, len(m.receipts) > 0)
		count(Batches, len(m.receipts) > 0 && m.position() == 1)
		count(Resends, len(m.receipts) > 1)
		count(Acks, r.acked() != nil)
		count(Redeliveries, len(r.deliveries) > 1)
		follower := slices.IndexFunc(r.deliveries, func(d delivery) bool { return len(x.aheadInRun(d)) > 0 })
		count(Followers, follower >= 0)
		count(Returns, follower >= 0 && follower+1 < len(r.deliveries) && r.deliveries[follower+1].Attempt == 1)
		count(Extensions, find(r.extends, succeeded) != nil)
		count(LastAttemptAcks, slices.ContainsFunc(r.acks, func(a ack) bool { return a.result == call.Acked && a.Attempt == x.MaxAttempts }))
		count(DeadLetters, x.deadLetter(m) != nil)
		count(Fired, m.waited() && len(m.deliveries) > 0)
		count(Cancels, find(m.cancels, succeeded) != nil)
		count(LateCancels, findRefused(m.cancels, call.NotPending) != nil)
		count(Reschedules, find(m.reschedules, succeeded) != nil)
		count(Commits, m.decided(true) != nil)
		count(Rollbacks, m.decided(false) != nil)
		count(DecisionConflicts, findRefused(m.ends, call.Decided) != nil)
		count(CheckBacks, len(m.checkBacks) > 0)
		count(IDRefusals, findRefused(m.sends, call.IDTaken) != nil)
		count(KeyCancels, len(m.receipts) > 0 && len(m.deliveries) == 0 && x.mayBeCancelledByKey(m))
		count(KeyReuses, len(m.deliveries) > 0 && x.reusesKey(m))
		count(Replaced, len(m.receipts) > 0 && x.replaced[m])
		count(Replacements, m.sent.Replace && len(m.deliveries) > 0)
		count(Redrives, slices.ContainsFunc(x.allWork(m)[1:], func(r *consumption) bool { return r.acked() != nil }))
		count(OutlivedRetention, x.outlivedRetention(m))
		count(Expiries, x.Retention > 0 && r.acked() != nil && len(m.consumption(x.Topic, x.Audit).deliveries) == 0)
	}
	for _, collisions := range x.collisions() {
		for _, m := range collisions[1:] {
			count(SharedIDs, len(m.receipts) > 0)
		}
	}
	for _, crash := range x.crashes {
		count(Crashes, len(crash.Request.(call.Crash).Held) > 1)
	}
	tally[Overtakes], tally[ShardsUsed] = x.overtakes(), x.shardsUsed()
	x.tallyTicks(tally)
	for _, sequence := range x.keySequences() {
		for _, m := range sequence[1:] {
			count(OrderedDeliveries, len(x.work(m.message).deliveries) > 0)
		}
	}
	subscribers := make(map[string]string)
	for _, op := range x.ops {
		count(AccessDenials, op.Outcome == history.Failed && slices.Contains(x.Unauthorized, op.Client))
		request, ok := op.Request.(call.Sync)
		if !ok || op.Outcome != history.OK {
			continue
		}
		taken := slices.ContainsFunc(request.Names, func(name string) bool { return subscribers[name] != "" && subscribers[name] != op.Client })
		count(TakeOvers, taken && request.Action == call.Subscribe)
		count(EvictedSyncs, taken && request.Action == call.FullSync)
		if request.Action == call.Subscribe {
			for _, name := range request.Names {
				subscribers[name] = op.Client
			}
		}
	}
	return tally
}

// undrained finds what was still outstanding, or not known, when the drain ended.
func undrained(x *index, report Report) {
	for _, needed := range [][2]string{{x.Topic, x.Group}, {x.Topic, x.Audit}, {call.DeadLetters(x.Group), x.Audit}} {
		if x.counts[call.Count{Of: call.Backlog, Topic: needed[0], Group: needed[1]}] == nil {
			report(fmt.Sprintf("group %s never read %s to its end", needed[1], needed[0]))
		}
	}
	for _, count := range x.counted {
		what := fmt.Sprintf("%s of %s", count.Of, count.Topic)
		if count.Group != "" {
			what += " for group " + count.Group
		}
		if op := x.counts[count]; !succeeded(op) {
			report("the drain could not count the "+what, op)
		} else if op.Reply != 0 {
			report(fmt.Sprintf("the drain ended with the %s at %v", what, op.Reply), op)
		}
	}
}
