package broker

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/handle"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

var (
	deadLettersMethod = defineRead("dead-letters", (*tenure).deadLetters)
	rejectMethod      = define("reject", (*tenure).reject)
	redriveMethod     = define("redrive", func(t *tenure, ctx context.Context, id []byte, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
		return t.takeDeadLetters(ctx, id, request, true)
	})
	purgeMethod = define("purge", func(t *tenure, ctx context.Context, id []byte, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
		return t.takeDeadLetters(ctx, id, request, false)
	})
)

// ListDeadLetters returns a page of a group's dead letters.
func (b *Broker) ListDeadLetters(ctx context.Context, request *apipb.DeadLettersRequest) (*apipb.DeadLetterList, error) {
	if err := limits.CheckGroup(request.Group); err != nil {
		return nil, err
	}
	return deadLettersMethod.call(ctx, b, request)
}

func (t *tenure) deadLetters(request *apipb.DeadLettersRequest) (*apipb.DeadLetterList, error) {
	// Those that are deleted meanwhile are left out, but an empty page would end the list.
	for list := (&apipb.DeadLetterList{}); ; {
		page, err := t.fsm.DeadLetters(request)
		if err != nil {
			return nil, err
		}
		for _, at := range page.Letters {
			letter, err := t.fsm.Read(page.TopicID, at)
			if err != nil {
				return nil, err
			} else if letter != nil {
				letter.Topic = limits.DeadLetterPrefix + request.Group
				list.Deliveries = append(list.Deliveries, letter)
			}
		}
		if len(list.Deliveries) > 0 || len(page.Letters) == 0 {
			return list, nil
		}
	}
}

// DeadLetter dead-letters a leased message now.
func (b *Broker) DeadLetter(ctx context.Context, request *apipb.DeadLetterRequest) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckTopic(request.Topic), limits.CheckGroup(request.Group)); err != nil {
		return nil, err
	}
	return rejectMethod.call(ctx, b, request)
}

func (t *tenure) reject(ctx context.Context, _ []byte, request *apipb.DeadLetterRequest) (*apipb.Empty, error) {
	claim, err := handle.NewSigner(t.fsm.HandleKey(), request.Topic, request.Group).Claim(request.Handle)
	if err == nil {
		_, err = t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Reject{Reject: claim}})
	}
	return &apipb.Empty{}, err
}

// RedriveDeadLetters moves a page of dead letters back to their topics.
func (b *Broker) RedriveDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	if err := checkSelection(request); err != nil {
		return nil, err
	}
	return redriveMethod.call(ctx, b, request)
}

// PurgeDeadLetters deletes a page of dead letters.
func (b *Broker) PurgeDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	if err := checkSelection(request); err != nil {
		return nil, err
	}
	return purgeMethod.call(ctx, b, request)
}

func checkSelection(request *apipb.DeadLetterSelection) error {
	err := limits.CheckGroup(request.Group)
	if len(request.MessageIds) > 0 {
		err = cmp.Or(err, limits.CheckBatch("message ids", len(request.MessageIds)))
	}
	for _, id := range request.MessageIds {
		err = cmp.Or(err, limits.CheckMessageID(id))
	}
	return err
}

// span is the offsets of a dead-letter queue that a selection has yet to look at.
type span struct{ from, end uint64 }

// spanFormat ends a page in the history that gave it, since a restore uses offsets again.
func (t *tenure) spanFormat() string {
	if history := t.fsm.History(); history != 0 {
		return fmt.Sprintf("%%d-%%d-%d.", history)
	}
	return "%d-%d"
}

func (t *tenure) takeDeadLetters(ctx context.Context, id []byte, request *apipb.DeadLetterSelection, redrive bool) (*apipb.DeadLetterOutcome, error) {
	left := span{end: math.MaxUint64}
	if request.Offset != nil {
		left = span{from: *request.Offset, end: *request.Offset + 1}
	}
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, t.spanFormat(), &left.from, &left.end); err != nil {
			return nil, fault.BadPage(request.Page, "a redrive or a purge")
		}
	}
	command, left, err := t.selectDeadLetters(request, left)
	if err != nil {
		return nil, err
	}
	// Even with nothing selected: this may be a repeat, whose first result is kept.
	command.Redrive = redrive
	result, err := t.cluster.Propose(ctx, &statepb.Command{RequestId: id, Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: command}})
	if err != nil {
		return nil, err
	}
	outcome, repeat := &apipb.DeadLetterOutcome{}, false
	for _, letter := range result.Letters {
		if letter.Stranded {
			outcome.Stranded = append(outcome.Stranded, letter.MessageId)
		} else {
			outcome.Taken = append(outcome.Taken, letter.MessageId)
		}
		_, selected := slices.BinarySearch(command.Offsets, letter.Offset)
		repeat = repeat || !selected
	}
	if repeat { // The result is of an earlier selection, so go on after that one.
		left.from = result.Letters[len(result.Letters)-1].Offset + 1
	}
	if left.from < left.end {
		outcome.NextPage = fmt.Sprintf(t.spanFormat(), left.from, left.end)
	} else {
		outcome.Redriven, err = t.fsm.Redriven(command.GroupId, request.MessageIds)
	}
	return outcome, err
}

// selectDeadLetters looks at one page of the queue, and returns what is left.
func (t *tenure) selectDeadLetters(request *apipb.DeadLetterSelection, left span) (*statepb.TakeDeadLetters, span, error) {
	page, err := t.fsm.DeadLetters(&apipb.DeadLettersRequest{Group: request.Group, FromOffset: left.from})
	if err != nil {
		return nil, left, err
	}
	command, wanted := &statepb.TakeDeadLetters{GroupId: page.GroupID, TopicId: page.TopicID}, make(map[string]bool)
	for _, id := range request.MessageIds {
		wanted[id] = true
	}
	if left.end = min(left.end, page.End); len(page.Letters) == 0 {
		left.from = left.end
	}
	for _, at := range page.Letters {
		if request.Limit > 0 && len(command.Offsets) == int(request.Limit) {
			break
		}
		if left.from = at.Offset + 1; at.Offset >= left.end {
			break
		}
		if len(wanted) > 0 {
			letter, err := t.fsm.Read(page.TopicID, at)
			if err != nil {
				return nil, left, err
			} else if !wanted[letter.GetMessage().GetId()] {
				continue
			}
		}
		command.Offsets = append(command.Offsets, at.Offset)
	}
	return command, left, nil
}
