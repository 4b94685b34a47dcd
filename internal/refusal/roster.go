package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// TooManyConsumersInGroup refuses a classic consumer past one group's limit.
func TooManyConsumersInGroup(group string, limit int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "group %q has %d classic consumers, which is the limit; stop some, or use another group", group, limit)
}

// TooManyConsumers refuses a classic consumer past the cluster's limit.
func TooManyConsumers(limit int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "groups have %d classic consumers in all, which is the limit; stop some", limit)
}

// SubscriptionsTooLarge refuses a classic consumer whose subscriptions the cluster has no room for.
func SubscriptionsTooLarge(bytes, limit int) error {
	return fault.New(apipb.Code_LIMIT_REACHED,
		"the subscriptions of classic consumers would take %d bytes, and the limit is %d; stop some consumers, or shorten their filters", bytes, limit)
}

// TooManyLocks refuses locks on queues past the cluster's limit.
func TooManyLocks(limit int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "orderly consumers hold %d locks on queues, which is the limit; stop the groups that are not in use", limit)
}

// ClassicInLiteGroup refuses a classic consumer of a lite group.
func ClassicInLiteGroup(group string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %q subscribes to lite topics, which classic clients cannot do; give the classic consumers another group", group)
}

// ClusteringInBroadcastGroup refuses a classic consumer that would share a broadcast group's messages.
func ClusteringInBroadcastGroup(group string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %[1]q is a broadcast group, and this consumer's message model is CLUSTERING; set it to BROADCASTING, or run `ferry group update %[1]s --broadcast=false`", group)
}

// ClassicConsumersInTheWay refuses a change to a group that some of its classic consumers could not follow.
func ClassicConsumersInTheWay(group, clientID, change string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %q has classic consumers, such as %s, which could not go on once it %s; stop them first, or use another group", group, fault.Quote(clientID), change)
}
