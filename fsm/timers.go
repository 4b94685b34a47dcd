package fsm

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/timer"
)

// cancelTimers bounds what one command cancels by key, since a long apply looks
// like a hung disk, on every node and at every replay. Replicas must agree on it.
const cancelTimers = 8192

// fire takes its timers from replicated state, never from the command, so a
// repeat can only fire what is still pending.
func (f *FSM) fire(command *statepb.Fire, result *statepb.Result) {
	now, logEnd := f.root.StampMs, f.log.Load().End()
	for _, share := range command.Shares {
		for _, t := range f.timers.Fire(share.TopicId, min(command.UntilMs, now), int(share.Count)) {
			if t.Position+uint64(t.Length) > logEnd {
				f.keyed.Fail(fmt.Errorf("damaged state: a pending timer points at position %d, and the commit log ends at %d", t.Position, logEnd))
				return
			}
			f.makeVisible(t.Topic, queue.Entry{Position: t.Position, Length: t.Length, Tag: t.Tag, Due: t.Due})
			f.metrics.TimerLateness.Observe((time.Duration(now-t.Due) * time.Millisecond).Seconds())
			result.Count++
		}
	}
}

func (f *FSM) cancelMemory(clock int64) timer.Memory {
	return timer.Memory{Clock: clock, Millis: f.root.Settings.GetCancelMemoryMs()}
}

func (f *FSM) cancel(command *statepb.Cancel, result *statepb.Result) error {
	topic, err := f.catalog.topic(command.Topic)
	if err != nil {
		return err
	}
	result.Cancelled = make([]*statepb.Cancelled, len(command.Names))
	var work cancelWork
	for i, name := range command.Names {
		outcome := &statepb.Cancelled{}
		outcome.NotPending = f.cancelNamed(topic.Id, name, outcome, &work)
		outcome.Fault, result.Cancelled[i] = cancelFault(notPendingWords, outcome.NotPending), outcome
	}
	result.Count = uint32(work.timers)
	return nil
}

// cancelWork is what one command has cancelled so far.
type cancelWork struct{ timers, weight int }

// cancelNamed adds to the command's work. It returns why it fails, or 0.
func (f *FSM) cancelNamed(topic uint64, name *statepb.TimerName, outcome *statepb.Cancelled, work *cancelWork) statepb.NotPending {
	memory, before := f.cancelMemory(f.root.Clock), *work
	cancelled := func(t timer.Timer) {
		if *work == before {
			outcome.Position = t.Position
		}
		*work = cancelWork{work.timers + 1, work.weight + t.Weight()}
		f.addGarbage(t.Position, t.Length)
		f.metrics.TimersCancelled.Inc()
	}
	if name.KeyToken != "" {
		step := timer.KeyCancel{Topic: topic, Token: name.KeyToken, Taken: name.Taken, Limit: max(cancelTimers-before.weight, 0)}
		if outcome.Count, outcome.Repeat, outcome.Unfinished = f.timers.CancelKey(step, memory, cancelled); outcome.Count == 0 && !outcome.Unfinished {
			return statepb.NotPending_NOT_PENDING_KEY_UNUSED
		}
		return 0
	}
	if name.TopicId != topic {
		return statepb.NotPending_NOT_PENDING_TOPIC_DELETED
	}
	// Usual timers never come to this.
	if outcome.Unfinished = work.weight-work.timers >= cancelTimers; outcome.Unfinished {
		return 0
	}
	t, err := f.timers.Cancel(topic, name.Position, memory)
	if outcome.Repeat = errors.Is(err, timer.ErrCancelled); err != nil && !outcome.Repeat {
		return whyNotPending(err)
	}
	if outcome.Count = 1; err == nil {
		cancelled(t)
	}
	return 0
}

func whyNotPending(err error) statepb.NotPending {
	switch {
	case errors.Is(err, timer.ErrFired):
		return statepb.NotPending_NOT_PENDING_FIRED
	case errors.Is(err, timer.ErrCancelled):
		return statepb.NotPending_NOT_PENDING_CANCELLED
	}
	return statepb.NotPending_NOT_PENDING_FORGOTTEN
}

// notPendingWords are for callers. None is stored, so they may change.
var notPendingWords = map[statepb.NotPending]string{
	statepb.NotPending_NOT_PENDING_FIRED:         "the timer is not pending: it has fired",
	statepb.NotPending_NOT_PENDING_CANCELLED:     "the timer is not pending: it was cancelled",
	statepb.NotPending_NOT_PENDING_FORGOTTEN:     "the timer is not pending: it fired or was cancelled some time ago",
	statepb.NotPending_NOT_PENDING_TOPIC_DELETED: "the timer is not pending: its topic was deleted, with all its timers",
	statepb.NotPending_NOT_PENDING_KEY_UNUSED: "no pending timer has the key: any that had it has fired, " +
		"or was cancelled otherwise or before cancel-memory; see `ferry timer list`",
}

// cancelFault returns nil for a cancel that did not fail.
func cancelFault(words map[statepb.NotPending]string, why statepb.NotPending) *apipb.Fault {
	if why == 0 {
		return nil
	}
	return &apipb.Fault{Code: apipb.Code_NOT_PENDING, Message: words[why]}
}

func notPending(why statepb.NotPending) error { return fault.Decode(cancelFault(notPendingWords, why)) }

func (f *FSM) reschedule(command *statepb.Reschedule, result *statepb.Result) error {
	name := command.GetName()
	if f.catalog.topicsByID[name.GetTopicId()] == nil {
		return notPending(statepb.NotPending_NOT_PENDING_TOPIC_DELETED)
	}
	result.DueMs = max(command.DueMs, 1)
	if err := f.timers.Reschedule(name.TopicId, name.Position, result.DueMs, f.cancelMemory(f.root.Clock)); err != nil {
		return notPending(whyNotPending(err))
	}
	return nil
}

func (f *FSM) pause(command *apipb.PauseRequest, result *statepb.Result) error {
	topic, err := f.catalog.topic(command.Topic)
	if err == nil {
		f.timers.Pause(topic.Id, command.Paused)
		result.Topic = f.describeTopic(topic)
	}
	return err
}

// Timers names a page of pending timers, for ReadTimer, and the next page.
func (f *FSM) Timers(request *apipb.TimersRequest) (page []timer.Timer, nextPage string, err error) {
	const pageFormat = "%d.%d"
	selected := timer.Query{From: request.GetFromMs(), To: math.MaxInt64, Limit: pageSize(request.Limit)}
	if request.ToMs != nil {
		selected.To = *request.ToMs
	}
	if request.Key != "" {
		selected.Token = filter.KeyToken(request.Key)
	}
	if request.Page != "" {
		if _, err := fmt.Sscanf(request.Page, pageFormat, &selected.StartDue, &selected.StartPosition); err != nil {
			return nil, "", fault.BadPage(request.Page, "a list of timers")
		}
	}
	page, err = query(f, func() ([]timer.Timer, error) {
		topic, err := f.catalog.topic(request.Topic)
		if err != nil {
			return nil, err
		}
		selected.Topic = topic.Id
		page, next := f.timers.List(selected)
		if next != nil {
			nextPage = fmt.Sprintf(pageFormat, next.Due, next.Position)
		}
		return page, nil
	})
	return page, nextPage, err
}

// ReadTimer describes the delayed message at a position, without its handle. It
// returns nil if compaction has taken it since it was cancelled or expired.
func (f *FSM) ReadTimer(position uint64, due int64) (*apipb.Timer, error) {
	record, message, err := f.readMessage(position)
	if errors.Is(err, errCompacted) {
		return nil, nil
	} else if err != nil {
		return nil, f.unreadable(position, err)
	}
	// Copied, so that a page of timers does not keep their bodies in memory.
	described := &apipb.Timer{MessageId: strings.Clone(record.Id), DueMs: due, Tag: strings.Clone(message.Tag), StoredMs: record.StoredMs}
	for _, key := range message.Keys {
		described.Keys = append(described.Keys, strings.Clone(key))
	}
	return described, nil
}
