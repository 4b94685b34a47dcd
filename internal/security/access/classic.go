package access

import (
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// narrowClassic removes the topics that the caller may not see from a group's classic consumers.
// They may subscribe to topics that do not exist, which the group's progress does not list.
func (c Caller) narrowClassic(group *apipb.Group) {
	if group.Classic == nil || c.SeesTopic(Everything) {
		return
	}
	hidden := func(topic string) bool {
		hide := topic != "" && !c.SeesTopic(topic)
		group.PartlyHidden = group.PartlyHidden || hide
		return hide
	}
	group.Classic = group.Classic.CloneVT()
	group.Classic.Conflicts = slices.DeleteFunc(group.Classic.Conflicts, func(conflict *apipb.Conflict) bool { return hidden(conflict.Topic) })
	for _, consumer := range group.Classic.Consumers {
		consumer.Subscriptions = slices.DeleteFunc(consumer.Subscriptions, func(s *apipb.ClassicSubscription) bool { return hidden(s.Topic) })
	}
}
