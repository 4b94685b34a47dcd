package views

import (
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// EventsBeforeGap is how many events of a long history precede those that are omitted.
const EventsBeforeGap = 4

// Event is one step of a message's history in a group.
type Event struct {
	Event    string `json:"event" doc:"An attempt ends as timed_out, nacked, released, suspended, consumer_left, sent_back, rejected, skipped or acked. After dead_lettered come redriven, purged or expired."`
	At       string `json:"at"`
	Attempt  uint32 `json:"attempt" doc:"0 if the event belongs to no attempt."`
	Consumer string `json:"consumer"`

	Explanation string `json:"-"`
}

var eventExplanations = map[apipb.EventKind]string{
	apipb.EventKind_EVENT_KIND_TIMED_OUT:     "the lease ran out with no answer",
	apipb.EventKind_EVENT_KIND_NACKED:        "the consumer reported a failure",
	apipb.EventKind_EVENT_KIND_RELEASED:      "the consumer shortened its lease, and did not ack",
	apipb.EventKind_EVENT_KIND_SUSPENDED:     "it was given back, and spent no attempt",
	apipb.EventKind_EVENT_KIND_CONSUMER_LEFT: "the consumer went away while it had the message",
	apipb.EventKind_EVENT_KIND_SENT_BACK:     "a classic consumer sent it back",
	apipb.EventKind_EVENT_KIND_REJECTED:      "the consumer gave up on it",
	apipb.EventKind_EVENT_KIND_ACKED:         "a consumer acked it",
	apipb.EventKind_EVENT_KIND_SKIPPED:       "an operator skipped it",
	apipb.EventKind_EVENT_KIND_DEAD_LETTERED: "it went to the group's dead letters",
	apipb.EventKind_EVENT_KIND_REDRIVEN:      "its dead letter was redriven",
	apipb.EventKind_EVENT_KIND_PURGED:        "its dead letter was purged",
	apipb.EventKind_EVENT_KIND_EXPIRED:       "retention deleted its dead letter",
}

func newEvents(history *apipb.History) []Event {
	events := []Event{}
	for _, event := range history.GetEvents() {
		events = append(events, Event{
			Event: EnumName(event.Kind, "EVENT_KIND_"), At: units.FormatTime(event.AtMs), Attempt: event.Attempt, Consumer: event.Consumer,
			Explanation: eventExplanations[event.Kind],
		})
	}
	return events
}

var removalExplanations = map[apipb.Removal]string{
	apipb.Removal_REMOVAL_CANCELLED_BY_HANDLE: "its timer was cancelled by its handle",
	apipb.Removal_REMOVAL_CANCELLED_BY_KEY:    "its timer was cancelled by a key",
	apipb.Removal_REMOVAL_REPLACED:            "a later message replaced its timer",
	apipb.Removal_REMOVAL_ROLLED_BACK:         "its transaction was rolled back",
	apipb.Removal_REMOVAL_PURGED:              "its dead letter was purged",
	apipb.Removal_REMOVAL_EXPIRED:             "retention deleted its dead letter",
}

// ExplainRemoval says how and when a message was removed, or is empty if it is still stored.
func ExplainRemoval(found *apipb.Found) string {
	if found.Removal == apipb.Removal_REMOVAL_UNSPECIFIED {
		return ""
	}
	return removalExplanations[found.Removal] + " at " + units.FormatTime(found.RemovedMs)
}
