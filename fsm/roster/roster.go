// Package roster keeps the classic consumers of each group, and their locks on queues. It is
// part of the replicated state, and has no lock of its own.
package roster

import (
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Table holds every group's members and locks.
type Table struct {
	groups map[uint64]*group
}

type group struct {
	// members is in order of client id.
	members      []*statepb.Consumer
	changedClock int64
	// locks has when each lock ends.
	locks map[Queue]int64
}

// Queue names a queue within a group. The retry queue has an empty topic.
type Queue struct {
	Topic string
	ID    uint32
}

// Members lists a group's members in order of client id. The caller must not change them.
func (t *Table) Members(groupID uint64) []*statepb.Consumer {
	if g := t.groups[groupID]; g != nil {
		return g.members
	}
	return nil
}

// Member returns one member, or nil.
func (t *Table) Member(groupID uint64, clientID string) *statepb.Consumer {
	members := t.Members(groupID)
	if i, found := slices.BinarySearchFunc(members, clientID, func(m *statepb.Consumer, id string) int { return strings.Compare(m.ClientId, id) }); found {
		return members[i]
	}
	return nil
}

// ChangedClock is when a member last joined or left a group, on the lease clock.
func (t *Table) ChangedClock(groupID uint64) int64 {
	if g := t.groups[groupID]; g != nil {
		return g.changedClock
	}
	return 0
}

// Locked reports whether some client holds a queue's lock at a time on the lease clock.
func (t *Table) Locked(groupID uint64, queue Queue, clock int64) bool {
	g := t.groups[groupID]
	return g != nil && g.locks[queue] > clock
}
