package roster

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A lock has no end on the lease clock, which jumps when the wall clocks step forward. It lasts
// until its holder frees it, or an ExpireLocks command does.

// Queue names a queue within a group. The retry queue has an empty topic.
type Queue struct {
	Topic string
	ID    uint32
}

// QueueOf converts a queue's name.
func QueueOf(name *statepb.QueueName) Queue { return Queue{Topic: name.GetTopic(), ID: name.GetId()} }

func lockKey(lock *statepb.QueueLock) kv.Key {
	return rows('l').Uint(lock.GroupId, uint64(lock.Queue.GetId())).Text(lock.Queue.GetTopic())
}

func older(a, b *statepb.QueueLock) bool {
	return cmp.Or(
		cmp.Compare(a.Index, b.Index), cmp.Compare(a.GroupId, b.GroupId),
		strings.Compare(a.Queue.GetTopic(), b.Queue.GetTopic()), cmp.Compare(a.Queue.GetId(), b.Queue.GetId()),
	) < 0
}

// LockOn returns a queue's lock, or nil. The caller must not change it.
func (t *Table) LockOn(groupID uint64, queue Queue) *statepb.QueueLock {
	if g := t.groups[groupID]; g != nil {
		return g.locks[queue]
	}
	return nil
}

// SameProcess reports whether two calls under one client id are known to come from one consumer.
func SameProcess(a, b *statepb.ConsumerProcess) bool {
	return a.GetConnection() == b.GetConnection() || a.GetStartedMs() != 0 && a.GetStartedMs() == b.GetStartedMs()
}

// LocksByClient counts the locks that each client holds in a group.
func (t *Table) LocksByClient(groupID uint64) map[string]uint32 {
	counts := make(map[string]uint32)
	if g := t.groups[groupID]; g != nil {
		for _, lock := range g.locks {
			counts[lock.ClientId]++
		}
	}
	return counts
}

// Lock stores a lock, in place of any on its queue.
func (t *Table) Lock(lock *statepb.QueueLock) {
	t.listLock(lock)
	t.kv.Write(lockKey(lock), lock)
}

func (t *Table) listLock(lock *statepb.QueueLock) {
	g, queue := t.groupOrCreate(lock.GroupId), QueueOf(lock.Queue)
	if old := g.locks[queue]; old != nil {
		t.byAge.Delete(old)
	}
	g.locks[queue] = lock
	t.byAge.Set(lock)
}

// Unlock frees a lock that the table holds.
func (t *Table) Unlock(lock *statepb.QueueLock) {
	t.byAge.Delete(lock)
	delete(t.groups[lock.GroupId].locks, QueueOf(lock.Queue))
	t.kv.Delete(lockKey(lock))
}

// Expired returns up to limit of the locks that a command frees, oldest first.
func (t *Table) Expired(command *statepb.ExpireLocks, limit int) (expired []*statepb.QueueLock) {
	t.byAge.Scan(func(lock *statepb.QueueLock) bool {
		if lock.Index > max(command.Through, command.DepartedThrough) {
			return false
		}
		if lock.Index <= command.Through || lock.Departed || t.Member(lock.GroupId, lock.ClientId) == nil {
			expired = append(expired, lock)
		}
		return len(expired) < limit
	})
	return expired
}
