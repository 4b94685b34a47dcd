package fsm

import (
	"cmp"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/compact"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// messageWriter is how every handler adds a message to the commit log and a topic, or
// takes one out.
type messageWriter struct {
	state  *state.State
	picker *compact.Picker
}

// publish stores a record at the end of its topic, and of its lite topic.
func (w *messageWriter) publish(stored *statepb.Record, entry queue.Entry) (position uint64, err error) {
	s := w.state
	offset := s.Queues.Index(stored.TopicId).Next()
	stored.Offset, stored.LiteOffset, entry.Queue = &offset, 0, queue.SentTo(stored.Queue)
	if entry.Lite = stored.LiteTopic != ""; entry.Lite {
		stored.LiteOffset = s.LiteTopics.Append(stored.TopicId, stored.LiteTopic, offset, s.Root.Clock)
		s.Subscriptions.Arrived(stored.TopicId, entry.Order, offset, s.Changes.AddMailbox)
	}
	if entry.Position, entry.Length, err = w.appendRecord(stored); err == nil {
		w.makeVisible(stored.TopicId, entry)
	}
	if record.IsCopy(stored) { // The entry's own size does not include a copy.
		s.UnsavedBytes += int64(entry.Length)
	}
	return entry.Position, err
}

// appendRecord stamps a record and adds it to the commit log, and to no topic.
func (w *messageWriter) appendRecord(stored *statepb.Record) (position uint64, length uint32, err error) {
	stored.StoredMs, stored.Clock = w.state.Root.StampMs, w.state.Root.Clock
	size := stored.SizeVT()
	var unencodable error
	position, err = w.state.Log().AppendWith(size, func(to []byte) { _, unencodable = stored.MarshalToSizedBufferVT(to) })
	return position, uint32(commitlog.RecordBytes(size)), cmp.Or(err, unencodable)
}

// makeVisible adds a record that is in the commit log to its topic's index.
func (w *messageWriter) makeVisible(topic uint64, entry queue.Entry) {
	s := w.state
	entry.Visible, entry.Clock = s.Root.StampMs, s.Root.Clock
	s.Queues.Index(topic).Append(entry)
	s.Changes.Add(Change{Topic: topic})
}

// remove deletes a message from its topic. The message must not have been a timer.
func (w *messageWriter) remove(topic, offset uint64, entry queue.Entry) {
	w.state.Queues.Index(topic).Remove(offset, entry, w.state.Root.Clock)
	w.addGarbage(entry.Position, entry.Length)
	w.state.Changes.Add(Change{Topic: topic})
}

// addGarbage tells compaction that a record is dead.
func (w *messageWriter) addGarbage(position uint64, length uint32) {
	w.picker.Garbage(w.state.Log().SegmentStart(position)).DeadBytes += int64(length)
}
