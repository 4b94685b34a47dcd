// Package roster keeps the classic consumers of each group, and their locks on queues. It is
// part of the replicated state, and has no lock of its own.
//
// Everything is in memory, and written through to these rows of the KV store:
//
//	J g group                  statepb.RosterState
//	J m group client-id        statepb.Consumer
//	J l group queue topic      statepb.QueueLock
package roster

import (
	"maps"
	"slices"
	"strings"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Replicas must agree on these limits.
const (
	ConsumersInGroup   = 2_000
	ConsumersInCluster = 50_000
	// ConsumerBytes bounds the stored size of all members, which is mostly their subscriptions.
	ConsumerBytes = 64 << 20
	QueueLocks    = 100_000
)

// Table holds every group's members and locks.
type Table struct {
	kv     *kv.Store
	groups map[uint64]*group
	// readers counts, for each topic's name and each group, the members that subscribe to it.
	readers      map[string]map[uint64]int
	count, bytes int
	// byAge has every lock, in order of index.
	byAge *btree.BTreeG[*statepb.QueueLock]
}

type group struct {
	state *statepb.RosterState
	// members is in order of client id. It is copied on write, so it can be handed out.
	members []*statepb.Consumer
	// sharing counts the members that do not broadcast.
	sharing int
	locks   map[Queue]*statepb.QueueLock
}

func rows(kind byte) kv.Key { return kv.TableRoster.Key().Byte(kind) }

func memberKey(member *statepb.Consumer) kv.Key {
	return rows('m').Uint(member.GroupId).Text(member.ClientId)
}

// Load reads the table from the KV store.
func Load(store *kv.Store) *Table {
	t := &Table{
		kv: store, groups: make(map[uint64]*group), readers: make(map[string]map[uint64]int),
		byAge: btree.NewBTreeGOptions(older, btree.Options{NoLocks: true}),
	}
	kv.ScanValues(store, rows('g'), func(state *statepb.RosterState) { t.groupOrCreate(state.GroupId).state = state })
	kv.ScanValues(store, rows('m'), func(member *statepb.Consumer) {
		g := t.groupOrCreate(member.GroupId)
		g.members = append(g.members, member)
		t.tally(member, 1)
	})
	kv.ScanValues(store, rows('l'), t.listLock)
	return t
}

func (t *Table) groupOrCreate(id uint64) *group {
	if t.groups[id] == nil {
		t.groups[id] = &group{state: &statepb.RosterState{GroupId: id}, locks: make(map[Queue]*statepb.QueueLock)}
	}
	return t.groups[id]
}

// Members lists a group's members in order of client id. The caller must not change them, and
// may keep them: a change makes a new list.
func (t *Table) Members(groupID uint64) []*statepb.Consumer {
	if g := t.groups[groupID]; g != nil {
		return g.members
	}
	return nil
}

func search(members []*statepb.Consumer, clientID string) (int, bool) {
	return slices.BinarySearchFunc(members, clientID, func(m *statepb.Consumer, id string) int { return strings.Compare(m.ClientId, id) })
}

// Member returns one member, or nil.
func (t *Table) Member(groupID uint64, clientID string) *statepb.Consumer {
	return Find(t.Members(groupID), clientID)
}

// Find is Member for a list that Members returned.
func Find(members []*statepb.Consumer, clientID string) *statepb.Consumer {
	if i, found := search(members, clientID); found {
		return members[i]
	}
	return nil
}

// ChangedClock is when a member last joined, changed or left a group, on the lease clock.
func (t *Table) ChangedClock(groupID uint64) int64 {
	if g := t.groups[groupID]; g != nil {
		return g.state.ChangedClock
	}
	return 0
}

// OnlyBroadcasts reports whether a group has members, and they all broadcast.
func (t *Table) OnlyBroadcasts(groupID uint64) bool {
	g := t.groups[groupID]
	return g != nil && len(g.members) > 0 && g.sharing == 0
}

// Groups lists the groups that have members, in no fixed order.
func (t *Table) Groups() (ids []uint64) {
	for id, g := range t.groups {
		if len(g.members) > 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

// Readers lists, in order, the groups in which some member subscribes to a topic's name.
func (t *Table) Readers(topic string) []uint64 { return slices.Sorted(maps.Keys(t.readers[topic])) }

// Counts returns how many members and locks there are.
func (t *Table) Counts() (members, locks int) { return t.count, t.byAge.Len() }

// CheckRoom refuses a member, new or changed, that would pass a limit.
func (t *Table) CheckRoom(groupName string, member *statepb.Consumer) error {
	old := t.Member(member.GroupId, member.ClientId)
	switch bytes := t.bytes - old.SizeVT() + member.SizeVT(); {
	case old == nil && len(t.Members(member.GroupId)) >= ConsumersInGroup:
		return refusal.TooManyConsumersInGroup(groupName, ConsumersInGroup)
	case old == nil && t.count >= ConsumersInCluster:
		return refusal.TooManyConsumers(ConsumersInCluster)
	case bytes > ConsumerBytes && bytes > t.bytes:
		return refusal.SubscriptionsTooLarge(bytes, ConsumerBytes)
	}
	return nil
}

// Put adds a member, or replaces the one with its client id.
func (t *Table) Put(member *statepb.Consumer, clock int64) {
	g := t.groupOrCreate(member.GroupId)
	i, found := search(g.members, member.ClientId)
	after := g.members[i:]
	if found {
		t.tally(after[0], -1)
		after = after[1:]
	}
	t.tally(member, 1)
	t.kv.Write(memberKey(member), member)
	t.setMembers(g, slices.Concat(g.members[:i], []*statepb.Consumer{member}, after), clock)
}

// Remove takes out a member that Member returned. Its locks count their age from this log index.
func (t *Table) Remove(member *statepb.Consumer, clock int64, index uint64) {
	g := t.groups[member.GroupId]
	i, _ := search(g.members, member.ClientId)
	t.tally(member, -1)
	t.kv.Delete(memberKey(member))
	t.setMembers(g, slices.Concat(g.members[:i], g.members[i+1:]), clock)
	for _, lock := range g.locks {
		if lock.ClientId == member.ClientId {
			left := lock.CloneVT()
			left.Index, left.Departed = index, true
			t.Lock(left)
		}
	}
}

func (t *Table) setMembers(g *group, members []*statepb.Consumer, clock int64) {
	g.members, g.state.ChangedClock = members, clock
	t.kv.Write(rows('g').Uint(g.state.GroupId), g.state)
}

// tally counts a member in, with a sign of 1, or out, with -1.
func (t *Table) tally(member *statepb.Consumer, sign int) {
	t.count, t.bytes = t.count+sign, t.bytes+sign*member.SizeVT()
	if Shares(member) {
		t.groups[member.GroupId].sharing += sign
	}
	for _, subscription := range member.Subscriptions {
		groups := t.readers[subscription.Topic]
		if groups == nil {
			groups = make(map[uint64]int)
			t.readers[subscription.Topic] = groups
		}
		if groups[member.GroupId] += sign; groups[member.GroupId] == 0 {
			delete(groups, member.GroupId)
		}
		if len(groups) == 0 {
			delete(t.readers, subscription.Topic)
		}
	}
}

// DeleteGroup drops a group's members and locks.
func (t *Table) DeleteGroup(groupID uint64) {
	g := t.groups[groupID]
	if g == nil {
		return
	}
	for _, member := range g.members {
		t.tally(member, -1)
		t.kv.Delete(memberKey(member))
	}
	for _, lock := range g.locks {
		t.Unlock(lock)
	}
	t.kv.Delete(rows('g').Uint(groupID))
	delete(t.groups, groupID)
}

// Clear drops every member and lock.
func (t *Table) Clear() {
	for id := range t.groups {
		t.DeleteGroup(id)
	}
}

// Shares reports whether a member shares its group's messages with the others.
func Shares(member *statepb.Consumer) bool {
	return member.Kind != statepb.ConsumerKind_CONSUMER_KIND_BROADCAST
}

// SubscriptionTo returns a member's subscription to a topic, or nil.
func SubscriptionTo(member *statepb.Consumer, topic string) *statepb.Subscription {
	all := member.GetSubscriptions()
	if i, found := slices.BinarySearchFunc(all, topic, func(s *statepb.Subscription, name string) int { return strings.Compare(s.Topic, name) }); found {
		return all[i]
	}
	return nil
}
