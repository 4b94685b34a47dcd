package fsm

import (
	"errors"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// userTable is replaced, never changed, since every call reads it without a lock.
type userTable struct {
	byName map[string]*statepb.User
	index  uint64
}

func userKey(name string) kv.Key { return kv.TableUsers.Key().Text(name) }

func (f *FSM) loadUsers() {
	table := &userTable{byName: make(map[string]*statepb.User), index: f.root.UsersIndex}
	f.keyed.ScanPrefix(kv.TableUsers.Key(), func(_ kv.Key, value []byte) bool {
		user := &statepb.User{}
		f.keyed.Fail(user.UnmarshalVT(value))
		table.byName[user.Name] = user
		return true
	})
	f.users.Store(table)
}

// User returns a user with its secrets, or nil. The caller must not change it.
func (f *FSM) User(name string) *statepb.User { return f.users.Load().byName[name] }

// UsersIndex is the log index of the last change to a user that is applied here.
func (f *FSM) UsersIndex() uint64 { return f.users.Load().index }

// Users returns a page of users in name order, without their secrets.
func (f *FSM) Users(page *apipb.Page) (users []*apipb.User) {
	byName := f.users.Load().byName
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if name > page.After && len(users) < min(pageSize(page.Limit), access.UsersInPage) {
			users = append(users, describeUser(byName[name]))
		}
	}
	return users
}

func describeUser(user *statepb.User) *apipb.User {
	described := &apipb.User{Name: user.Name, Grants: user.Grants, CreatedMs: user.CreatedMs, SecretMs: user.SecretMs}
	if user.PreviousSecret != "" {
		described.GraceUntilMs = new(user.GraceUntilMs)
	}
	return described
}

func (f *FSM) changeUser(command *statepb.ChangeUser, result *statepb.Result) (err error) {
	var user *statepb.User
	switch change := command.Change.(type) {
	case *statepb.ChangeUser_Create:
		user, err = f.newUser(change.Create)
	case *statepb.ChangeUser_Rotate:
		if user, err = f.copyOfUser(change.Rotate.Name); err == nil {
			rotate(user, change.Rotate, f.root.StampMs)
		}
	case *statepb.ChangeUser_Grant:
		if user, err = f.copyOfUser(change.Grant.Name); err == nil {
			user.Grants, err = access.ChangeGrants(user.Grants, change.Grant)
		}
	case *statepb.ChangeUser_Delete:
		user, err = f.copyOfUser(change.Delete.Name)
	default:
		f.keyed.Fail(errors.New("a change to a user is unknown to this program; run a newer Ferry"))
		return nil
	}
	if err != nil {
		return err
	}
	table := &userTable{byName: maps.Clone(f.users.Load().byName), index: result.Index}
	if command.GetDelete() != nil {
		delete(table.byName, user.Name)
		f.keyed.Delete(userKey(user.Name))
	} else {
		table.byName[user.Name], result.User = user, describeUser(user)
		f.keyed.Write(userKey(user.Name), user)
	}
	f.root.UsersIndex = table.index
	f.users.Store(table)
	return nil
}

func (f *FSM) newUser(request *apipb.CreateUserRequest) (*statepb.User, error) {
	switch users := f.users.Load().byName; {
	case request.First && len(users) > 0:
		return nil, fault.New(apipb.Code_ALREADY_EXISTS, "the cluster has users already; see `ferry user list`")
	case users[request.Name] != nil:
		return nil, fault.New(apipb.Code_ALREADY_EXISTS, "user %q exists already; `ferry user rotate %s` gives it a new secret", request.Name, request.Name)
	case len(users) >= access.Users:
		return nil, fault.New(apipb.Code_LIMIT_REACHED, "the cluster has %d users, which is the limit; remove one with `ferry user remove`", len(users))
	}
	user := &statepb.User{Name: request.Name, Secret: request.Secret, CreatedMs: f.root.StampMs, SecretMs: f.root.StampMs}
	if request.First {
		user.Grants = []*apipb.Grant{{Right: apipb.Right_RIGHT_ADMIN, Topics: access.Everything, Groups: access.Everything}}
	}
	return user, nil
}

func (f *FSM) copyOfUser(name string) (*statepb.User, error) {
	if user := f.User(name); user != nil {
		return user.CloneVT(), nil
	}
	return nil, fault.New(apipb.Code_NOT_FOUND, "user %q does not exist; see `ferry user list`", name)
}

func rotate(user *statepb.User, request *apipb.RotateRequest, now int64) {
	user.PreviousSecret, user.GraceUntilMs = "", 0
	if request.GraceMs > 0 {
		user.PreviousSecret, user.GraceUntilMs = user.Secret, now+request.GraceMs
	}
	user.Secret, user.SecretMs = request.Secret, now
}

// upgradeUsers gives the monitor right to each user that has no grant. Before feature
// level 3, that is how a user for Prometheus was made.
func (f *FSM) upgradeUsers() {
	for name, user := range f.users.Load().byName {
		if len(user.Grants) == 0 {
			user = user.CloneVT()
			user.Grants = []*apipb.Grant{{Right: apipb.Right_RIGHT_MONITOR}}
			f.keyed.Write(userKey(name), user)
		}
	}
	f.loadUsers()
}
