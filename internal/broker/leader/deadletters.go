package leader

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// ListDeadLetters returns a page of a group's dead letters.
func (l *Leader) ListDeadLetters(_ context.Context, request *apipb.DeadLettersRequest) (*apipb.DeadLetterList, error) {
	// Letters that are deleted meanwhile are left out. If all are, read again: an empty page would end the list.
	for list := (&apipb.DeadLetterList{}); ; {
		page, err := l.fsm.Query().DeadLetters(request)
		if err != nil {
			return nil, err
		}
		for _, at := range page.Letters {
			letter, err := l.fsm.Query().Read(page.TopicID, at)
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
func (l *Leader) DeadLetter(ctx context.Context, request *apipb.DeadLetterRequest) (*apipb.Empty, error) {
	claim, err := l.signer(request.Topic, request.Group).Claim(request.Handle)
	if err == nil {
		_, err = l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Reject{Reject: claim}})
	}
	return &apipb.Empty{}, err
}

// RedriveDeadLetters moves a page of dead letters back to their topics.
func (l *Leader) RedriveDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	return takeDeadLetters(ctx, l.term, l.sweeps, request, true)
}

// PurgeDeadLetters deletes a page of dead letters.
func (l *Leader) PurgeDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	return takeDeadLetters(ctx, l.term, l.sweeps, request, false)
}

// offsetRange is the part of a dead-letter queue that a selection has yet to scan.
type offsetRange struct{ from, end uint64 }

// pageFormat ties a page token to the history that issued it, since a restore reuses offsets.
func pageFormat(history uint64) string {
	if history != 0 {
		return fmt.Sprintf("%%d-%%d-%d.", history)
	}
	return "%d-%d"
}

func takeDeadLetters(ctx context.Context, t *term, pace *pacer, request *apipb.DeadLetterSelection, redrive bool) (*apipb.DeadLetterOutcome, error) {
	left := offsetRange{end: math.MaxUint64}
	if request.Offset != nil {
		left = offsetRange{from: *request.Offset, end: *request.Offset + 1}
	}
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, pageFormat(t.fsm.History()), &left.from, &left.end); err != nil {
			return nil, fault.BadPage(request.Page, "a redrive or a purge")
		}
	}
	pace.await(ctx) // If ctx has ended, Propose says so.
	command, left, err := selectDeadLetters(t, request, left)
	if err != nil {
		return nil, err
	}
	// Propose even an empty selection: this may be a retry, whose first result is remembered.
	command.Redrive = redrive
	if t.fsm.ClusterLevel() >= 3 {
		command.SweepEnd = left.end
	}
	var result *statepb.Result
	pace.run(func(limit uint32) uint32 {
		// A leader below feature level 3 would take a retry of the shorter page for the whole one.
		if limit > 0 && int(limit) < len(command.Offsets) && t.fsm.ClusterLevel() >= 3 {
			command.Offsets, left.from = command.Offsets[:limit], command.Offsets[limit]
		}
		result, err = t.shard.Propose(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: command}})
		return uint32(len(result.GetLetters()))
	})
	if err != nil {
		return nil, err
	}
	left.end = cmp.Or(result.Next, left.end)
	outcome, retried := &apipb.DeadLetterOutcome{}, false
	for _, letter := range result.Letters {
		if letter.Stranded {
			outcome.Stranded = append(outcome.Stranded, letter.MessageId)
		} else {
			outcome.Taken = append(outcome.Taken, letter.MessageId)
		}
		_, selected := slices.BinarySearch(command.Offsets, letter.Offset)
		retried = retried || !selected
	}
	// The result may be of an earlier selection, even a shorter one, and the next page follows that.
	switch count := len(result.Letters); {
	case count == 0 && len(command.Offsets) > 0: // Another call had taken all of that selection.
		left.from = command.Offsets[0]
	case retried || count < len(command.Offsets):
		left.from = result.Letters[count-1].Offset + 1
	}
	if left.from < left.end {
		outcome.NextPage = fmt.Sprintf(pageFormat(t.fsm.History()), left.from, left.end)
	} else {
		outcome.Redriven, err = t.fsm.Query().Redriven(command.GroupId, request.MessageIds)
	}
	return outcome, err
}

// selectDeadLetters scans one page of the queue, and also returns the range that is left.
func selectDeadLetters(t *term, request *apipb.DeadLetterSelection, left offsetRange) (*statepb.TakeDeadLetters, offsetRange, error) {
	page, err := t.fsm.Query().DeadLetters(&apipb.DeadLettersRequest{Group: request.Group, FromOffset: left.from})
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
			letter, err := t.fsm.Query().Read(page.TopicID, at)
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
