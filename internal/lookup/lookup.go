// Package lookup finds out what became of a message, and skips one that a group is stuck on, through
// the admin API. It has no state.
package lookup

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/primacy"
	"github.com/ferrymq/ferry/internal/views"
)

// Copies are the stored copies of one message, newest first: its dead letters,
// its redriven copies and, unless it is gone, the original.
type Copies []*apipb.Found

func isRedriven(found *apipb.Found) bool { return found.RedrivenTo != "" }
func isStored(found *apipb.Found) bool   { return found.Removal == apipb.Removal_REMOVAL_UNSPECIFIED }

// View returns the message with its latest status in each group.
func (c Copies) View() views.Found { return c.Preview(0) }

// Preview is View with the body cut to maxBody bytes, unless that is 0.
func (c Copies) Preview(maxBody int) views.Found {
	view := views.NewFound(c.Primary(), c.statuses(), maxBody)
	view.PartlyHidden = slices.ContainsFunc(c, (*apipb.Found).GetPartlyHidden)
	return view
}

// Primary returns the copy that represents the message.
func (c Copies) Primary() *apipb.Found { return slices.MaxFunc(c, primacy.Compare) }

func (c Copies) wasRedrivenBy(group string) bool {
	return slices.ContainsFunc(c, func(found *apipb.Found) bool {
		return found.RedrivenTo == group || slices.ContainsFunc(found.Fates, func(status *apipb.Fate) bool {
			return status.Group == group && status.State == apipb.GroupState_GROUP_STATE_REDRIVEN
		})
	})
}

// reader is a group, or a client of a broadcast group, in one topic.
type reader struct{ topic, group, client string }

// statuses returns the latest delivery status for each reader: those of the message's own topic, and then
// those of dead-letter queues. A redriven copy's status replaces that of the copy that was dead-lettered.
func (c Copies) statuses() []views.CopyStatus {
	latest := make(map[reader]views.CopyStatus)
	for _, found := range slices.Backward(c) {
		topic := found.GetDelivery().GetTopic()
		for _, status := range found.Fates {
			latest[reader{topic, status.Group, status.ClientId}] = views.CopyStatus{Fate: status, Topic: topic, Offset: found.TopicOffset}
		}
		if status := found.OriginFate; status != nil {
			// A dead letter speaks for the copy that it was made from, if that is gone.
			from := reader{found.Delivery.GetOrigin().GetTopic(), status.Group, status.ClientId}
			known := latest[from]
			if known.Offset == nil || known.State == apipb.GroupState_GROUP_STATE_REDRIVEN {
				known = views.CopyStatus{Fate: status, Topic: from.topic, LetterOffset: known.LetterOffset}
			}
			if isStored(found) {
				known.LetterOffset = found.TopicOffset
			}
			latest[from] = known
		}
	}
	rank := func(status views.CopyStatus) int { return strings.Count(status.Topic, limits.DeadLetterPrefix) }
	return slices.SortedFunc(maps.Values(latest), func(a, b views.CopyStatus) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), strings.Compare(a.Topic, b.Topic), strings.Compare(a.Group, b.Group), strings.Compare(a.ClientId, b.ClientId))
	})
}

// Split returns the messages of a page of a search.
func Split(page []*apipb.Found) (messages []Copies) {
	// A leader of the last release numbers no messages.
	type identity struct {
		number uint32
		id     string
		twin   uint64
	}
	places := make(map[identity]int)
	for _, found := range page {
		message := identity{found.Message, found.GetDelivery().GetMessage().GetId(), found.Twin}
		if _, seen := places[message]; !seen {
			places[message], messages = len(messages), append(messages, nil)
		}
		messages[places[message]] = append(messages[places[message]], found)
	}
	return messages
}
