// Package merge joins what several shards say of one topic or group. Its functions are pure. They
// take over their arguments, and change no config, since a state machine may share that.
package merge

import (
	"cmp"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/queuemap"
)

// byKey joins the items that share a key, and returns the results in order of key.
func byKey[T any](items []T, key func(T) string, join func([]T) T) (joined []T) {
	parts := map[string][]T{}
	for _, item := range items {
		parts[key(item)] = append(parts[key(item)], item)
	}
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		joined = append(joined, join(parts[name]))
	}
	return joined
}

// Topics joins the shards' lists by name, in name order.
func Topics(lists ...[]*apipb.Topic) []*apipb.Topic {
	return byKey(slices.Concat(lists...), (*apipb.Topic).GetName, Topic)
}

// Groups is Topics for groups.
func Groups(lists ...[]*apipb.Group) []*apipb.Group {
	return byKey(slices.Concat(lists...), (*apipb.Group).GetName, Group)
}

// PartOf is one shard's part of a topic, from that shard's description.
func PartOf(shard uint32, topic *apipb.Topic) *apipb.TopicPart {
	return &apipb.TopicPart{
		Shard: shard, FirstOffset: topic.FirstOffset, NextOffset: topic.NextOffset, Gaps: topic.Gaps, Bytes: topic.Bytes, TimersPending: topic.TimersPending,
	}
}

// Topic sums a topic's parts, their offsets too, so that those still give its count of messages. It is nil for none.
func Topic(parts []*apipb.Topic) *apipb.Topic {
	if len(parts) < 2 {
		return cmp.Or(parts...)
	}
	first := parts[0]
	whole := &apipb.Topic{Name: first.Name, Config: first.Config, CreatedMs: first.CreatedMs, Shards: first.Shards}
	var holders []*apipb.Holder
	for _, part := range parts {
		whole.CreatedMs = min(whole.CreatedMs, part.CreatedMs)
		whole.FirstOffset += part.FirstOffset
		whole.NextOffset += part.NextOffset
		whole.Gaps += part.Gaps
		whole.Bytes += part.Bytes
		whole.TimersPending += part.TimersPending
		whole.TimerBytes += part.TimerBytes
		whole.LiteTopics += part.LiteTopics
		whole.Schedules += part.Schedules
		whole.TimersPaused, whole.TimersHeld = whole.TimersPaused || part.TimersPaused, whole.TimersHeld || part.TimersHeld
		whole.PartlyHidden, whole.Fault = whole.PartlyHidden || part.PartlyHidden, cmp.Or(whole.Fault, part.Fault)
		whole.Readers = append(whole.Readers, part.Readers...)
		if part.Holder != nil {
			holders = append(holders, part.Holder)
		}
	}
	whole.Readers = byKey(whole.Readers, (*apipb.Progress).GetGroup, Progress)
	whole.Holder = holder(holders, whole.Readers)
	whole.Readers = whole.Readers[:min(len(whole.Readers), limits.Batch)]
	return whole
}

// holder picks among the shards' holders. A group's messages also count on the shards where another holds more.
func holder(holders []*apipb.Holder, readers []*apipb.Progress) *apipb.Holder {
	holders = byKey(holders, (*apipb.Holder).GetGroup, func(parts []*apipb.Holder) *apipb.Holder {
		whole := &apipb.Holder{Topic: parts[0].Topic, Group: parts[0].Group}
		for _, part := range parts {
			whole.Messages, whole.Overdue, whole.Bytes = whole.Messages+part.Messages, whole.Overdue+part.Overdue, whole.Bytes+part.Bytes
		}
		if at := slices.IndexFunc(readers, func(reader *apipb.Progress) bool { return reader.Group == whole.Group }); at >= 0 && readers[at].Backlog > whole.Messages {
			whole.Bytes = uint64(float64(whole.Bytes) * float64(readers[at].Backlog) / float64(whole.Messages))
			whole.Messages = readers[at].Backlog
		}
		return whole
	})
	if len(holders) == 0 {
		return nil
	}
	return slices.MaxFunc(holders, func(a, b *apipb.Holder) int { return cmp.Compare(a.Messages, b.Messages) })
}

// Progress sums a group's progress in the parts of a topic, and takes the greatest age. It is nil for none.
func Progress(parts []*apipb.Progress) *apipb.Progress {
	if len(parts) < 2 {
		return cmp.Or(parts...)
	}
	whole := &apipb.Progress{Topic: parts[0].Topic, Group: parts[0].Group}
	for _, part := range parts {
		whole.Backlog += part.Backlog
		whole.InFlight += part.InFlight
		whole.Finished += part.Finished
		whole.OldestAgeMs, whole.Fault = max(whole.OldestAgeMs, part.OldestAgeMs), cmp.Or(whole.Fault, part.Fault)
		for _, filter := range part.Filters {
			at := slices.IndexFunc(whole.Filters, func(seen *apipb.FilterUse) bool { return seen.Tags == filter.Tags && seen.Sql == filter.Sql })
			if at < 0 {
				whole.Filters = append(whole.Filters, filter)
				continue
			}
			seen := whole.Filters[at]
			seen.Waiting, seen.AbsentMs = seen.Waiting+filter.Waiting, min(seen.AbsentMs, filter.AbsentMs)
		}
	}
	return whole
}

// Group sums a group's parts. It is nil for none.
func Group(parts []*apipb.Group) *apipb.Group {
	if len(parts) < 2 {
		return cmp.Or(parts...)
	}
	first := parts[0]
	whole := &apipb.Group{Name: first.Name, Config: first.Config, CreatedMs: first.CreatedMs}
	for _, part := range parts {
		whole.Backlog += part.Backlog
		whole.InFlight += part.InFlight
		whole.Finished += part.Finished
		whole.DeadLetters += part.DeadLetters
		whole.OldestAgeMs, whole.BroadcastClientCount = max(whole.OldestAgeMs, part.OldestAgeMs), max(whole.BroadcastClientCount, part.BroadcastClientCount)
		whole.Fault, whole.Unheard = cmp.Or(whole.Fault, part.Fault), cmp.Or(whole.Unheard, part.Unheard)
		whole.Classic = queuemap.MergeRosters([]*apipb.ClassicRoster{whole.Classic, part.Classic})
		whole.PartlyHidden, whole.DeadLettersHidden = whole.PartlyHidden || part.PartlyHidden, whole.DeadLettersHidden || part.DeadLettersHidden
		if part.LiteParentHidden {
			whole.Config, whole.LiteParentHidden = part.Config, true
		}
		whole.Topics, whole.ClientIds = append(whole.Topics, part.Topics...), append(whole.ClientIds, part.ClientIds...)
		whole.BroadcastClients = append(whole.BroadcastClients, part.BroadcastClients...)
	}
	if whole.DeadLettersHidden {
		whole.DeadLetters = 0
	}
	whole.Topics = byKey(whole.Topics, (*apipb.Progress).GetTopic, Progress)
	slices.Sort(whole.ClientIds)
	whole.ClientIds = slices.Compact(whole.ClientIds)
	mergeClients(whole)
	return whole
}

// mergeClients lists each broadcast client once, the greatest backlog first, as far as a reply holds them.
func mergeClients(group *apipb.Group) {
	clients := byKey(group.BroadcastClients, (*apipb.BroadcastClient).GetClientId, client)
	backlogs := map[string]uint64{}
	for _, client := range clients {
		for _, progress := range client.Topics {
			backlogs[client.ClientId] += progress.Backlog
		}
	}
	group.BroadcastClientCount = max(group.BroadcastClientCount, uint32(len(clients)))
	slices.SortStableFunc(clients, func(a, b *apipb.BroadcastClient) int { return cmp.Compare(backlogs[b.ClientId], backlogs[a.ClientId]) })
	group.BroadcastClients = withinReply(clients)
}

func client(parts []*apipb.BroadcastClient) *apipb.BroadcastClient {
	whole := parts[0]
	for _, part := range parts[1:] {
		whole.User, whole.ConnectedMs, whole.SilentMs = cmp.Or(whole.User, part.User), min(whole.ConnectedMs, part.ConnectedMs), min(whole.SilentMs, part.SilentMs)
		whole.Topics = append(whole.Topics, part.Topics...)
	}
	whole.Topics = byKey(whole.Topics, (*apipb.Progress).GetTopic, Progress)
	return whole
}

// withinReply keeps at least one item.
func withinReply[T interface{ SizeVT() int }](items []T) []T {
	bytes := 0
	for i, item := range items {
		if bytes += item.SizeVT(); bytes > limits.ReplyBytes && i > 0 {
			return items[:i]
		}
	}
	return items
}

// Schedules joins the shards' pages into one of at most limit. It ends where the first of them does,
// since that shard may have names before the others' next.
func Schedules(pages []*apipb.ScheduleList, limit int) *apipb.ScheduleList {
	if len(pages) < 2 {
		return cmp.Or(pages...)
	}
	var (
		all []*apipb.Schedule
		end string
	)
	for _, page := range pages {
		if all = append(all, page.Schedules...); page.NextPage != "" && (end == "" || page.NextPage < end) {
			end = page.NextPage
		}
	}
	slices.SortFunc(all, func(a, b *apipb.Schedule) int { return cmp.Compare(a.Name, b.Name) })
	all = slices.DeleteFunc(all, func(schedule *apipb.Schedule) bool { return end != "" && schedule.Name > end })
	kept := withinReply(all[:min(len(all), limit)])
	if len(kept) < len(all) {
		end = kept[len(kept)-1].Name
	}
	return &apipb.ScheduleList{Schedules: kept, NextPage: end}
}
