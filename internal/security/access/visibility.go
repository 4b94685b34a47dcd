package access

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Grants returns the grants that limit which topics the caller sees, or nil if the caller sees all.
func (c Caller) Grants() []*apipb.Grant {
	if c.SeesTopic(Everything) {
		return nil
	}
	return c.user.Grants
}

// WithGrants rebuilds a Caller from the result of Grants, on another node.
func WithGrants(grants []*apipb.Grant) Caller {
	if len(grants) == 0 {
		return Caller{}
	}
	return Caller{user: &statepb.User{Grants: grants}}
}

// SeesTopic reports whether the caller may know of a topic.
func (c Caller) SeesTopic(name string) bool { return c.May(Any().Topic(name)) }

// SeesGroup reports whether the caller may know of a group.
func (c Caller) SeesGroup(name string) bool { return c.May(Any().Group(name)) }

// Prefixes narrows a search for the topics and the groups that the caller may know of. Each list is
// in order, and each such name starts with exactly one of its prefixes.
func (c Caller) Prefixes() (topics, groups []string) {
	if c.user == nil {
		return []string{""}, []string{""}
	}
	for _, grant := range c.user.Grants {
		topics, groups = append(topics, grant.Topics), append(groups, grant.Groups)
		if grant.Right == apipb.Right_RIGHT_ADMIN {
			topics = append(topics, limits.DeadLetterPrefix+grant.Groups)
		}
	}
	return prefixesOf(topics), prefixesOf(groups)
}

func prefixesOf(patterns []string) (prefixes []string) {
	var all []string
	for _, pattern := range patterns {
		if prefix, _, _ := strings.Cut(pattern, "*"); pattern != "" {
			all = append(all, prefix)
		}
	}
	slices.Sort(all)
	for _, prefix := range all {
		if len(prefixes) == 0 || !strings.HasPrefix(prefix, prefixes[len(prefixes)-1]) {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// SeesHolder reports whether the caller may know who holds a topic's messages.
func (c Caller) SeesHolder(holder *apipb.Holder) bool {
	return c.SeesTopic(holder.Topic) && (holder.Group == "" || c.SeesGroup(holder.Group))
}

// NarrowTopic removes from a topic the groups that the caller may not know of.
func (c Caller) NarrowTopic(topic *apipb.Topic) {
	if all := len(topic.Readers); all > 0 {
		topic.Readers = slices.DeleteFunc(topic.Readers, func(reader *apipb.Progress) bool { return !c.SeesGroup(reader.Group) })
		topic.PartlyHidden = len(topic.Readers) < all
	}
	if topic.Holder != nil && !c.SeesHolder(topic.Holder) {
		topic.Holder, topic.PartlyHidden = nil, true
	}
}

// NarrowGroup removes the topics that the caller may not see from a group and its totals.
// Messages that the group points to are cloned, not modified.
func (c Caller) NarrowGroup(group *apipb.Group) {
	c.narrowClassic(group)
	if parent := group.Config.GetLiteParent(); parent != "" && !c.SeesTopic(parent) {
		group.Config, group.PartlyHidden, group.LiteParentHidden = group.Config.CloneVT(), true, true
		group.Config.LiteParent = new("")
	}
	hidden := func(read *apipb.Progress) bool { return !c.SeesTopic(read.Topic) }
	if !slices.ContainsFunc(group.Topics, hidden) {
		return
	}
	group.Topics, group.PartlyHidden = slices.DeleteFunc(slices.Clone(group.Topics), hidden), true
	group.BroadcastClients = slices.Clone(group.BroadcastClients)
	for i, client := range group.BroadcastClients {
		group.BroadcastClients[i] = client.CloneVT()
		group.BroadcastClients[i].Topics = slices.DeleteFunc(group.BroadcastClients[i].Topics, hidden)
	}
	group.Backlog, group.InFlight, group.Finished, group.OldestAgeMs = 0, 0, 0, 0
	if group.Fault.GetCode() != apipb.Code_UNAVAILABLE { // That one is a shard's, and no topic's.
		group.Fault = nil
	}
	for _, read := range group.Topics {
		group.Backlog += read.Backlog
		group.InFlight += read.InFlight
		group.Finished += read.Finished
		group.OldestAgeMs = max(group.OldestAgeMs, read.OldestAgeMs)
		group.Fault = cmp.Or(group.Fault, read.Fault)
	}
	// Dead letters are not counted per topic, so show the count only to a caller that can
	// read them all.
	if !c.SeesTopic(limits.DeadLetterPrefix + group.Name) {
		group.DeadLetters, group.DeadLettersHidden = 0, true
	}
}
