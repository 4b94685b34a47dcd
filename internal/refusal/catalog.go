package refusal

import (
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// TopicNotFound refuses a name that no topic has.
func TopicNotFound(topic string) error {
	if group, isQueue := strings.CutPrefix(topic, limits.DeadLetterPrefix); isQueue {
		return fault.New(apipb.Code_TOPIC_NOT_FOUND, "topic %q does not exist; it appears with the first dead letter of group %q", topic, group)
	}
	return fault.New(apipb.Code_TOPIC_NOT_FOUND, "topic %q does not exist; make it with `ferry topic create %s`", topic, topic)
}

// GroupNotFound refuses a name that no group has.
func GroupNotFound(group string) error {
	return fault.New(apipb.Code_GROUP_NOT_FOUND, "group %q does not exist; make it with `ferry group create %s`", group, group)
}

// TopicExists refuses to create a topic twice.
func TopicExists(topic string) error {
	return fault.New(apipb.Code_ALREADY_EXISTS, "topic %q exists already; change it with `ferry topic update`", topic)
}

// GroupExists refuses to create a group twice.
func GroupExists(group string) error {
	return fault.New(apipb.Code_ALREADY_EXISTS, "group %q exists already; change it with `ferry group update`", group)
}

// TooManyTopics refuses a topic past the cluster's limit.
func TooManyTopics(count int) error { return tooMany("topic", count, limits.Topics) }

// TooManyGroups refuses a group past the cluster's limit.
func TooManyGroups(count int) error { return tooMany("group", count, limits.Groups) }

func tooMany(kind string, count, limit int) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "there are %d %ss, and the limit is %d; delete a %s that is not in use", count, kind, limit, kind)
}

// TooManyCursors refuses a pair of a group and a topic past the cluster's limit.
func TooManyCursors(count int) error {
	return fault.New(apipb.Code_LIMIT_REACHED,
		"groups already read %d pairs of a group and a topic, and the limit is %d; delete groups or topics that are not in use, or use `ferry group forget`",
		count, limits.Cursors)
}

// GroupDoesNotRead refuses to untie a group from a topic that it is not tied to.
func GroupDoesNotRead(group, topic string) error {
	return fault.New(apipb.Code_NOT_FOUND, "group %q does not read topic %q; see `ferry group describe %s`", group, topic, group)
}
