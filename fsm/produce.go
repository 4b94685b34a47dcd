package fsm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/commitlog"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

func (f *FSM) produce(command *statepb.Produce, result *statepb.Result) error {
	topic, err := f.topicOrCreate(command.Topic)
	if err != nil {
		return err
	}
	accepts := topic.Config.GetType()
	for _, message := range command.Messages {
		if !takes(accepts, message) {
			return fault.New(apipb.Code_TYPE_CONFLICT,
				"topic %q takes %s messages, and message %s is %s; use another topic, or `ferry topic update %s --type mixed`",
				topic.Name, typeName(accepts), fault.Quote(message.Id), typeName(message.Type), topic.Name)
		}
	}
	fresh, err := f.checkIDs(topic, command.Messages)
	if err := cmp.Or(f.checkRoomForLiteTopics(topic, command.Messages), f.checkRoomForTransactions(command.Messages), err); err != nil {
		return err
	}
	result.TopicId = topic.Id
	result.Stored = make([]*statepb.Stored, len(command.Messages))
	for i, message := range command.Messages {
		if result.Stored[i], err = f.store(topic.Id, command.Producer, message, fresh); err != nil {
			f.keyed.Fail(err)
			break
		}
	}
	return nil
}

func takes(accepts apipb.TopicType, message *statepb.Produced) bool {
	// Some clients give a normal message the lowest priority.
	lowest := message.Type == apipb.TopicType_TOPIC_TYPE_PRIORITY && message.Priority == 0
	return accepts == apipb.TopicType_TOPIC_TYPE_MIXED || accepts == message.Type || lowest && accepts == apipb.TopicType_TOPIC_TYPE_NORMAL
}

func typeName(kind apipb.TopicType) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "TOPIC_TYPE_"))
}

// store adds one message, unless it is there already.
func (f *FSM) store(topic uint64, producer string, message *statepb.Produced, fresh bool) (*statepb.Stored, error) {
	var first *statepb.Stored
	if !fresh {
		first, _ = f.findSend(topic, message)
	}
	if first != nil || f.keyed.Err() != nil {
		return first, f.keyed.Err()
	}
	record := statepb.Record{
		TopicId: topic, Id: message.Id, DueMs: message.DueMs, Message: message.Message, Fingerprint: message.Fingerprint,
		LiteTopic: message.LiteTopic, Half: message.Type == apipb.TopicType_TOPIC_TYPE_TRANSACTION,
	}
	var (
		position uint64
		length   uint32
		err      error
	)
	switch {
	case record.Half:
		if position, length, err = f.appendRecord(&record); err == nil {
			f.openTransaction(topic, producer, message, position, length)
		}
	// On a paused topic even a timer that is due must wait.
	case message.DueMs != nil && (*message.DueMs > f.root.StampMs || f.timers.Lane(topic).Paused):
		if position, length, err = f.appendRecord(&record); err == nil {
			f.timers.Add(timer.Timer{
				Topic: topic, Due: max(*message.DueMs, 1), Position: position, Length: length,
				Tag: message.TagHash, Tokens: message.KeyTokens,
			})
		}
	default:
		position, err = f.publish(&record, queue.Entry{Tag: message.TagHash, Order: message.OrderHash, Priority: uint8(message.Priority)})
	}
	if err != nil {
		return nil, err
	}
	f.timers.KeysUsed(topic, message.KeyTokens)
	f.rememberSend(position, &record)
	f.metrics.Sent.Inc()
	return receipt(position, &record), nil
}

func receipt(position uint64, record *statepb.Record) *statepb.Stored {
	stored := &statepb.Stored{Position: position, Offset: record.Offset, DueMs: record.DueMs, Half: record.Half}
	if record.LiteTopic != "" {
		stored.Offset = new(record.LiteOffset)
	}
	return stored
}

// isCopy reports whether a record was made from another, and not by a send.
func isCopy(record *statepb.Record) bool { return record.Origin != nil || record.Committed }

// publish stores a record at the end of its topic, and of its lite topic.
func (f *FSM) publish(record *statepb.Record, entry queue.Entry) (position uint64, err error) {
	offset := f.queues.Index(record.TopicId).Next()
	record.Offset, record.LiteOffset = &offset, 0
	if entry.Lite = record.LiteTopic != ""; entry.Lite {
		record.LiteOffset = f.liteTopics.Append(record.TopicId, record.LiteTopic, offset, f.root.Clock)
		f.lites.Arrived(record.TopicId, entry.Order, offset, f.wakeMailbox)
	}
	if entry.Position, entry.Length, err = f.appendRecord(record); err == nil {
		f.makeVisible(record.TopicId, entry)
	}
	if isCopy(record) {
		f.unsavedBytes += int64(entry.Length)
	}
	return entry.Position, err
}

// appendRecord stamps a record and adds it to the commit log.
func (f *FSM) appendRecord(record *statepb.Record) (position uint64, length uint32, err error) {
	record.StoredMs, record.Clock = f.root.StampMs, f.root.Clock
	size := record.SizeVT()
	f.scratch = slices.Grow(f.scratch[:0], size)[:size]
	if _, err := record.MarshalToSizedBufferVT(f.scratch); err != nil {
		return 0, 0, err
	}
	position, err = f.log.Load().Append(f.scratch)
	return position, uint32(commitlog.RecordBytes(size)), err
}

func (f *FSM) makeVisible(topic uint64, entry queue.Entry) {
	entry.Visible, entry.Clock = f.root.StampMs, f.root.Clock
	f.queues.Index(topic).Append(entry)
	f.changed(topic, 0)
}
