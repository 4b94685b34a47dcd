package query

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/timer"
)

const timerPageFormat = "%d.%d"

// TimerPageAt returns the page that starts with a timer.
func TimerPageAt(first timer.Timer) string {
	return fmt.Sprintf(timerPageFormat, first.Due, first.Position)
}

// TransactionPageAt returns the page that starts with the transaction at a position.
func TransactionPageAt(position uint64) string { return strconv.FormatUint(position, 10) }

// Timers returns a page of pending timers, for ReadTimer, and the next page's token.
func (r *Reader) Timers(request *apipb.TimersRequest) (page []timer.Timer, nextPage string, err error) {
	selected := timer.Query{From: request.GetFromMs(), To: math.MaxInt64, Limit: limits.PageSize(request.Limit)}
	if request.ToMs != nil {
		selected.To = *request.ToMs
	}
	if request.Key != "" {
		selected.Token = filter.KeyToken(request.Key)
	}
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, timerPageFormat, &selected.StartDue, &selected.StartPosition); err != nil {
			return nil, "", refusal.BadTimerPage(request.Page)
		}
	}
	page, err = state.Read(r.state, func(v *state.View) ([]timer.Timer, error) {
		topic, err := v.Catalog.Topic(request.Topic)
		if err != nil {
			return nil, err
		}
		selected.Topic = topic.Id
		page, next := v.Timers.List(selected)
		if next != nil {
			nextPage = TimerPageAt(*next)
		}
		return page, nil
	})
	return page, nextPage, err
}

// Transactions returns a page of the undecided transactions in the topics that the caller sees, and the next page's token.
func (r *Reader) Transactions(request *apipb.TransactionsRequest, sees func(topic string) bool) (page []txn.Undecided, nextPage string, err error) {
	from, err := strconv.ParseUint(cmp.Or(request.Page, "0"), 10, 64)
	if err != nil {
		return nil, "", refusal.BadPage(request.Page)
	}
	page, err = state.Read(r.state, func(v *state.View) (page []txn.Undecided, _ error) {
		topic, err := v.Catalog.Topic(request.Topic)
		if err != nil && request.Topic != "" {
			return nil, err
		}
		part, seen := strings.ToLower(request.Match), make(map[uint64]bool)
		v.Transactions.Each(from, func(open *statepb.Transaction) bool {
			name := v.Catalog.TopicsByID[open.TopicId].Name
			if _, asked := seen[open.TopicId]; !asked {
				seen[open.TopicId] = (topic == nil || topic.Id == open.TopicId) && sees(name)
			}
			switch {
			case !seen[open.TopicId] || !mentions(part, name, open.MessageId, open.Producer):
			case len(page) == limits.PageSize(request.Limit):
				nextPage = TransactionPageAt(open.Position)
			default:
				page = append(page, v.DescribeTransaction(open))
			}
			return nextPage == ""
		})
		return page, nil
	})
	return page, nextPage, err
}

// DeadLetterPage is some of a group's dead letters, in the form that Read takes.
type DeadLetterPage struct {
	// TopicID is 0 if the group has never had a dead letter.
	TopicID, GroupID uint64
	Letters          []*statepb.Leased
	// End is the offset that the queue's next dead letter gets.
	End uint64
}

// DeadLetters returns a page of a group's dead letters. An empty page is the last.
func (r *Reader) DeadLetters(request *apipb.DeadLettersRequest) (DeadLetterPage, error) {
	return state.Read(r.state, func(v *state.View) (page DeadLetterPage, _ error) {
		group, err := v.Catalog.Group(request.Group)
		if err != nil {
			return page, err
		}
		page.GroupID = group.Id
		topic := v.Catalog.DeadLetterTopic(request.Group)
		if topic == nil {
			return page, nil
		}
		index, limit, bytes := v.Queues.Index(topic.Id), limits.PageSize(request.Limit), 0
		page.TopicID, page.End = topic.Id, index.Next()
		for offset := max(request.FromOffset, index.First()); offset < index.Next() && len(page.Letters) < limit; offset = index.SkipSwept(offset + 1) {
			if !index.Holds(offset) {
				continue
			}
			entry, err := index.Get(offset)
			if err != nil {
				return page, v.Damage.Report(err)
			}
			if bytes += int(entry.Length); bytes > limits.ReplyBytes && len(page.Letters) > 0 {
				break
			}
			page.Letters = append(page.Letters, &statepb.Leased{Offset: offset, Position: entry.Position, VisibleMs: entry.Visible})
		}
		return page, nil
	})
}

// Redriven returns those of some message ids that were recently redriven to a group.
func (r *Reader) Redriven(group uint64, ids []string) ([]string, error) {
	return state.Read(r.state, func(v *state.View) (redriven []string, _ error) {
		for _, id := range ids {
			if _, found := v.Recent.Get(state.RedrivenKey(group, id)); found {
				redriven = append(redriven, id)
			}
		}
		return redriven, nil
	})
}
