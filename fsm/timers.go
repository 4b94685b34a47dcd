package fsm

import (
	"errors"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/timer"
)

// cancelTimers bounds what one command cancels or moves by key, since a long apply looks like a hung
// disk, on every node and at every replay. Replicas must agree on it.
const cancelTimers = 8192

// timerHandler fires, cancels, replaces, reschedules and pauses delayed messages.
type timerHandler struct {
	state    *state.State
	metrics  *metrics.Set
	messages *messageWriter
}

// fire takes its timers from replicated state, never from the command, so a repeat can fire
// only what is still pending.
func (h *timerHandler) fire(command *statepb.Fire, result *statepb.Result) error {
	now, logEnd := h.state.Root.StampMs, h.state.Log().End()
	for _, share := range command.Shares {
		fired := h.state.Timers.Fire(share.TopicId, min(command.UntilMs, now), int(share.Count))
		for _, t := range fired {
			if t.Position+uint64(t.Length) > logEnd {
				return fmt.Errorf("damaged state: a pending timer points at position %d, and the commit log ends at %d", t.Position, logEnd)
			}
			h.messages.makeVisible(t.Topic, queue.Entry{Position: t.Position, Length: t.Length, Tag: t.Tag, Queue: t.Queue, Due: t.Due})
			h.metrics.TimerLateness.Observe((time.Duration(now-t.Due) * time.Millisecond).Seconds())
			result.Count++
		}
		if err := noteImportedTimers(h.state, share.TopicId, fired); err != nil {
			return err
		}
	}
	return nil
}

func (h *timerHandler) cancel(command *statepb.Cancel, result *statepb.Result) error {
	topic, err := h.state.Catalog.Topic(command.Topic)
	if err != nil {
		return err
	}
	result.Cancelled = make([]*statepb.Cancelled, len(command.Names))
	var work cancelWork
	for i, name := range command.Names {
		outcome := &statepb.Cancelled{}
		outcome.NotPending = h.cancelNamed(topic.Id, name, outcome, &work)
		outcome.Fault, result.Cancelled[i] = refusal.NotPending.Fault(outcome.NotPending), outcome
	}
	result.Count = uint32(work.timers)
	return nil
}

// cancelWork is what one command has cancelled so far.
type cancelWork struct{ timers, weight int }

// cancelNamed cancels by one handle or key, and adds to the command's work. It returns why
// it failed, or 0.
func (h *timerHandler) cancelNamed(topic uint64, name *statepb.TimerName, outcome *statepb.Cancelled, work *cancelWork) statepb.NotPending {
	s := h.state
	memory, before := s.CancelMemory(s.Root.Clock), *work
	cancelled := func(t timer.Timer) {
		if work.timers == before.timers {
			outcome.Position = t.Position
		}
		h.noteCancelled(t, work)
	}
	if name.Before != 0 {
		outcome.Count, outcome.Unfinished = h.replace(topic, name.KeyToken, name.Before, cancelTimers, work)
		outcome.Count += name.Taken
		return 0
	}
	if name.KeyToken != "" {
		step := timer.KeyStep{Topic: topic, Token: name.KeyToken, Limit: cancelTimers - before.weight, Done: cancelled, Passed: func() { work.weight++ }}
		if outcome.Count, outcome.Repeat, outcome.Unfinished = s.Timers.CancelKey(step, name.Taken, memory); outcome.Count == 0 && !outcome.Unfinished {
			return statepb.NotPending_NOT_PENDING_KEY_UNUSED
		}
		return 0
	}
	if name.TopicId != topic {
		return statepb.NotPending_NOT_PENDING_TOPIC_DELETED
	}
	// Only timers with very many keys, or stale keys, can reach this bound.
	if outcome.Unfinished = work.weight-work.timers >= cancelTimers; outcome.Unfinished {
		return 0
	}
	t, err := s.Timers.Cancel(topic, name.Position, memory)
	if outcome.Repeat = errors.Is(err, timer.ErrCancelled); err != nil && !outcome.Repeat {
		return whyNotPending(err)
	}
	if outcome.Count = 1; err == nil {
		cancelled(t)
	}
	return 0
}

func (h *timerHandler) noteCancelled(t timer.Timer, work *cancelWork) {
	*work = cancelWork{work.timers + 1, work.weight + t.Weight()}
	h.messages.addGarbage(t.Position, t.Length)
	h.metrics.TimersCancelled.Inc()
}

// replace cancels a key's timers that were stored before a position, until the command's work
// reaches limit.
func (h *timerHandler) replace(topic uint64, token string, before uint64, limit int, work *cancelWork) (count uint64, unfinished bool) {
	step := timer.KeyStep{
		Topic: topic, Token: token, Limit: limit - work.weight,
		Done: func(t timer.Timer) { h.noteCancelled(t, work) }, Passed: func() { work.weight++ },
	}
	return h.state.Timers.Replace(step, before, h.state.CancelMemory(h.state.Root.Clock))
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

func (h *timerHandler) reschedule(command *statepb.Reschedule, result *statepb.Result) error {
	s, name := h.state, command.GetName()
	if name.GetKeyToken() != "" {
		return h.rescheduleKey(command, result)
	}
	if s.Catalog.TopicsByID[name.GetTopicId()] == nil {
		return refusal.TimerNotPending(statepb.NotPending_NOT_PENDING_TOPIC_DELETED)
	}
	result.DueMs = max(command.DueMs, 1)
	if err := s.Timers.Reschedule(name.TopicId, name.Position, result.DueMs, s.CancelMemory(s.Root.Clock)); err != nil {
		return refusal.TimerNotPending(whyNotPending(err))
	}
	return nil
}

// rescheduleKey moves as many of a key's timers as a cancel would take.
func (h *timerHandler) rescheduleKey(command *statepb.Reschedule, result *statepb.Result) error {
	topic, err := h.state.Catalog.Topic(command.Topic)
	if err != nil {
		return err
	}
	name := command.Name
	step := timer.KeyStep{Topic: topic.Id, Token: name.KeyToken, Limit: cancelTimers, Passed: func() {}, Done: func(t timer.Timer) {
		if result.Count++; result.Count == 1 {
			result.Position = t.Position
		}
	}}
	// Finding none is a result and no refusal, so that it is cached: a retry must not move a later timer.
	result.TopicId, result.DueMs = topic.Id, max(command.DueMs, 1)
	result.Next = h.state.Timers.RescheduleKey(step, name.Position, result.DueMs)
	return nil
}

func (h *timerHandler) pause(command *apipb.PauseRequest, result *statepb.Result) error {
	topic, err := h.state.Catalog.Topic(command.Topic)
	if err == nil {
		h.state.Timers.Pause(topic.Id, command.Paused)
		h.state.Schedules.Signal()
		result.Topic = h.state.DescribeTopic(topic)
	}
	return err
}

func (h *timerHandler) noteStrayKeys(name *apipb.Name) error {
	topic, err := h.state.Catalog.Topic(name.Name)
	if err == nil {
		topic.StrayKeys = true
		h.state.Catalog.ConfigureTopic(topic, &apipb.TopicConfig{})
	}
	return err
}
