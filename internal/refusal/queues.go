package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// FewerQueues refuses to take away queues that may hold messages.
func FewerQueues(topic string, asked, has uint32) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"topic %q has messages in %d queues, and so cannot have %d; give at least %d, or use a new topic", topic, has, asked, has)
}

// NoSuchQueueOffset refuses a position that a queue does not have.
func NoSuchQueueOffset(topic string, queue uint32, offset uint64, queues uint32, end uint64) error {
	if queue >= queues {
		return fault.New(apipb.Code_BAD_REQUEST, "topic %q has no queue %d; its queues are 0 to %d", topic, queue, max(queues, 1)-1)
	}
	return fault.New(apipb.Code_BAD_REQUEST, "queue %d of topic %q has no offset %d; give one up to its end, %d", queue, topic, offset, end)
}

// NoSuchOffset refuses a position that names no message.
func NoSuchOffset(topic string, offset, end uint64) error {
	return fault.New(apipb.Code_NOT_FOUND, "topic %q has no offset %d, and ends at %d; give the offset of a message as it was received", topic, offset, end)
}

// SharedPullOfBroadcastGroup refuses a classic consumer that would share a broadcast group's messages.
func SharedPullOfBroadcastGroup(group string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %q broadcasts, so it keeps no offsets; set the consumer's message model to BROADCASTING, or run `ferry group update %s --broadcast=false`", group, group)
}
