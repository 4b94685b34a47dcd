package classiccheck

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// The events that only classic clients have. The others are package checker's.
const (
	Retries       checker.Event = "messages pulled from a retry queue"
	OffsetCommits checker.Event = "commits of an offset acknowledged"
	Notices       checker.Event = "notices of a change of members"
	Leaves        checker.Event = "consumers that left"
	Crashes       checker.Event = "consumers that crashed"
	LockHandovers checker.Event = "locks that changed hands"
	LockRefusals  checker.Event = "locks refused"
	Rereads       checker.Event = "queue offsets that a lite pull read again"
	MixedClassic  checker.Event = "messages that classic consumers handled in the mixed group"
	MixedGRPC     checker.Event = "messages that gRPC consumers handled in the mixed group"
	// Turns counts neighbours in an ordered sequence that consumers of different protocols handled.
	Turns checker.Event = "turns between the protocols in the mixed orderly group"
)

func tooLittle(x *index, report checker.Report) {
	t := tally{}
	x.tallyMessages(t)
	x.tallyCalls(t)
	for _, group := range x.Groups {
		x.tallyGroup(t, group)
	}
	x.eachHandover(func(_, _ lockEvent, _ bool) { t[LockHandovers]++ })
	x.Coverage.Check(t, report)
}

type tally map[checker.Event]int

func (t tally) count(event checker.Event, happened bool) {
	if happened {
		t[event]++
	}
}

func (x *index) tallyMessages(t tally) {
	for _, m := range x.messages {
		acknowledged := len(filter(m.tries, succeeded))
		t.count(checker.Sent, acknowledged > 0)
		t.count(checker.Resends, acknowledged > 1)
		t.count(checker.Fired, !m.sent.Due.IsZero() && len(m.copies) > 0)
		t.count(checker.Commits, m.sent.Half && len(m.copies) > 0)
		t.count(checker.Rollbacks, m.sent.Half && acknowledged > 0 && len(m.copies) == 0)
		t.count(checker.DeadLetters, len(m.deadLetters) > 0)
	}
	read := map[slot]bool{}
	for _, c := range x.claims {
		if pull, is := c.op.Request.(call.Pull); is && pull.Assignment == 0 {
			t.count(Rereads, read[c.slot])
			read[c.slot] = true
		}
	}
}

func (x *index) tallyCalls(t tally) {
	for _, op := range x.ops {
		t.count(checker.AccessDenials, x.isOutsiders(op) && op.Reply == call.Forbidden)
		switch request := op.Request.(type) {
		case call.Try:
			t.count(checker.Batches, succeeded(op) && len(request.Messages) > 1)
		case call.Pull:
			t.count(Retries, request.Topic == call.Retries(request.Group) && len(replyOf[call.Pulled](op).Messages) > 0)
		case call.Commit:
			t.count(OffsetCommits, succeeded(op))
		case call.Lock:
			t.count(LockRefusals, succeeded(op) && len(replyOf[[]call.Queue](op)) < len(request.Queues))
		case call.CheckBack:
			t[checker.CheckBacks]++
		case call.MembersChanged:
			t[Notices]++
		case call.Departure:
			t.count(Crashes, request.Crashed)
			t.count(Leaves, !request.Crashed)
		}
	}
}

func byGRPC(handle *history.Op) bool { return handle.Request.(call.Handle).GRPC }

func (x *index) tallyGroup(t tally, group Group) {
	for _, s := range x.copies {
		if handle := s.in(group.Name).handled(); handle != nil && group.Mixed && !group.Orderly {
			t.count(MixedClassic, !byGRPC(handle))
			t.count(MixedGRPC, byGRPC(handle))
		}
	}
	for _, sequence := range x.orderedSequences(group) {
		for i, s := range sequence[1:] {
			if before, handle := sequence[i].in(group.Name).handled(), s.in(group.Name).handled(); before != nil && handle != nil {
				t[checker.OrderedDeliveries]++
				t.count(Turns, byGRPC(before) != byGRPC(handle))
			}
		}
	}
}

// undrained finds what was still outstanding, or not known, when the drain ended.
func undrained(x *index, report checker.Report) {
	var counts []call.Count
	for _, topic := range x.Topics {
		counts = append(counts, backlog(topic, x.Audit), call.Count{Of: call.PendingTimers, Topic: topic}, call.Count{Of: call.OpenTransactions, Topic: topic})
		if !x.queuesRead(topic) {
			report(fmt.Sprintf("the queues of %s were not read to their ends", topic))
		}
	}
	for _, group := range x.Groups {
		counts = append(counts, backlog(group.Topic, group.Name), backlog(call.DeadLetters(group.Name), x.Audit))
	}
	for _, count := range slices.DeleteFunc(counts, x.zero) {
		what := fmt.Sprintf("%s of %s", count.Of, count.Topic)
		if count.Group != "" {
			what += " for group " + count.Group
		}
		if op := x.counts[count]; op == nil || !succeeded(op) {
			report("the drain could not count the "+what, op)
		} else {
			report(fmt.Sprintf("the drain ended with the %s at %v", what, op.Reply), op)
		}
	}
}
