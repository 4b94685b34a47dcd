package fsm

import (
	"github.com/ferrymq/ferry/fsm/imports"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// importBatch applies the items of one import command. It refuses nothing.
type importBatch struct {
	state    *state.State
	messages *messageWriter
	send     *sendHandler

	topic   *statepb.Topic
	cursors map[string]*queue.Cursor
	rows    imports.Topic
	ledger  *statepb.ImportLedger
	stream  *statepb.ImportStream
	runs    *imports.RunWriter
	stored  *apipb.ImportCounts
}

func (b *importBatch) apply(command *statepb.Import) (err error) {
	request := command.Request
	for i, item := range request.Items {
		switch item.Action {
		case apipb.ImportAction_IMPORT_ACTION_QUEUE:
			err = b.enqueue(item, command.Messages[i])
		case apipb.ImportAction_IMPORT_ACTION_SCHEDULE:
			err = b.schedule(item, command.Messages[i])
		case apipb.ImportAction_IMPORT_ACTION_RECALL:
			err = b.withdraw(b.rows.Recall(item.Key.GetName())...)
		case apipb.ImportAction_IMPORT_ACTION_ACK:
			if acked, found := b.rows.Find(item.Key, func(other *statepb.ImportScheduled) bool { return other.Receipt == item.Receipt }); found {
				err = b.withdraw(acked)
			}
		}
		if err != nil {
			return err
		}
	}
	b.runs.Flush()
	b.rows.SetLedger(b.ledger)
	if request.Next > b.stream.Next {
		b.stream.Next, b.stream.LastChecksum = request.Next, request.LastChecksum
	}
	return nil
}

// enqueue stores a message that consumers can read on the source, unless an earlier command
// stored it as a timer or a retry.
func (b *importBatch) enqueue(item *apipb.ImportItem, message *statepb.Produced) (err error) {
	var place *statepb.ImportPlace
	if item.Key != nil {
		if earlier, found := b.rows.Find(item.Key, func(*statepb.ImportScheduled) bool { return true }); found {
			b.unschedule(earlier)
			place = settleImported(b.rows, earlier.Place)
		}
	}
	switch {
	case place != nil:
	case message.Id != "":
		place, err = b.store(item, message)
	case item.Refused && item.Group != "":
		b.ledger.Refused.Retries++
	}
	if place != nil {
		b.runs.Add(item.Offset, place)
		b.stream.Held++
	}
	return err
}

// schedule stores a timer or a retry, and remembers it until the source queues it.
func (b *importBatch) schedule(item *apipb.ImportItem, message *statepb.Produced) (err error) {
	if b.rows.Recalled(item.Key.GetName()) {
		return nil
	}
	if item.Rolls > 0 {
		if earlier, found := b.rows.Find(item.Key, func(other *statepb.ImportScheduled) bool { return other.Rolls < item.Rolls }); found {
			earlier.Rolls = item.Rolls
			b.rows.Update(earlier)
			return nil
		}
	}
	scheduled := &statepb.ImportScheduled{Retry: item.Group != "", Rolls: item.Rolls, Receipt: item.Receipt}
	if message.Id != "" {
		scheduled.Place, err = b.store(item, message)
	}
	b.rows.Schedule(item.Key, item.Offset, scheduled)
	*b.counterOf(scheduled)++
	return err
}

func (b *importBatch) unschedule(item imports.Scheduled) {
	b.rows.Unschedule(item)
	*b.counterOf(item.ImportScheduled)--
}

func (b *importBatch) counterOf(item *statepb.ImportScheduled) *uint64 {
	counts := b.ledger.Scheduled
	if item.Place == nil {
		counts = b.ledger.Refused
	}
	if item.Retry {
		return &counts.Retries
	}
	return &counts.Timers
}

// withdraw cancels timers and retries. One that is in the topic already is finished for every group.
func (b *importBatch) withdraw(items ...imports.Scheduled) error {
	s := b.state
	for _, item := range items {
		b.unschedule(item)
		switch place := settleImported(b.rows, item.Place); at := place.GetPlace().(type) {
		case *statepb.ImportPlace_Timer:
			b.rows.DeleteTimer(at.Timer)
			if cancelled, err := s.Timers.Cancel(b.topic.Id, at.Timer, s.CancelMemory(s.Root.Clock)); err == nil {
				b.messages.addGarbage(cancelled.Position, cancelled.Length)
			}
		case *statepb.ImportPlace_Offset:
			for cursor := range s.Queues.Index(b.topic.Id).Cursors() {
				if err := finishImported(s, cursor, place); err != nil {
					return err
				}
			}
			s.Changes.Add(Change{Topic: b.topic.Id})
		}
	}
	return nil
}

func (b *importBatch) store(item *apipb.ImportItem, message *statepb.Produced) (*statepb.ImportPlace, error) {
	if b.stream.Queue != nil {
		message.Queue = b.stream.Queue
	}
	switch {
	case item.Group != "":
		b.stored.Retries++
		return b.storeRetry(item, message)
	case state.IsDeadLetterTopic(b.topic.Name):
		b.stored.DeadLetters++
		return b.storeDeadLetter(item, message)
	case item.Action == apipb.ImportAction_IMPORT_ACTION_SCHEDULE:
		b.stored.Timers++
	default:
		b.stored.Messages++
	}
	// The source may hold several messages with one id, so none counts as a retried send.
	stored, err := b.send.store(b.topic, "", message, true)
	if err != nil {
		return nil, err
	}
	if stored.Offset != nil {
		return imports.AtOffset(b.state.Queues.Index(b.topic.Id).Next() - 1), nil
	}
	b.rows.SetTimer(stored.Position, &statepb.ImportTimer{})
	b.ledger.TimersEnd = stored.Position + 1
	return imports.AtTimer(stored.Position), nil
}

func (b *importBatch) recordOf(message *statepb.Produced) *statepb.Record {
	return &statepb.Record{TopicId: b.topic.Id, Id: message.Id, Message: message.Message, Fingerprint: message.Fingerprint}
}

// storeRetry adds a message for one group, as a redrive does, and starts it in its back-off.
func (b *importBatch) storeRetry(item *apipb.ImportItem, message *statepb.Produced) (*statepb.ImportPlace, error) {
	s, owner := b.state, b.cursors[item.Group]
	index, retry := s.Queues.Index(b.topic.Id), b.recordOf(message)
	retry.RedrivenTo = owner.Group
	position, err := b.messages.publish(retry, queue.Entry{Only: owner.Group, Tag: message.TagHash})
	if err != nil {
		return nil, err
	}
	s.Dedup.Add(position, retry) // It has no origin, so a restart would add it too.
	offset := *retry.Offset
	entry, err := index.Get(offset)
	if err != nil {
		return nil, err
	}
	// The source would deliver it once more, whatever the group's limit is here.
	attempts := min(item.Attempts, s.GroupOf(owner.Group).Config.GetMaxAttempts()-1)
	owner.Defer(offset, entry, attempts, s.ClockAt(message.GetDueMs()))
	for cursor := range index.Cursors() {
		if cursor != owner {
			cursor.Drop(offset, entry, s.Root.Clock)
		}
	}
	return imports.AtOffset(offset), nil
}

func (b *importBatch) storeDeadLetter(item *apipb.ImportItem, message *statepb.Produced) (*statepb.ImportPlace, error) {
	letter := b.recordOf(message)
	letter.Origin = &apipb.Origin{Topic: item.OriginTopic, Attempts: item.Attempts}
	if owner, exists := b.state.Catalog.Groups.Get(b.topic.Name[len(limits.DeadLetterPrefix):]); exists {
		letter.DeadIn = []uint64{owner.Id}
	}
	_, err := b.messages.publish(letter, queue.Entry{Tag: message.TagHash, Order: message.OrderHash, Priority: uint8(message.Priority)})
	return imports.AtOffset(*letter.Offset), err
}
