package queue

import (
	"iter"
	"maps"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Each client of a broadcast group has an id and cursors of its own, so the rest of this
// package treats it as a group. The broadcast group itself has no cursor, only a tie to each
// topic. A tie holds back no message. It records that the topic has a reader, so that
// retention does not wait for a first group while no client is connected.

func tieKey(group, topic uint64) kv.Key { return kv.TableBroadcastTies.Key().Uint(group, topic) }

func (q *Queues) addTie(group, topic uint64) {
	x := q.indexes[topic]
	if x.ties == nil {
		x.ties = make(map[uint64]struct{})
	}
	if q.ties[group] == nil {
		q.ties[group] = make(map[uint64]struct{})
	}
	x.ties[group], q.ties[group][topic] = struct{}{}, struct{}{}
	q.cursors++
}

// Tied reports whether a group has a cursor in a topic, or a tie to it.
func (q *Queues) Tied(group, topic uint64) bool {
	return q.HasTie(group, topic) || q.Cursor(group, topic) != nil
}

// HasTie reports whether a group has a tie to a topic. An ordinary group has one, beside any
// cursor, where classic consumers broadcast.
func (q *Queues) HasTie(group, topic uint64) bool {
	_, tied := q.ties[group][topic]
	return tied
}

// Tie notes that a broadcast group reads a topic.
func (q *Queues) Tie(group, topic uint64) {
	if _, tied := q.ties[group][topic]; !tied {
		q.activity.Subscription(group, topic)
		q.addTie(group, topic)
		q.kv.Set(tieKey(group, topic), nil)
	}
}

// Untie undoes Tie, which must have been done.
func (q *Queues) Untie(group, topic uint64) {
	q.activity.Subscription(group, topic)
	q.kv.Delete(tieKey(group, topic))
	if delete(q.ties[group], topic); len(q.ties[group]) == 0 {
		delete(q.ties, group)
	}
	delete(q.indexes[topic].ties, group)
	q.cursors--
	q.indexes[topic].readerLeft()
}

// TiesOf yields the topics that a broadcast group is tied to, in no fixed order.
func (q *Queues) TiesOf(group uint64) iter.Seq[uint64] { return maps.Keys(q.ties[group]) }

// Ties yields the broadcast groups that are tied to the topic, in no fixed order.
func (x *Index) Ties() iter.Seq[uint64] { return maps.Keys(x.ties) }

// SearchSince returns the first offset that became visible after a moment, or Next. A timer
// that fired in the moment's own millisecond may count as later.
func (x *Index) SearchSince(moment *statepb.Moment) (uint64, error) {
	// A moment's clock may be one ahead of the next entry's, if cluster time then stepped back.
	start, err := x.SearchClock(moment.GetClock() - 2)
	for offset := x.SkipSwept(start); err == nil && offset < x.Next(); offset = x.SkipSwept(offset + 1) {
		var entry Entry
		if entry, err = x.Get(offset); entry.Clock > moment.GetClock() || entry.Position >= moment.GetPosition() {
			break
		}
		if entry.Due == 0 || entry.Clock < moment.GetClock() { // A timer's record is older than its firing.
			start = offset + 1
		}
	}
	return start, err
}
