package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// TooManyFilters refuses a poll whose filter its group has no room to remember.
func TooManyFilters(group, topic string, forgetMillis int64) error {
	return fault.New(apipb.Code_LIMIT_REACHED,
		"group %q uses %d other filters on topic %q, which is the limit; use another group, or wait until one has been unused for %s",
		group, limits.Filters, topic, limits.Millis(forgetMillis))
}

// HandleOrphaned refuses a handle whose cursor no longer exists.
func HandleOrphaned() error {
	return fault.New(apipb.Code_INVALID_HANDLE, "the handle's topic or group has been deleted, or its client has lost its place in a broadcast group")
}

// HandleFromLostHistory refuses a handle that was issued after the point of a fork.
func HandleFromLostHistory() error {
	return fault.New(apipb.Code_INVALID_HANDLE, "the handle is from a history that was lost in a restore or a recovery, and names nothing; receive again")
}

// LeaseEnd is why a handle no longer names a lease.
type LeaseEnd int

// The ways in which a lease ends.
const (
	Redelivered LeaseEnd = iota
	Acked
	NotLeased
	DeadLettered
	Expired
	ExpiredLongAgo
	Deleted
)

var leaseEnds = [...]string{
	Redelivered:    "was handed out again after this lease ran out; use the newest handle, and ask for a longer invisible time",
	Acked:          "is already acked",
	NotLeased:      "is not leased to this group, which may have been reset, or an earlier message of its run failed; receive it again",
	DeadLettered:   "was dead-lettered before this ack came; see `ferry dlq list`",
	Expired:        "was taken by retention before it was acked; consume faster, or see the topic's --max-bytes and --keep-unacked",
	ExpiredLongAgo: "was taken by retention so long ago that how it ended is no longer known",
	Deleted:        "was deleted before it was acked",
}

// LeaseEnded refuses a handle whose lease is over.
func LeaseEnded(offset uint64, how LeaseEnd) error {
	return fault.New(apipb.Code_INVALID_HANDLE, "the message at offset %d %s", offset, leaseEnds[how])
}

// MessageNotAtOffset refuses to skip a message that is not where the caller says.
func MessageNotAtOffset(topic, messageID string, offset uint64) error {
	return fault.New(apipb.Code_NOT_FOUND, "topic %q has no message %s at offset %d; look it up again with `ferry message get`", topic, fault.Quote(messageID), offset)
}

// MessageNotForGroup refuses to skip a message that the group would never get.
func MessageNotForGroup(group, messageID, topic string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "group %q does not read message %s of topic %q, so it is not stuck there", group, fault.Quote(messageID), topic)
}

// MessageFinished refuses to skip a message that the group is done with.
func MessageFinished(group, messageID string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "group %q has already finished message %s; see `ferry message get`", group, fault.Quote(messageID))
}
