package checker

import (
	"cmp"
	"fmt"
	"slices"
)

// Spread reports whether the topic is on several shards.
func (s Spec) Spread() bool { return len(s.Shards) > 1 }

func (s Spec) shards() []uint32 {
	if len(s.Shards) == 0 {
		return []uint32{0}
	}
	return s.Shards
}

// onShard is a name that has a meaning of its own on each shard.
type onShard struct {
	shard uint32
	name  string
}

// shardOf returns the shard of a message. On a topic of several, only a delivery shows it.
func (x *index) shardOf(m *message) (shard uint32, known bool) {
	if len(m.deliveries) > 0 {
		return m.deliveries[0].Shard, true
	}
	return x.shards()[0], !x.Spread()
}

func (x *index) shardsUsed() int {
	used := make(map[uint32]bool)
	for _, m := range x.messages {
		for _, d := range m.deliveries {
			used[d.Shard] = true
		}
	}
	return len(used)
}

// ties names what a message must share its shard with: its dead letters and redriven copies, its batch, and
// the other messages of its key or schedule.
func (x *index) ties(m *message) []string {
	ties := []string{"message " + m.id}
	if len(m.sends) > 0 {
		ties = append(ties, fmt.Sprintf("the batch of call %d", m.sends[0].ID))
	}
	switch key := cmp.Or(m.sent.FirstKey, m.sent.Key); {
	case m.key() != "":
		ties = append(ties, "ordering key "+m.key())
	case m.isTimer() && key != "":
		ties = append(ties, "timer key "+key)
	case x.isTick(m):
		ties = append(ties, fmt.Sprintf("the schedule with checksum %d", m.deliveries[0].Sum))
	}
	return ties
}

// wrongShard finds a delivery from a shard that does not have the topic, and messages on two shards that
// belong on one. The checks of order compare within a shard, and so rely on it.
func wrongShard(x *index, report Report) {
	first := make(map[string]delivery)
	for _, m := range x.messages {
		ties := x.ties(m)
		for _, d := range m.deliveries {
			if !slices.Contains(x.shards(), d.Shard) {
				report(fmt.Sprintf("message %s came from shard %d, and its topic is on %v", m.id, d.Shard, x.shards()), d.op)
				break
			}
			split := slices.IndexFunc(ties, func(tie string) bool {
				if _, known := first[tie]; !known {
					first[tie] = d
				}
				return first[tie].Shard != d.Shard
			})
			if split >= 0 {
				other := first[ties[split]]
				report(fmt.Sprintf("%s is on shards %d and %d", ties[split], other.Shard, d.Shard), other.op, d.op)
				break
			}
		}
	}
}
