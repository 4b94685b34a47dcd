package queuemap

import (
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

// Every shard keeps every member, so any one that answers is enough. Their lists differ only for a
// while: a new shard lacks members, and one that was down also has some that have gone since.

// MergePeers lists, in order, the members that some shard has lately found connected, and those that
// all have. A shard that did not answer is nil. One that lacks the caller cannot tell who shares its
// topics, and counts only if all are like it.
func MergePeers(answers []*forwardpb.Peers) (ids []string) {
	known := slices.ContainsFunc(answers, (*forwardpb.Peers).GetKnowsCaller)
	lists, listed, unconfirmed := 0, make(map[string]int), make(map[string]int)
	for _, answer := range answers {
		if len(answer.GetClientIds()) == 0 || known && !answer.KnowsCaller {
			continue
		}
		lists++
		for _, id := range answer.ClientIds {
			listed[id]++
		}
		for _, id := range answer.Unconfirmed {
			unconfirmed[id]++
		}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(listed)), func(id string) bool { return listed[id] < lists && listed[id] == unconfirmed[id] })
}

// MergeRosters describes a group's classic consumers from the descriptions of some shards, any of
// which may be nil. It takes the members from the shard that has most, and adds up their locks.
func MergeRosters(parts []*apipb.ClassicRoster) *apipb.ClassicRoster {
	var merged *apipb.ClassicRoster
	locks := make(map[string]uint32)
	for _, part := range parts {
		if part.GetCount() > merged.GetCount() {
			merged = part
		}
		for _, consumer := range part.GetConsumers() {
			locks[consumer.ClientId] += consumer.Locks
		}
	}
	if merged = merged.CloneVT(); merged == nil {
		return nil
	}
	for _, consumer := range merged.Consumers {
		consumer.Locks = locks[consumer.ClientId]
	}
	for _, part := range parts {
		for _, conflict := range part.GetConflicts() {
			if !slices.ContainsFunc(merged.Conflicts, func(known *apipb.Conflict) bool { return known.Kind == conflict.Kind }) {
				merged.Conflicts = append(merged.Conflicts, conflict)
			}
		}
	}
	return merged
}
