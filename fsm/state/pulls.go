package state

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// A pull carries neither its caller's id nor, from a push consumer, its filter. The id is known
// only once the connection has sent a heartbeat. The rest is in the roster.

// Reading is how a caller reads a queue.
type Reading int

const (
	// NotSubscribed says that no member stands behind the call.
	NotSubscribed Reading = iota
	// WithLeases is for a push consumer.
	WithLeases
	// Plainly is for a consumer that keeps or chooses its own offsets.
	Plainly
	// Ambiguous says that the members differ, and the caller could be any of them.
	Ambiguous
)

// CheckPullable refuses a group that has no cursor for classic consumers to share. It may be nil.
func CheckPullable(group *statepb.Group, topic string) error {
	switch config := group.GetConfig(); {
	case config.GetBroadcast():
		return refusal.SharedPullOfBroadcastGroup(group.Name)
	case config.GetLiteParent() == topic:
		return refusal.GroupIsLite(group.Name, topic)
	}
	return nil
}

// Puller returns the member that a call for a topic's queue comes from, or one that reads alike.
// The cursor may be nil.
func (v *View) Puller(group uint64, cursor *queue.Cursor, name *statepb.GroupQueue) (member *statepb.Consumer, _ Reading) {
	topic := name.GetTopic()
	if member = v.Roster.Member(group, name.GetClientId()); name.GetClientId() == "" {
		for _, other := range v.Roster.Members(group) {
			switch subscribed := roster.SubscriptionTo(other, topic); {
			case subscribed == nil:
			case member == nil:
				member = other
			case other.Kind != member.Kind || !filter.Same(subscribed.Filter, roster.SubscriptionTo(member, topic).Filter):
				return nil, Ambiguous
			}
		}
	}
	switch {
	// The caller has subscribed anew, or shares its id. It would drop what the member's filter gives it.
	case name.GetFingerprint() != 0 && name.GetFingerprint() != member.GetFingerprint():
		return nil, NotSubscribed
	case member != nil && member.Kind != statepb.ConsumerKind_CONSUMER_KIND_PUSH:
		return member, Plainly
	case roster.SubscriptionTo(member, topic) == nil:
		return nil, NotSubscribed
	// It may be a consumer that has lost its place, and would drop what another's filter gives it.
	case name.GetClientId() == "" && cursor != nil && cursor.FilterCount() > 1:
		return nil, Ambiguous
	}
	return member, WithLeases
}

// CommitsPlainly reports whether a commit in a topic's queue moves the position, rather than acking leases.
// In doubt it does not, since a push consumer's offset says nothing of what it was not given. The cursor may be nil.
func (v *View) CommitsPlainly(group uint64, cursor *queue.Cursor, name *statepb.GroupQueue) bool {
	if _, reading := v.Puller(group, cursor, name); reading != NotSubscribed {
		return reading == Plainly
	}
	members := v.Roster.Members(group)
	if len(members) == 0 {
		return cursor == nil || !cursor.PullsLease()
	}
	return !slices.ContainsFunc(members, func(m *statepb.Consumer) bool { return m.Kind == statepb.ConsumerKind_CONSUMER_KIND_PUSH })
}

// CommitFilter is the filter of the consumer that a plain commit comes from, as far as that is known.
func (v *View) CommitFilter(group uint64, cursor *queue.Cursor, command *statepb.Commit) *statepb.Filter {
	member, _ := v.Puller(group, cursor, command.Queue)
	return cmp.Or(command.Filter, roster.SubscriptionTo(member, command.Queue.GetTopic()).GetFilter())
}

// MemberFilters yields the filter of each classic member that shares a cursor.
func (v *View) MemberFilters(cursor *queue.Cursor) iter.Seq[*statepb.Filter] {
	return func(yield func(*statepb.Filter) bool) {
		for _, member := range v.Roster.Members(cursor.Group) {
			subscribed := roster.SubscriptionTo(member, v.Catalog.TopicsByID[cursor.Topic].Name)
			if subscribed != nil && roster.Shares(member) && !yield(subscribed.Filter) {
				return
			}
		}
	}
}

// PullOf completes a pull of a topic's queue. Only an orderly consumer locks a queue. Its last pull may
// outlast its lock, so a cursor that is ordered by queue stays orderly.
func (v *View) PullOf(cursor *queue.Cursor, command *statepb.Pull) queue.Pull {
	name := command.Queue
	locked := v.Roster.LockOn(cursor.Group, roster.Queue{Topic: name.Topic, ID: name.Id}) != nil
	return queue.Pull{From: command.From, Orderly: locked || cursor.OrdersByQueue()}
}

// Retries is a group's retry queue, as one member sees it. The queue is virtual: each delivery
// from it is a lease in the message's own topic, numbered by a counter in the group.
type Retries struct {
	// Holder is shared by the members that have the same topics, and so take turns at the queue.
	Holder  string
	Sources []RetrySource
}

// RetrySource is one of the member's topics.
type RetrySource struct {
	Cursor *queue.Cursor
	Filter *statepb.Filter
}

// RetriesOf is Puller for the retry queue, which is always read with leases. Its calls name no
// topic to check a grant against, so they stand only for a member of the caller's own user.
func (v *View) RetriesOf(group uint64, name *statepb.GroupQueue) (retries Retries, _ Reading) {
	member := v.Roster.Member(group, name.GetClientId())
	if name.GetClientId() == "" {
		for _, other := range v.Roster.Members(group) {
			switch {
			case other.User != name.GetUser() || !roster.Shares(other):
			case member == nil:
				member = other
			case !slices.EqualFunc(member.Subscriptions, other.Subscriptions, sameSubscription):
				return retries, Ambiguous
			}
		}
	}
	if member == nil || member.User != name.GetUser() {
		return retries, NotSubscribed
	}
	var topics strings.Builder
	for _, subscribed := range member.Subscriptions {
		topics.WriteString(subscribed.Topic + " ")
		topic, _ := v.Catalog.Topics.Get(subscribed.Topic)
		if cursor := v.Queues.Cursor(group, topic.GetId()); cursor != nil && !cursor.Lite() {
			retries.Sources = append(retries.Sources, RetrySource{cursor, subscribed.Filter})
		}
	}
	retries.Holder = fmt.Sprintf("%s%08x", retryHolderPrefix, uint32(filter.Hash(topics.String())))
	return retries, WithLeases
}

const retryHolderPrefix = "retry queue "

// IsRetryHolder tells the holder of a retry queue's leases from that of a topic's queue.
func IsRetryHolder(holder string) bool { return strings.HasPrefix(holder, retryHolderPrefix) }

func sameSubscription(a, b *statepb.Subscription) bool {
	return a.Topic == b.Topic && filter.Same(a.Filter, b.Filter)
}

// FirstHeld returns the source of the first delivery from a queue offset on that is not yet
// committed, or nil, and the queue offset of the first one from another source, or else end.
func (r Retries) FirstHeld(from, end uint64) (source *RetrySource, before uint64) {
	first, before := end, end
	for i := range r.Sources {
		switch at, found := r.Sources[i].Cursor.PulledBy(r.Holder).First(from); {
		case found && at < first:
			source, first, before = &r.Sources[i], at, first
		case found:
			before = min(before, at)
		}
	}
	return source, before
}

// RetryPosition is where a consumer that takes over a group's retry queue starts.
func (v *View) RetryPosition(group *statepb.Group) uint64 {
	position := group.GetRetryEnd()
	for cursor := range v.Queues.CursorsOf(group.GetId()) {
		for _, holder := range cursor.PulledHolders() {
			if first, _ := cursor.PulledBy(holder).First(0); IsRetryHolder(holder) {
				position = min(position, first)
			}
		}
	}
	return position
}

// youngBytes is the size up to which a topic counts as new. Replicas must agree on it.
const youngBytes = 4 << 30

// IsYoung reports whether a new classic group reads a topic from its start, even if it asks
// for the end. RocketMQ does so while a queue's first message is in memory, and applications
// rely on that whenever a producer starts before its consumer.
func IsYoung(index *queue.Index) bool {
	return index.First() == 0 && (index.Bytes() <= youngBytes || !index.HasGroups())
}
