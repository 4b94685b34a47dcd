package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// TooManyLiteTopics refuses a lite topic past its parent's limit.
func TooManyLiteTopics(parent string, count uint64) error {
	return fault.New(apipb.Code_LITE_TOPIC_QUOTA_EXCEEDED,
		"topic %q has %d lite topics, and the limit is %d; delete some, shorten its --lite-idle or use another parent", parent, count, limits.LiteTopics)
}

// LiteTopicNotFound refuses a name that a parent lacks.
func LiteTopicNotFound(parent, name string) error {
	return fault.New(apipb.Code_NOT_FOUND, "topic %q has no lite topic %q; see `ferry lite list %s`", parent, name, parent)
}

// NotALiteParent refuses a lite subscription in a topic of another type.
func NotALiteParent(topic string, kind apipb.TopicType) error {
	return fault.New(apipb.Code_TYPE_CONFLICT, "topic %q is of type %s, and only a lite or mixed topic has lite topics", topic, typeName(kind))
}

// GroupReadsPlainMessages refuses to make a lite group of one that reads the whole topic.
func GroupReadsPlainMessages(group, topic string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %[1]q reads the messages of %[2]q that are in no lite topic; use another group, or give those up with `ferry group update %[1]s --lite-parent %[2]s`",
		group, topic)
}

// GroupHasAnotherParent refuses a lite subscription outside the group's parent.
func GroupHasAnotherParent(group, parent, topic string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "group %q reads the lite topics of %q, not of %q; use another group", group, parent, topic)
}

// GroupIsLite refuses an ordinary consumer of a lite group.
func GroupIsLite(group, topic string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %[1]q reads only the lite topics of %[2]q that its clients subscribe to; subscribe to one, use another group, "+
			"or have it read the whole topic, with the other messages that it passed over, by `ferry group update %[1]s --lite-parent ''`",
		group, topic)
}

// LiteQuotaExceeded refuses subscriptions past one client's quota.
func LiteQuotaExceeded(clientID string, count, quota int) error {
	return fault.New(apipb.Code_LITE_QUOTA_EXCEEDED,
		"client %s would hold %d lite topics, and its group allows %d; unsubscribe from some or raise --lite-quota", fault.Quote(clientID), count, quota)
}

// TooManyLiteSubscriptions refuses subscriptions past the cluster's limit.
func TooManyLiteSubscriptions(count uint64) error {
	return fault.New(apipb.Code_LITE_QUOTA_EXCEEDED,
		"the cluster has %d lite subscriptions, and the limit is %d; unsubscribe from some", count, limits.LiteSubscriptions)
}
