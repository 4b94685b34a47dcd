package roster

import (
	"slices"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Conflicts returns one example of each way in which a group's members disagree. A member with
// no subscription, such as a pull consumer that assigns itself queues, disagrees with nobody.
func Conflicts(members []*statepb.Consumer) (conflicts []*apipb.Conflict) {
	note := func(kind apipb.ConflictKind, topic string, one, another *statepb.Consumer) {
		if !slices.ContainsFunc(conflicts, func(known *apipb.Conflict) bool { return known.Kind == kind }) {
			conflicts = append(conflicts, &apipb.Conflict{Kind: kind, Topic: topic, ClientIds: []string{one.ClientId, another.ClientId}})
		}
	}
	var first, firstSharer *statepb.Consumer
	firstReaders := make(map[string]*statepb.Consumer)
	for _, member := range members {
		if len(member.Subscriptions) == 0 {
			continue
		}
		if first == nil {
			first = member
		} else if member.Kind != first.Kind {
			note(apipb.ConflictKind_CONFLICT_KIND_MODELS, "", first, member)
		}
		if !Shares(member) {
			continue
		}
		if firstSharer == nil {
			firstSharer = member
		} else if topic := missingTopic(firstSharer, member); topic != "" {
			note(apipb.ConflictKind_CONFLICT_KIND_TOPICS, topic, firstSharer, member)
		} else if topic := missingTopic(member, firstSharer); topic != "" {
			note(apipb.ConflictKind_CONFLICT_KIND_TOPICS, topic, member, firstSharer)
		}
		for _, subscription := range member.Subscriptions {
			if reader := firstReaders[subscription.Topic]; reader == nil {
				firstReaders[subscription.Topic] = member
			} else if !filter.Same(SubscriptionTo(reader, subscription.Topic).Filter, subscription.Filter) {
				note(apipb.ConflictKind_CONFLICT_KIND_FILTERS, subscription.Topic, reader, member)
			}
		}
	}
	return conflicts
}
