package limits

import (
	"cmp"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Bounds on schedules.
const (
	Schedules         = 10_000_000
	ScheduleNameBytes = 127
	// ScheduleBodyBytes is less than BodyBytes, since the body is a row of the KV store.
	ScheduleBodyBytes = 256 << 10
	CronBytes         = 512
	ShortestInterval  = time.Second
)

// CheckScheduleName refuses a name that no schedule may have.
func CheckScheduleName(name string) error {
	if name == "." || name == ".." {
		return fault.New(apipb.Code_BAD_REQUEST, "schedule name %q cannot stand in a URL; choose another", name)
	}
	return CheckSchedulePrefix(name)
}

// CheckSchedulePrefix refuses a text that no schedule's name starts with.
func CheckSchedulePrefix(name string) error {
	return checkName(apipb.Code_BAD_REQUEST, "schedule", name, ScheduleNameBytes, "%_-|.:")
}

// CheckScheduleTopic refuses a topic that a schedule of this name may not send to. Names are
// shared by the cluster, so those in a namespace are kept for its own topics.
func CheckScheduleTopic(name, topic string) error {
	if err := CheckOwnTopic(topic); err != nil {
		return err
	}
	if namespace, _, found := strings.Cut(name, "%"); found && !strings.HasPrefix(topic, namespace+"%") {
		return fault.New(apipb.Code_BAD_REQUEST, "schedule %q is in the namespace %q, and topic %q is not; choose a topic in that namespace, or a name without %%", name, namespace, topic)
	}
	return nil
}

// CheckScheduleBody refuses a body that is too large for a schedule.
func CheckScheduleBody(body []byte) error {
	if len(body) > ScheduleBodyBytes {
		return fault.New(apipb.Code_BODY_TOO_LARGE,
			"the body has %d bytes, and a schedule's limit is %d; store it elsewhere and send a reference", len(body), ScheduleBodyBytes)
	}
	return nil
}

// CheckScheduleMessage refuses a message that no schedule may send. The message has no id.
func CheckScheduleMessage(message *apipb.Message) error {
	if _, count := typesOf(message); count > 1 {
		return fault.New(apipb.Code_TYPE_CONFLICT, "the message is of %d types; give at most one of a message group, a lite topic and a priority", count)
	}
	if Replaces(message) {
		return fault.New(apipb.Code_ILLEGAL_PROPERTY, "a schedule's message cannot replace timers; leave out replace, and the property %s", PropertyReplaceKey)
	}
	return cmp.Or(CheckScheduleBody(message.Body), checkBody(message), checkProperties(message), checkLabels(message), checkPriority(message))
}
