package state

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Users is the users of a secured cluster, written through to the KV store. Every call
// looks its user up, so the table is copied on write and reads are lock-free.
type Users struct {
	kv    *kv.Store
	table atomic.Pointer[userTable]
}

type userTable struct {
	byName map[string]*statepb.User
	index  uint64
}

func userKey(name string) kv.Key { return kv.TableUsers.Key().Text(name) }

func (u *Users) load(store *kv.Store, index uint64) {
	table := &userTable{byName: make(map[string]*statepb.User), index: index}
	kv.ScanValues(store, kv.TableUsers.Key(), func(user *statepb.User) { table.byName[user.Name] = user })
	u.kv = store
	u.table.Store(table)
}

// All returns the users by name, with their secrets. The caller must not change them.
func (u *Users) All() map[string]*statepb.User { return u.table.Load().byName }

// Index is the log index of the last change to a user.
func (u *Users) Index() uint64 { return u.table.Load().index }

// Put adds or replaces users, as of a log index.
func (u *Users) Put(index uint64, users ...*statepb.User) {
	table := &userTable{byName: maps.Clone(u.All()), index: index}
	for _, user := range users {
		table.byName[user.Name] = user
		u.kv.Write(userKey(user.Name), user)
	}
	u.table.Store(table)
}

// Delete removes a user, as of a log index.
func (u *Users) Delete(index uint64, name string) {
	table := &userTable{byName: maps.Clone(u.All()), index: index}
	delete(table.byName, name)
	u.kv.Delete(userKey(name))
	u.table.Store(table)
}

// DeleteRows drops shard 0's users once the catalog has them. The table stays until the next load,
// for the calls that this node admits before it has turned to the catalog.
func (u *Users) DeleteRows() { u.kv.DeletePrefix(kv.TableUsers.Key()) }

// Page describes a page of users, in name order.
func (u *Users) Page(page *apipb.Page) (users []*apipb.User) {
	byName := u.All()
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if name > page.After && len(users) < min(limits.PageSize(page.Limit), access.UsersInPage) {
			users = append(users, DescribeUser(byName[name]))
		}
	}
	return users
}
