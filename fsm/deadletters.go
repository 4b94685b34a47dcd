package fsm

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// One command dead-letters no more than this. Replicas must agree on these.
const (
	deadLetterMessages = 1000
	deadLetterBytes    = 8 << 20
)

// deadLetter asks each cursor what has run out, message by message, so neither
// the batch that a message came in nor a stale command can take an acked one.
func (f *FSM) deadLetter(command *statepb.DeadLetter, result *statepb.Result) {
	bytes := 0
	for _, source := range command.Sources {
		cursor := f.queues.Cursor(source.GroupId, source.TopicId)
		if cursor == nil {
			continue
		}
		maxAttempts, move := f.groupOf(cursor.Group).Config.GetMaxAttempts(), f.mover(cursor)
		cursor.DeadLetter(f.root.Clock, maxAttempts, deadLetterMessages-int(result.Count), func(offset uint64, entry queue.Entry, attempts uint32) bool {
			if bytes >= deadLetterBytes {
				return false
			}
			bytes += int(entry.Length)
			result.Count++
			return move(offset, entry, attempts)
		})
		f.changed(cursor.Topic, cursor.Group)
	}
}

// reject has no answer but success, since clients repeat any other for ever.
func (f *FSM) reject(claim *statepb.Claim) {
	if cursor, err := f.claimed(claim); err == nil {
		cursor.Reject(claim.Offset, claim.Token, f.root.Clock, f.mover(cursor))
	}
}

func (f *FSM) skip(command *apipb.SkipRequest, result *statepb.Result) error {
	topic, group, err := f.catalog.pair(command.Topic, command.Group)
	if err != nil {
		return err
	}
	offset, id := command.TopicOffset, fault.Quote(command.MessageId)
	if !f.queues.Index(topic.Id).Holds(offset) || f.mustRead(f.entryAt(topic.Id, offset).Position).GetId() != command.MessageId {
		return fault.New(apipb.Code_NOT_FOUND, "topic %q has no message %s at offset %d; look it up again with `ferry message get`", topic.Name, id, offset)
	}
	cursors, entry := f.cursorsIn(group, topic.Id, ""), f.entryAt(topic.Id, offset)
	if group.Config.GetBroadcast() || command.ClientId != "" {
		if cursors, err = f.clientCursors(group, topic, command.ClientId); err != nil {
			return err
		}
	}
	if cursors = slices.DeleteFunc(cursors, func(cursor *queue.Cursor) bool { return !entry.IsFor(cursor.Group) }); len(cursors) == 0 {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "group %q does not read message %s of topic %q, so it is not stuck there", group.Name, id, topic.Name)
	}
	dead, moved := false, 0
	for _, cursor := range cursors {
		switch cursor.Fate(offset, entry, f.root.Clock).State {
		case apipb.GroupState_GROUP_STATE_DEAD_LETTERED:
			dead = true
		case apipb.GroupState_GROUP_STATE_ACKED, apipb.GroupState_GROUP_STATE_FILTERED, apipb.GroupState_GROUP_STATE_SKIPPED, apipb.GroupState_GROUP_STATE_NOT_LITE:
		default:
			// Each client of a broadcast group gets a copy of its own.
			if result.Unfinished = moved == deadLetterMessages || moved*int(entry.Length) >= deadLetterBytes; result.Unfinished {
				return nil
			}
			cursor.Bury(offset, f.root.Clock, f.mover(cursor))
			f.changed(topic.Id, cursor.Group)
			dead, moved = true, moved+1
		}
	}
	if !dead {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "group %q has already finished message %s; see `ferry message get`", group.Name, id)
	}
	return nil
}

// mover copies the record, so that the dead letter outlives its source topic.
func (f *FSM) mover(cursor *queue.Cursor) queue.Mover {
	return func(offset uint64, entry queue.Entry, attempts uint32) bool {
		record := f.mustRead(entry.Position)
		if record == nil {
			return false
		}
		group := f.groupOf(cursor.Group)
		name := limits.DeadLetterPrefix + group.Name
		topic, exists := f.catalog.topics.Get(name)
		// It is in this queue already, or came from there. Another copy would come round again.
		if f.root.FeatureLevel >= 3 && (topic.GetId() == cursor.Topic || slices.Contains(record.DeadIn, group.Id)) {
			return true
		}
		if !exists {
			topic = f.addTopic(name, nil)
		}
		letter := &statepb.Record{
			TopicId: topic.Id, Id: record.Id, DueMs: record.DueMs, Message: record.Message, Fingerprint: record.Fingerprint,
			Origin: &apipb.Origin{Topic: f.catalog.topicsByID[cursor.Topic].Name, Offset: offset, Attempts: attempts, ClientId: f.audience.nameOf(cursor.Group)},
		}
		if f.root.FeatureLevel >= 3 {
			letter.DeadIn = append(record.DeadIn, group.Id)
		}
		if entry.Due != 0 {
			letter.DueMs = new(entry.Due)
		}
		_, err := f.publish(letter, queue.Entry{Tag: entry.Tag, Order: entry.Order, Priority: entry.Priority})
		f.keyed.Fail(err)
		f.metrics.DeadLettered.Inc()
		return err == nil
	}
}

// takeDeadLetters takes each out of the queue in the step that redrives it, so a
// repeat cannot return one twice.
func (f *FSM) takeDeadLetters(command *statepb.TakeDeadLetters, result *statepb.Result) {
	index := f.queues.Index(command.TopicId)
	if index == nil || f.catalog.groupsByID[command.GroupId] == nil {
		return
	}
	for _, offset := range command.Offsets {
		if !index.Holds(offset) {
			continue
		}
		entry := f.entryAt(command.TopicId, offset)
		record := f.mustRead(entry.Position)
		if record == nil {
			return
		}
		letter := &statepb.Letter{Offset: offset, MessageId: strings.Clone(record.Id)}
		result.Letters = append(result.Letters, letter)
		if letter.Stranded = command.Redrive && !f.redrive(command.GroupId, record, entry); !letter.Stranded {
			f.remove(command.TopicId, offset, entry)
		}
	}
}

// redrive reports whether the dead letter had somewhere to go.
func (f *FSM) redrive(group uint64, record *statepb.Record, entry queue.Entry) bool {
	topic, exists := f.catalog.topics.Get(record.Origin.GetTopic()) // A client may have sent it to the queue.
	if !exists {
		return false
	}
	isLetter, liteTopic := isDeadLetters(topic.Name), f.mustDecode(record).LiteTopic
	// A group that has since been bound to the topic would pass the message over.
	if f.catalog.groupsByID[group].Config.GetLiteParent() == topic.Name && (isLetter || liteTopic == "") {
		return false
	}
	reader := group
	if f.catalog.groupsByID[group].Config.GetBroadcast() {
		// The other clients have had it, or came later.
		client := f.audience.get(group, record.Origin.ClientId)
		if client == nil || f.queues.Cursor(client.Id, topic.Id) == nil {
			return false
		}
		reader = client.Id
	}
	if isLetter {
		// A copy there would count as another group's dead letter.
		cursor, offset := f.queues.Cursor(reader, topic.Id), record.Origin.Offset
		if cursor == nil || !f.queues.Index(topic.Id).Holds(offset) || f.mustRead(f.entryAt(topic.Id, offset).Position).GetId() != record.Id {
			return false
		}
		cursor.Revive(offset, f.root.Clock)
		f.changed(topic.Id, reader)
	} else {
		record.TopicId, record.RedrivenTo, record.LiteTopic, record.DeadIn = topic.Id, reader, liteTopic, nil
		_, err := f.publish(record, queue.Entry{Only: reader, Tag: entry.Tag, Order: entry.Order, Priority: entry.Priority})
		f.keyed.Fail(err)
	}
	f.recent.Put(redrivenKey(group, record.Id), nil, f.root.Clock)
	return true
}

func redrivenKey(group uint64, id string) kv.Key { return kv.Key("D").Uint(group).Text(id) }

// remove deletes a message that is no timer from its topic.
func (f *FSM) remove(topic, offset uint64, entry queue.Entry) {
	f.queues.Index(topic).Remove(offset, entry, f.root.Clock)
	f.addGarbage(entry.Position, entry.Length)
	f.changed(topic, 0)
}

// DeadLetterPage is some of a group's dead letters, named for Read.
type DeadLetterPage struct {
	// TopicID is 0 if the group has never had one.
	TopicID, GroupID uint64
	Letters          []*statepb.Leased
	// End is the offset that the queue's next dead letter gets.
	End uint64
}

// DeadLetters returns a page of a group's dead letters. An empty one is the end.
func (f *FSM) DeadLetters(request *apipb.DeadLettersRequest) (DeadLetterPage, error) {
	return look(f, func() (page DeadLetterPage, _ error) {
		group, err := f.catalog.group(request.Group)
		if err != nil {
			return page, err
		}
		page.GroupID = group.Id
		topic, exists := f.catalog.topics.Get(limits.DeadLetterPrefix + request.Group)
		if !exists {
			return page, nil
		}
		index, bytes := f.queues.Index(topic.Id), 0
		page.TopicID, page.End = topic.Id, index.Next()
		for offset := max(request.FromOffset, index.First()); offset < index.Next() && len(page.Letters) < pageSize(request.Limit); offset = index.SkipSwept(offset + 1) {
			if !index.Holds(offset) {
				continue
			}
			entry, err := index.Get(offset)
			if err != nil {
				return page, f.damage(err)
			}
			if bytes += int(entry.Length); bytes > limits.ReplyBytes && len(page.Letters) > 0 {
				break
			}
			page.Letters = append(page.Letters, &statepb.Leased{Offset: offset, Position: entry.Position, VisibleMs: entry.Visible})
		}
		return page, nil
	})
}

// Redriven returns those of some message ids that were lately redriven to a group.
func (f *FSM) Redriven(group uint64, ids []string) ([]string, error) {
	return query(f, func() (redriven []string, _ error) {
		for _, id := range ids {
			if _, found := f.recent.Get(redrivenKey(group, id)); found {
				redriven = append(redriven, id)
			}
		}
		return redriven, nil
	})
}
