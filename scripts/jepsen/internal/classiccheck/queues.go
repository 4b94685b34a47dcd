package classiccheck

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// offsetReused finds a queue offset or a topic offset that named two messages, and a copy with two places.
func offsetReused(x *index, report checker.Report) {
	holders := make(map[slot]claim, len(x.copies))
	for _, c := range x.claims {
		if other, taken := holders[c.slot]; taken && other.holder != c.holder {
			report(fmt.Sprintf("%s names both %s and %s", c.slot, other.holder, c.holder), other.op, c.op)
		} else if first := c.holder.place; first.slot != c.slot {
			report(fmt.Sprintf("%s is at both %s and %s", c.holder, first.slot, c.slot), first.op, c.op)
		}
		holders[c.slot] = c
	}
	type topicOffset struct {
		topic  string
		offset int64
	}
	copies := make(map[topicOffset]*stored, len(x.copies))
	for _, s := range x.copies {
		if other := copies[topicOffset{s.topic, s.offset}]; other != nil {
			report(fmt.Sprintf("%s is where message %s was", s, other.id), other.first, s.first)
		}
		copies[topicOffset{s.topic, s.offset}] = s
	}
}

// queueGap checks the final read of the queues, which follows the audit. It must find a message at each offset
// below a queue's end, and each audited copy in some queue.
func queueGap(x *index, report checker.Report) {
	read, listed := make(map[slot]bool, len(x.copies)), make(map[*stored]bool, len(x.copies))
	for _, c := range x.claims {
		if end := x.queueEnds[c.Queue]; end != nil && c.op.ID > end.ID {
			read[c.slot], listed[c.holder] = true, true
		}
	}
	for _, topic := range x.Topics {
		if !x.queuesRead(topic) {
			continue
		}
		for id := range x.QueuesOf(topic) {
			queue := call.Queue{Topic: topic, ID: id}
			for offset := range replyOf[int64](x.queueEnds[queue]) {
				if missing := (slot{queue, offset}); !read[missing] {
					report(fmt.Sprintf("the final read found nothing at %s", missing), x.queueEnds[queue])
				}
			}
		}
		for _, s := range x.copies {
			if s.topic == topic && s.audited != nil && !listed[s] {
				report(fmt.Sprintf("%s is in none of the topic's queues", s), s.audited)
			}
		}
	}
}

// queuesRead reports whether the final read learned the end of each of a topic's queues.
func (x *index) queuesRead(topic string) bool {
	for id := range x.QueuesOf(topic) {
		if end := x.queueEnds[call.Queue{Topic: topic, ID: id}]; end == nil || !succeeded(end) {
			return false
		}
	}
	return true
}

// sequences groups a topic's copies by name, each group in queue order.
func (x *index) sequences(topic string, name func(*stored) string) (sequences [][]*stored) {
	numbers := map[string]int{}
	for _, s := range x.copies {
		if s.topic != topic || s.place == nil || len(s.tries) == 0 {
			continue
		}
		key := name(s)
		if _, known := numbers[key]; !known {
			numbers[key], sequences = len(sequences), append(sequences, nil)
		}
		sequences[numbers[key]] = append(sequences[numbers[key]], s)
	}
	for _, sequence := range sequences {
		slices.SortStableFunc(sequence, func(a, b *stored) int { return cmp.Compare(a.place.offset, b.place.offset) })
	}
	return sequences
}

func byQueue(s *stored) string { return fmt.Sprint("queue ", s.place.ID) }

// sendOrder finds a copy in a queue that no try chose, and one that is stored behind a message which was sent
// after it was acknowledged.
func sendOrder(x *index, report checker.Report) {
	for _, topic := range x.Topics {
		for _, sequence := range x.sequences(topic, byQueue) {
			// newest is the copy with the latest first try so far.
			newest := sequence[0]
			for _, s := range sequence {
				// A timer's key chooses among several shards, whatever its queue.
				byKey := x.Shards[topic] > 1 && !s.sent.Due.IsZero()
				if !byKey && find(s.tries, func(op *history.Op) bool { return mayChoose(op, s.place.Queue) }) == nil {
					report(fmt.Sprintf("%s is in queue %d, which its sender did not choose", s, s.place.ID), s.tries[0], s.place.op)
				}
				// Only a receipt says which try stored a copy.
				if _, receipt := s.first.Request.(call.Try); receipt && s.first.Completed.Before(newest.tries[0].Invoked) {
					report(fmt.Sprintf("%s is stored behind %s, which was sent after it was acknowledged", s, newest.id), s.first, newest.tries[0], newest.place.op)
				}
				if s.tries[0].Invoked.After(newest.tries[0].Invoked) {
					newest = s
				}
			}
		}
	}
}

// mayChoose reports whether a send can have put its message in a queue. A gRPC sender chooses none.
func mayChoose(op *history.Op, queue call.Queue) bool {
	try, classic := op.Request.(call.Try)
	return !classic || try.Queue == queue
}
