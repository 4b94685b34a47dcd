package leader

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/letters"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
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
	return takeDeadLetters(ctx, l.term, l.sweeps, letters.SweepOf(request, false))
}

// PurgeDeadLetters deletes a page of dead letters.
func (l *Leader) PurgeDeadLetters(ctx context.Context, request *apipb.DeadLetterSelection) (*apipb.DeadLetterOutcome, error) {
	return takeDeadLetters(ctx, l.term, l.sweeps, letters.SweepOf(request, true))
}

// SweepDeadLetters redrives or deletes a page of the dead letters that match a filter.
func (l *Leader) SweepDeadLetters(ctx context.Context, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
	return takeDeadLetters(ctx, l.term, l.sweeps, request)
}

// SearchDeadLetters lists or counts a page of the dead letters that match a filter.
func (l *Leader) SearchDeadLetters(_ context.Context, request *apipb.DeadLetterSearch) (*apipb.DeadLetterMatches, error) {
	scan, ok := resumeScan(l.term, request.Group, request.Filter, request.Page)
	if !ok {
		return nil, fault.BadPage(request.Page, "a list of dead letters")
	}
	if !request.CountOnly {
		scan.Limit, scan.Read = limits.PageSize(request.Limit), true
	}
	if err := scan.Scan(l.fsm.Query()); err != nil {
		return nil, err
	}
	matches := &apipb.DeadLetterMatches{Letters: scan.Letters, Count: scan.Count, NextPage: nextPage(l.term, scan), EndOffset: scan.End}
	if l.IsSplit() {
		matches.Starts = starts(l.term, scan)
	}
	return matches, nil
}

// PlanSweep says what a page of a sweep would take, and takes nothing.
func (l *Leader) PlanSweep(_ context.Context, request *apipb.DeadLetterSweep) (*forwardpb.SweepPlan, error) {
	scan, ok := resumeScan(l.term, request.Group, request.Filter, request.Page)
	if !ok {
		return nil, fault.BadPage(request.Page, "a redrive or a purge")
	}
	scan.Limit = limits.PageSize(request.Limit)
	err := scan.Scan(l.fsm.Query())
	return &forwardpb.SweepPlan{VisibleMs: scan.VisibleMs, Starts: starts(l.term, scan), NextPage: nextPage(l.term, scan)}, err
}

// ListRedriven returns those of some ids that were recently redriven to a group.
func (l *Leader) ListRedriven(_ context.Context, request *apipb.DeadLetterSelection) (*forwardpb.Names, error) {
	queue, err := l.fsm.Query().DeadLetters(&apipb.DeadLettersRequest{Group: request.Group, FromOffset: math.MaxUint64})
	if err != nil {
		return nil, err
	}
	ids, err := l.fsm.Query().Redriven(queue.GroupID, request.MessageIds)
	return &forwardpb.Names{Names: ids}, err
}

// pageFormat ties a page token to the history that issued it, since a restore reuses offsets. So does a
// queue that is made again, whose id follows queueMark. An older leader ignores the id, and gives none.
func pageFormat(history uint64) string {
	if history != 0 {
		return fmt.Sprintf("%%d-%%d-%d.", history)
	}
	return "%d-%d"
}

const queueMark = "q"

// resumeScan returns the scan that a page token has left, unless the token is malformed.
func resumeScan(t *term, group string, filter *apipb.DeadLetterFilter, page string) (_ *query.LetterScan, ok bool) {
	scan := &query.LetterScan{Group: group, Matcher: letters.NewMatcher(filter), End: math.MaxUint64}
	if page != "" {
		span, queue, named := strings.Cut(page, queueMark)
		_, err := fmt.Sscanf(span, pageFormat(t.fsm.History()), &scan.From, &scan.End)
		if err == nil && named {
			scan.TopicID, err = strconv.ParseUint(queue, 10, 64)
		}
		if err != nil {
			return nil, false
		}
	}
	if filter != nil && filter.EndOffset != nil {
		scan.End = min(scan.End, *filter.EndOffset)
	}
	return scan, true
}

func nextPage(t *term, scan *query.LetterScan) string {
	if scan.From >= scan.End {
		return ""
	}
	return fmt.Sprintf(pageFormat(t.fsm.History()), scan.From, scan.End) + queueMark + strconv.FormatUint(scan.TopicID, 10)
}

// starts returns, for each letter that a scan has found, the page that starts with it.
func starts(t *term, scan *query.LetterScan) (pages []string) {
	for _, offset := range scan.Offsets {
		pages = append(pages, nextPage(t, &query.LetterScan{From: offset, End: scan.End, TopicID: scan.TopicID}))
	}
	return pages
}

func takeDeadLetters(ctx context.Context, t *term, pace *pacer, request *apipb.DeadLetterSweep) (*apipb.DeadLetterOutcome, error) {
	left, ok := resumeScan(t, request.Group, request.Filter, request.Page)
	if !ok {
		return nil, fault.BadPage(request.Page, "a redrive or a purge")
	}
	pace.await(ctx) // If ctx has ended, Propose says so.
	left.Limit = limits.PageSize(request.Limit)
	err := left.Scan(t.fsm.Query())
	if err != nil {
		return nil, err
	}
	// Propose even an empty selection: this may be a retry, whose first result is remembered.
	command := &statepb.TakeDeadLetters{GroupId: left.GroupID, TopicId: left.TopicID, Offsets: left.Offsets, Redrive: !request.Purge}
	if t.fsm.ClusterLevel() >= 3 {
		command.SweepEnd = left.End
	}
	var result *statepb.Result
	pace.run(func(limit uint32) uint32 {
		// A leader below feature level 3 would take a retry of the shorter page for the whole one.
		if limit > 0 && int(limit) < len(command.Offsets) && t.fsm.ClusterLevel() >= 3 {
			command.Offsets, left.From = command.Offsets[:limit], command.Offsets[limit]
		}
		result, err = t.shard.Propose(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_TakeDeadLetters{TakeDeadLetters: command}})
		return uint32(len(result.GetLetters()))
	})
	if err != nil {
		return nil, err
	}
	left.End = cmp.Or(result.Next, left.End)
	outcome, retried := &apipb.DeadLetterOutcome{}, false
	for _, letter := range result.Letters {
		if letter.Stranded {
			outcome.Stranded = append(outcome.Stranded, letter.MessageId)
		} else {
			outcome.Taken = append(outcome.Taken, letter.MessageId)
		}
		outcome.Offsets = append(outcome.Offsets, letter.Offset)
		_, selected := slices.BinarySearch(command.Offsets, letter.Offset)
		retried = retried || !selected
	}
	// The result may be of an earlier selection, even a shorter one, and the next page follows that.
	switch count := len(result.Letters); {
	case count == 0 && len(command.Offsets) > 0: // Another call had taken all of that selection.
		left.From = command.Offsets[0]
	case retried || count < len(command.Offsets):
		left.From = result.Letters[count-1].Offset + 1
	}
	if outcome.NextPage = nextPage(t, left); outcome.NextPage == "" && letters.HasOnlyIDs(request.Filter) {
		outcome.Redriven, err = t.fsm.Query().Redriven(command.GroupId, request.Filter.GetMessageIds())
	}
	return outcome, err
}
