package fsm

import (
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// The model's histories. It keeps every event, and shortens a history only to answer a look-up.

const (
	timedOut     = apipb.EventKind_EVENT_KIND_TIMED_OUT
	nacked       = apipb.EventKind_EVENT_KIND_NACKED
	released     = apipb.EventKind_EVENT_KIND_RELEASED
	wasSuspended = apipb.EventKind_EVENT_KIND_SUSPENDED
	consumerLeft = apipb.EventKind_EVENT_KIND_CONSUMER_LEFT
	rejected     = apipb.EventKind_EVENT_KIND_REJECTED
	wasAcked     = apipb.EventKind_EVENT_KIND_ACKED
	wasSkipped   = apipb.EventKind_EVENT_KIND_SKIPPED
	deadLettered = apipb.EventKind_EVENT_KIND_DEAD_LETTERED
	redriven     = apipb.EventKind_EVENT_KIND_REDRIVEN
	purged       = apipb.EventKind_EVENT_KIND_PURGED
)

// storyModel is what one reader remembers of one copy.
type storyModel struct {
	events []*apipb.Event
	// letter is its latest dead letter, until that is taken.
	letter *messageCopy
}

func (r *reader) story(t *deliveryState) *storyModel {
	if r.stories[t.offset] == nil {
		r.stories[t.offset] = &storyModel{}
	}
	return r.stories[t.offset]
}

// event happens to a delivery, which may be nil, at a time on the lease clock.
func (w *world) event(kind apipb.EventKind, t *deliveryState, clock int64) *apipb.Event {
	event := &apipb.Event{Kind: kind, AtMs: w.stamp + clock - w.clock}
	if t != nil {
		event.Attempt, event.Consumer = t.attempt, t.holder
	}
	return event
}

func (w *world) note(r *reader, t *deliveryState, events ...*apipb.Event) {
	if w.level3 {
		r.story(t).events = append(r.story(t).events, events...)
	}
}

// failureOf lists how the message's current delivery has failed, if it has.
func (w *world) failureOf(t *deliveryState) []*apipb.Event {
	switch over := t.until <= w.clock; {
	case !w.level3 || t.phase != out || t.attempt == 0:
	case t.failure != nil && (over || t.failure.Kind != released):
		return []*apipb.Event{t.failure}
	case over && t.ahead() == nil:
		return []*apipb.Event{w.event(timedOut, t, t.until)}
	}
	return nil
}

// retire comes before a delivery is replaced, or ends without an ack.
func (w *world) retire(r *reader, t *deliveryState) {
	failure := w.failureOf(t)
	w.note(r, t, failure...)
	t.failure, t.ackIsNoted = nil, t.ackIsNoted || failure != nil
}

// endLetter comes when a dead letter is redriven or purged.
func (w *world) endLetter(g *groupModel, letter *messageCopy, how apipb.EventKind) {
	if r := letter.origin.topicModel.readers[g]; r != nil && w.level3 {
		if t := r.deliveries[letter.origin.offset]; r.story(t).letter == letter {
			w.note(r, t, w.event(how, nil, w.clock))
			r.story(t).letter = nil
		}
	}
}

// historyOf is a copy's history in a reader, after that of the copies before it.
func historyOf(r *reader, t *deliveryState) []*apipb.Event {
	if t.only == nil {
		return slices.Clone(r.story(t).events)
	}
	return slices.Concat(t.past, r.story(t).events)
}

// addHistory completes what a look-up should say.
func (w *world) addHistory(r *reader, t *deliveryState, f *apipb.Fate) {
	f.History = shortened(append(historyOf(r, t), w.failureOf(t)...))
	if story := r.story(t); f.State == isDead && w.level3 {
		switch last := story.events[len(story.events)-1].Kind; {
		case last == redriven:
			f.State = apipb.GroupState_GROUP_STATE_REDRIVEN
		case last == purged || w.topicModels[story.letter.topicModel.name] != story.letter.topicModel:
			f.State = apipb.GroupState_GROUP_STATE_DELETED
		}
	}
}

func shortened(events []*apipb.Event) *apipb.History {
	switch {
	case len(events) == 0:
		return nil
	case len(events) <= 16:
		return &apipb.History{Events: events}
	}
	return &apipb.History{Events: slices.Concat(events[:4], latest(events, 12)), Omitted: uint64(len(events) - 16)}
}

// removal is when a half message was rolled back, or a dead letter purged.
type removal struct{ stamp, clock int64 }

// remembered reports whether a look-up still finds a removed copy.
func (w *world) remembered(p *messageCopy) bool {
	return w.level3 && p.removal != nil && w.clock-p.removal.clock <= memory && w.topicModels[p.topicModel.name] == p.topicModel
}
