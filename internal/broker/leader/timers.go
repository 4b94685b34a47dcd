package leader

import (
	"context"
	"encoding/binary"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// KeyPrefix starts a recall handle that names timers by a message key.
const KeyPrefix = "key:"

// CancelTimers cancels timers by handle or by key. Each handle has its own result.
func (l *Leader) CancelTimers(ctx context.Context, request *apipb.CancelRequest) (*apipb.CancelResponse, error) {
	signer := l.signer(request.Topic, "")
	results, command := make([]*apipb.Cancelled, len(request.Handles)), &statepb.Cancel{Topic: request.Topic}
	var proposed []*apipb.Cancelled
	for i, text := range request.Handles {
		name, messageID, err := parseRecallHandle(signer, text)
		if results[i] = (&apipb.Cancelled{MessageId: messageID}); err != nil {
			results[i].Fault = fault.Encode(err)
		} else {
			command.Names, proposed = append(command.Names, name), append(proposed, results[i])
		}
	}
	byKey := slices.ContainsFunc(command.Names, func(name *statepb.TimerName) bool { return name.KeyToken != "" })
	if byKey {
		if err := checkRouted(ctx, l.term, request.Topic); err != nil {
			return nil, err
		}
	}
	// A key with very many timers takes several commands.
	for step := uint64(0); len(proposed) > 0; step++ {
		result, err := l.shard.Propose(ctx, &statepb.Command{RequestId: stepID(ctx, step), Kind: &statepb.Command_Cancel{Cancel: command}})
		if fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND && !byKey && l.IsSplit() { // Its name may be in use on other shards.
			for _, answer := range proposed {
				answer.Fault = refusal.NotPending.Fault(statepb.NotPending_NOT_PENDING_TOPIC_DELETED)
			}
			break
		}
		if step > 0 && err != nil && fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND {
			err = fault.New(apipb.Code_OUTCOME_UNKNOWN, "only some of the timers may be cancelled (%v); it is safe to repeat", err)
		}
		if err != nil {
			return nil, err
		}
		names, answers := command.Names, proposed
		command.Names, proposed = nil, nil
		for i, applied := range result.Cancelled {
			if noteCancelled(l.term, answers[i], applied); applied.Unfinished {
				names[i].Taken = applied.Count
				command.Names, proposed = append(command.Names, names[i]), append(proposed, answers[i])
			}
		}
	}
	return &apipb.CancelResponse{Results: results}, nil
}

// checkRouted refuses a call that went to the shards of an earlier topic of its name. It would miss the
// timers on the others.
func checkRouted(ctx context.Context, t *term, topic string) error {
	if revision := RevisionOf(ctx); revision != 0 {
		return t.fsm.Query().CheckCreatedBy(topic, revision)
	}
	return nil
}

// stepID gives each command of a call its own request id, which keeps a retry from changing a
// timer that was sent in between.
func stepID(ctx context.Context, step uint64) []byte {
	return binary.AppendUvarint(slices.Clip(requestID(ctx)), step)
}

// finishReplaces cancels the timers that were too many for a send's own command, and returns how
// many by the index of their message. It needs no request id, since it names only older timers.
func (l *Leader) finishReplaces(ctx context.Context, produce *statepb.Produce, stored []*statepb.Stored) (rest map[int]*statepb.Cancelled, _ error) {
	var unfinished []int
	for i, message := range stored {
		if message.Unfinished {
			unfinished = append(unfinished, i)
		}
	}
	if len(unfinished) > 0 {
		rest = make(map[int]*statepb.Cancelled)
	}
	for len(unfinished) > 0 {
		command := &statepb.Cancel{Topic: produce.Topic}
		for _, i := range unfinished {
			command.Names = append(command.Names, &statepb.TimerName{
				KeyToken: produce.Messages[i].ReplaceToken, Before: stored[i].Position, Taken: rest[i].GetCount(),
			})
		}
		result, err := l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Cancel{Cancel: command}})
		if fault.CodeOf(err) == apipb.Code_TOPIC_NOT_FOUND { // Its timers went with it.
			break
		} else if err != nil {
			return nil, fault.New(apipb.Code_OUTCOME_UNKNOWN, "the message is stored, and some of the timers that it replaces may be left (%v); it is safe to repeat", err)
		}
		for at, applied := range result.Cancelled {
			rest[unfinished[at]] = applied
		}
		unfinished = slices.DeleteFunc(unfinished, func(i int) bool { return !rest[i].Unfinished })
	}
	return rest, nil
}

func noteCancelled(t *term, answer *apipb.Cancelled, applied *statepb.Cancelled) {
	if answer.MessageId == "" && answer.Count == 0 && applied.Count > 0 && !applied.Repeat {
		// The cancel has succeeded even if its message can no longer be read.
		cancelled, _ := t.fsm.Query().ReadTimer(applied.Position, 0)
		answer.MessageId = cancelled.GetMessageId()
	}
	answer.Fault, answer.Count, answer.Repeat = applied.Fault, applied.Count, applied.Repeat
}

func parseRecallHandle(signer handle.Signer, text string) (name *statepb.TimerName, messageID string, err error) {
	if key, isKey := strings.CutPrefix(text, KeyPrefix); isKey {
		return &statepb.TimerName{KeyToken: filter.KeyToken(key)}, "", limits.CheckKey(key)
	}
	return signer.TimerName(text)
}

// RescheduleTimer gives a pending timer, or all with a key, a new due time.
func (l *Leader) RescheduleTimer(ctx context.Context, request *apipb.RescheduleRequest) (*apipb.Timer, error) {
	name, messageID, err := parseRecallHandle(l.signer(request.Topic, ""), request.Handle)
	if err != nil {
		return nil, err
	}
	due, err := dueTime(l.term, &apipb.Message{DueMs: request.DueMs, DelayMs: request.DelayMs})
	if err != nil {
		return nil, err
	}
	if name.KeyToken != "" {
		return l.rescheduleKey(ctx, &statepb.Reschedule{Topic: request.Topic, Name: name, DueMs: *due})
	}
	result, err := l.shard.Propose(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_Reschedule{
		Reschedule: &statepb.Reschedule{Name: name, DueMs: *due},
	}})
	if err != nil {
		return nil, err
	}
	// The timer has moved even if its message can no longer be read.
	moved, _ := l.fsm.Query().ReadTimer(name.Position, result.DueMs)
	if moved == nil {
		moved = &apipb.Timer{MessageId: messageID, DueMs: result.DueMs}
	}
	moved.Handle = request.Handle
	return moved, nil
}

// rescheduleKey returns the oldest timer that it moved. A key with very many takes several commands.
func (l *Leader) rescheduleKey(ctx context.Context, command *statepb.Reschedule) (*apipb.Timer, error) {
	if err := checkRouted(ctx, l.term, command.Topic); err != nil {
		return nil, err
	}
	var oldest *statepb.Result
	var count uint64
	for step := uint64(0); step == 0 || command.Name.Position != 0; step++ {
		result, err := l.shard.Propose(ctx, &statepb.Command{RequestId: stepID(ctx, step), Kind: &statepb.Command_Reschedule{Reschedule: command}})
		if step > 0 && err != nil && fault.CodeOf(err) != apipb.Code_TOPIC_NOT_FOUND {
			err = fault.New(apipb.Code_OUTCOME_UNKNOWN, "only some of the timers may be moved (%v); it is safe to repeat", err)
		}
		if err != nil {
			return nil, err
		}
		if count == 0 {
			oldest = result
		}
		// A retry keeps the due time of its first try.
		count, command.DueMs, command.Name.Position = count+uint64(result.Count), result.DueMs, result.Next
	}
	if count == 0 {
		return nil, refusal.NoTimerToMove()
	}
	// The timers have moved even if the message can no longer be read.
	moved, _ := l.fsm.Query().ReadTimer(oldest.Position, oldest.DueMs)
	if moved == nil {
		return &apipb.Timer{DueMs: oldest.DueMs, Moved: count}, nil
	}
	moved.Handle, moved.Moved = l.signer(command.Topic, "").Timer(oldest.TopicId, oldest.Position, moved.MessageId), count
	return moved, nil
}

// ListTimers returns a page of a topic's pending timers, with their recall handles.
func (l *Leader) ListTimers(_ context.Context, request *apipb.TimersRequest) (*apipb.TimerList, error) {
	page, next, err := l.fsm.Query().Timers(request)
	if err != nil {
		return nil, err
	}
	list, signer := &apipb.TimerList{NextPage: next}, l.signer(request.Topic, "")
	for _, pending := range page {
		listed, err := l.fsm.Query().ReadTimer(pending.Position, pending.Due)
		if err != nil {
			return nil, err
		}
		if listed != nil {
			listed.Handle = signer.Timer(pending.Topic, pending.Position, listed.MessageId)
			if list.Timers = append(list.Timers, listed); l.IsSplit() {
				list.Starts = append(list.Starts, query.TimerPageAt(pending))
			}
		}
	}
	return list, nil
}
