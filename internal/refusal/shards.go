package refusal

import (
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

func shardNames(shards []uint32) string {
	names := make([]string, len(shards))
	for i, shard := range shards {
		names[i] = shardid.Name(shard)
	}
	return strings.Join(names, " and ")
}

// WrongGroup refuses a command that is for the catalog in a shard, or the reverse. The broker routes it again.
func WrongGroup() error {
	return fault.New(apipb.Code_STALE_ROUTE, "the cluster has been split into shards, and the call was routed without its catalog; try again")
}

// NotSplitHere says that a node cannot fill the catalog yet.
func NotSplitHere() error {
	return fault.New(apipb.Code_UNAVAILABLE, "this node's replica of shard 0 has yet to apply the split")
}

// TopicReplaced refuses a send that was routed by the shards of an earlier topic.
func TopicReplaced(topic string) error {
	return fault.New(apipb.Code_TOPIC_NOT_FOUND, "topic %q has been deleted and made again; try again", topic)
}

// GroupNotBound refuses a lite call of a group that the catalog has not made a lite group.
func GroupNotBound(group, topic string) error {
	return fault.New(apipb.Code_GROUP_NOT_FOUND, "group %q is no lite group of topic %q; set that with `ferry group update %s --lite-parent %s`", group, topic, group, topic)
}

// BeingDeleted refuses to create a name that some shards have yet to delete.
func BeingDeleted(name string, group bool, shards []uint32) error {
	kind := "topic"
	if group {
		kind = "group"
	}
	return fault.New(apipb.Code_UNAVAILABLE,
		"%s %q "+beingDeleted+" %s, and cannot be made again until that is done; see `ferry shard list`", kind, name, shardNames(shards))
}

const beingDeleted = "is still being deleted on"

// IsBeingDeleted tells BeingDeleted from an UNAVAILABLE that another leader might not give.
func IsBeingDeleted(err error) bool {
	return fault.CodeOf(err) == apipb.Code_UNAVAILABLE && strings.Contains(err.Error(), beingDeleted)
}

// TooManyDeletions refuses a new name while very many deletions wait for some shards.
func TooManyDeletions(count int, shards []uint32) error {
	return fault.New(apipb.Code_LIMIT_REACHED, "%d deleted topics and groups wait for %s, which is the limit; bring it back, see `ferry shard list`", count, shardNames(shards))
}

// TooFewShards refuses to spread a topic over more shards than serve.
func TooFewShards(topic string, asked uint32, serving int) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "topic %q asks for %d shards, and the cluster has %d; ask for fewer, or add one with `ferry shard add`", topic, asked, serving)
}

// NoSuchShard refuses to put a topic on a shard that does not serve.
func NoSuchShard(topic string, shard uint32) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "topic %q asks for shard %d, and no such shard serves; see `ferry shard list`, or add one with `ferry shard add`", topic, shard)
}

// ShardsAreFixed refuses to change a topic's shards.
func ShardsAreFixed(topic string, shards []uint32) error {
	where := "every shard"
	if len(shards) > 0 {
		where = shardNames(shards)
	}
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"topic %q is on %s, and a topic's shards never change, since order and dedup depend on them; make a new topic", topic, where)
}

// ClaimVoid refuses a new schedule whose name the catalog may since have given to another shard.
// The broker claims it again.
func ClaimVoid(name string) error {
	return fault.New(apipb.Code_STALE_ROUTE, "the name of schedule %q was released while it was being made; try again", name)
}

// ScheduleWouldMove refuses an update that would take a schedule to another shard.
func ScheduleWouldMove(name string, from, to uint32) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"schedule %q is on shard %d, and with this topic, message group or lite topic it would belong on shard %d; delete it and create it again", name, from, to)
}

// DeadLetterQueuesAreFixed refuses to change how many queues a dead-letter queue has on each shard.
func DeadLetterQueuesAreFixed(topic string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"topic %q has a part on every shard, and other --queues would renumber its queues under its classic consumers; leave them as they are", topic)
}
