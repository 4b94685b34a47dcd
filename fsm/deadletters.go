package fsm

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// One command dead-letters no more than this. Replicas must agree on these.
const (
	DeadLetterMessages = 1000
	deadLetterBytes    = 8 << 20
)

// deadLetterHandler moves messages into a group's dead-letter queue, and out of it.
type deadLetterHandler struct {
	state    *state.State
	metrics  *metrics.Set
	messages *messageWriter
	catalog  *catalogHandler
}

// deadLetter asks each cursor which last attempts have run out, message by message. So
// neither the batch that a message came in nor a stale command can dead-letter an acked one.
func (h *deadLetterHandler) deadLetter(command *statepb.DeadLetter, result *statepb.Result) error {
	s, bytes, limit := h.state, 0, lowered(DeadLetterMessages, command.Limit)
	for _, source := range command.Sources {
		cursor := s.Queues.Cursor(source.GroupId, source.TopicId)
		if cursor == nil {
			continue
		}
		maxAttempts, move := s.GroupOf(cursor.Group).Config.GetMaxAttempts(), h.mover(cursor)
		err := cursor.DeadLetterExhausted(s.Root.Clock, maxAttempts, int(limit-result.Count), func(letter queue.Letter) (bool, error) {
			if bytes >= deadLetterBytes {
				return false, nil
			}
			bytes += int(letter.Entry.Length)
			result.Count++
			return move(letter)
		})
		if err != nil {
			return err
		}
		s.Changes.AddCursor(cursor)
	}
	return nil
}

// reject dead-letters a delivery at its consumer's request. It refuses nothing, because
// clients retry a refusal for ever.
func (h *deadLetterHandler) reject(claim *statepb.Claim) error {
	if cursor, _ := claimedCursor(h.state, claim); cursor != nil {
		return cursor.Reject(claim.Offset, claim.Token, h.state.Root.Clock, h.mover(cursor))
	}
	return nil
}

// skip dead-letters a message at an operator's request.
func (h *deadLetterHandler) skip(command *apipb.SkipRequest, result *statepb.Result) error {
	s, offset := h.state, command.TopicOffset
	topic, group, err := s.Catalog.Pair(command.Topic, command.Group)
	if err != nil {
		return err
	}
	entry, found, err := h.messageAt(topic.Id, offset, command.MessageId)
	if !found {
		return cmp.Or(err, refusal.MessageNotAtOffset(topic.Name, command.MessageId, offset))
	}
	cursors, err := s.TargetCursors(group, topic, command.ClientId)
	if err != nil {
		return err
	}
	if cursors = slices.DeleteFunc(cursors, func(cursor *queue.Cursor) bool { return !entry.IsFor(cursor.Group) }); len(cursors) == 0 {
		return refusal.MessageNotForGroup(group.Name, command.MessageId, topic.Name)
	}
	dead, moved := false, 0
	for _, cursor := range cursors {
		switch cursor.Status(offset, entry, s.Root.Clock).State {
		case apipb.GroupState_GROUP_STATE_DEAD_LETTERED:
			dead = true
		case apipb.GroupState_GROUP_STATE_ACKED, apipb.GroupState_GROUP_STATE_FILTERED, apipb.GroupState_GROUP_STATE_SKIPPED, apipb.GroupState_GROUP_STATE_NOT_LITE:
		default:
			// Each client of a broadcast group gets a copy of its own, so the work needs a bound.
			if result.Unfinished = moved == DeadLetterMessages || moved*int(entry.Length) >= deadLetterBytes; result.Unfinished {
				return nil
			}
			if err := cursor.Skip(offset, s.Root.Clock, h.mover(cursor)); err != nil {
				return err
			}
			s.Changes.AddCursor(cursor)
			dead, moved = true, moved+1
		}
	}
	if !dead {
		return refusal.MessageFinished(group.Name, command.MessageId)
	}
	return nil
}

// messageAt reports whether a topic holds the message with an id at an offset.
func (h *deadLetterHandler) messageAt(topic, offset uint64, id string) (_ queue.Entry, found bool, _ error) {
	if !h.state.Queues.Index(topic).Holds(offset) {
		return queue.Entry{}, false, nil
	}
	entry, stored, err := h.state.ReadAt(topic, offset)
	return entry, err == nil && stored.Id == id, err
}

// mover copies the record, so that the dead letter outlives its source topic.
func (h *deadLetterHandler) mover(cursor *queue.Cursor) queue.Mover {
	return func(dying queue.Letter) (bool, error) {
		s, entry := h.state, dying.Entry
		source, err := record.ReadLive(s.Log(), entry.Position)
		if err != nil {
			return false, err
		}
		group := s.GroupOf(cursor.Group)
		topic := s.Catalog.DeadLetterTopic(group.Name)
		// A message that is in this queue already, or came from it, would loop if copied again.
		if s.Root.FeatureLevel >= 3 && (topic.GetId() == cursor.Topic || slices.Contains(source.DeadIn, group.Id)) {
			return true, nil
		}
		if topic == nil {
			topic = h.catalog.addTopic(limits.DeadLetterPrefix+group.Name, nil)
		}
		letter := &statepb.Record{
			TopicId: topic.Id, Id: source.Id, DueMs: source.DueMs, Message: source.Message, Fingerprint: source.Fingerprint, Queue: source.Queue,
			Origin: &apipb.Origin{Topic: s.Catalog.TopicsByID[cursor.Topic].Name, Offset: dying.Offset, Attempts: dying.Attempts, ClientId: s.Clients.NameOf(cursor.Group)},
		}
		if s.Root.FeatureLevel >= 3 {
			letter.DeadIn, letter.Past = append(source.DeadIn, group.Id), pastOf(source, entry, dying.Row.History)
		}
		if entry.Due != 0 {
			letter.DueMs = new(entry.Due)
		}
		position, err := h.messages.publish(letter, queue.Entry{Tag: entry.Tag, Order: entry.Order, Priority: entry.Priority})
		if dying.Row != nil {
			dying.Row.LetterTopic, dying.Row.LetterPosition = topic.Id, position
		}
		h.metrics.DeadLettered.Inc()
		return err == nil, err
	}
}

// take purges or redrives dead letters. Each leaves the queue in the step that redrives it,
// so a retry cannot redrive it twice.
func (h *deadLetterHandler) take(command *statepb.TakeDeadLetters, result *statepb.Result) error {
	s := h.state
	index, group := s.Queues.Index(command.TopicId), s.Catalog.GroupsByID[command.GroupId]
	if index == nil || group == nil {
		return nil
	}
	result.Next = command.SweepEnd
	for _, offset := range command.Offsets {
		if !index.Holds(offset) {
			continue
		}
		entry, stored, err := s.ReadAt(command.TopicId, offset)
		if err != nil {
			return err
		}
		letter := &statepb.Letter{Offset: offset, MessageId: strings.Clone(stored.Id)}
		result.Letters = append(result.Letters, letter)
		if command.Redrive {
			redriven, err := h.redrive(group, stored, entry)
			if err != nil {
				return err
			}
			letter.Stranded = !redriven
		} else if err := deleteLetter(s, entry.Position, stored, apipb.Removal_REMOVAL_PURGED); err != nil {
			return err
		}
		if !letter.Stranded {
			h.messages.remove(command.TopicId, offset, entry)
		}
	}
	return nil
}

// redrive returns a dead letter to the group, and reports whether it had somewhere to go.
func (h *deadLetterHandler) redrive(group *statepb.Group, letter *statepb.Record, entry queue.Entry) (bool, error) {
	const redriven = apipb.EventKind_EVENT_KIND_REDRIVEN
	s := h.state
	topic, exists := s.Catalog.Topics.Get(letter.Origin.GetTopic()) // A message that was sent to the queue has no origin.
	if !exists {
		return false, nil
	}
	message, err := record.Message(letter)
	if err != nil {
		return false, err
	}
	fromQueue := state.IsDeadLetterTopic(topic.Name)
	// A group that has since become a lite group of the topic would pass the message over.
	if group.Config.GetLiteParent() == topic.Name && (fromQueue || message.LiteTopic == "") {
		return false, nil
	}
	reader := group.Id
	if group.Config.GetBroadcast() {
		// The other clients have had the message, or joined after it.
		client := s.Clients.Get(group.Id, letter.Origin.ClientId)
		if client == nil || s.Queues.Cursor(client.Id, topic.Id) == nil {
			return false, nil
		}
		reader = client.Id
	}
	if fromQueue {
		// A copy in another group's queue would count as a dead letter of that group.
		cursor := s.Queues.Cursor(reader, topic.Id)
		if cursor == nil {
			return false, nil
		}
		if _, found, err := h.messageAt(topic.Id, letter.Origin.Offset, letter.Id); !found {
			return false, err
		}
		cursor.Story(letter.Origin.Offset).EndLetter(entry.Position, letter.Past == nil, redriven)
		cursor.Revive(letter.Origin.Offset, s.Root.Clock)
		s.Changes.AddCursor(cursor)
	} else {
		if err := endLetter(s, entry.Position, letter, redriven); err != nil {
			return false, err
		}
		if s.Root.FeatureLevel >= 3 {
			letter.Past = cmp.Or(letter.Past, &statepb.Past{})
			letter.Past.History = queue.Extend(letter.Past.History, &apipb.Event{Kind: redriven, AtMs: s.Root.StampMs})
		}
		letter.TopicId, letter.RedrivenTo, letter.LiteTopic, letter.DeadIn = topic.Id, reader, message.LiteTopic, nil
		if _, err := h.messages.publish(letter, queue.Entry{Only: reader, Tag: entry.Tag, Order: entry.Order, Priority: entry.Priority}); err != nil {
			return false, err
		}
	}
	s.Recent.Put(state.RedrivenKey(group.Id, letter.Id), nil, s.Root.Clock)
	return true, nil
}
