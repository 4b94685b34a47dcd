package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// ScheduleNotFound refuses a name that no schedule has.
func ScheduleNotFound(name string) error {
	return fault.New(apipb.Code_NOT_FOUND, "schedule %q does not exist; see `ferry schedule list`", name)
}

// ScheduleExists refuses to create a schedule twice.
func ScheduleExists(name string) error {
	return fault.New(apipb.Code_ALREADY_EXISTS, "schedule %q already exists; change it with `ferry schedule update`", name)
}

// TooManySchedules refuses a schedule past the cluster's limit.
func TooManySchedules(count uint64) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "the cluster has %d schedules, and the limit is %d; delete some", count, limits.Schedules)
}

// WrongScheduleType refuses a schedule whose message its topic's type does not accept.
func WrongScheduleType(topic string, accepts apipb.TopicType, schedule string, got apipb.TopicType) error {
	return fault.New(apipb.Code_TYPE_CONFLICT,
		"topic %q takes %s messages, and the message of schedule %q is %s; use another topic, or `ferry topic update %s --type mixed`",
		topic, typeName(accepts), schedule, typeName(got), topic)
}
