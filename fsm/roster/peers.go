package roster

import (
	"slices"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A consumer asks for one list of client ids, and divides the queues of each of its topics among
// them. So where members differ in topics, no answer gives every queue exactly one reader.
//
// While the group is changing, as in a rolling deployment, the list has all members that are
// linked to the asker through common topics. No queue has two readers, and some wait. Once the
// group has settled, the list has only the members that read all of the asker's topics. Every
// queue then has a reader, and some have two. Members with no topic in common never meet.

// SettleMillis is for how long after its last change a group counts as changing.
const SettleMillis = 60_000

// Peers returns the ids of the members with which one shares queues, in order. The asker is nil
// if it is not known, and then gets every member that shares the group's messages.
func Peers(members []*statepb.Consumer, asker *statepb.Consumer, settled bool) (ids []string) {
	isPeer := func(member *statepb.Consumer) bool { return missingTopic(asker, member) == "" }
	if !settled && len(asker.GetSubscriptions()) > 0 {
		isPeer = linkedTo(asker, members)
	}
	for _, member := range members {
		if Shares(member) && isPeer(member) {
			ids = append(ids, member.ClientId)
		}
	}
	return ids
}

// missingTopic returns a topic that one member subscribes to and another does not, or "".
func missingTopic(one, another *statepb.Consumer) string {
	for _, subscription := range one.GetSubscriptions() {
		if SubscriptionTo(another, subscription.Topic) == nil {
			return subscription.Topic
		}
	}
	return ""
}

// linkedTo returns a test of whether a chain of members with common topics leads to the asker.
func linkedTo(asker *statepb.Consumer, members []*statepb.Consumer) func(*statepb.Consumer) bool {
	readers := make(map[string][]*statepb.Consumer)
	for _, member := range slices.DeleteFunc(slices.Clone(members), func(m *statepb.Consumer) bool { return !Shares(m) }) {
		for _, subscription := range member.Subscriptions {
			readers[subscription.Topic] = append(readers[subscription.Topic], member)
		}
	}
	linked := map[*statepb.Consumer]bool{asker: true}
	for next := []*statepb.Consumer{asker}; len(next) > 0; next = next[1:] {
		for _, subscription := range next[0].Subscriptions {
			for _, reader := range readers[subscription.Topic] {
				if !linked[reader] {
					linked[reader], next = true, append(next, reader)
				}
			}
			delete(readers, subscription.Topic)
		}
	}
	return func(member *statepb.Consumer) bool { return linked[member] }
}
