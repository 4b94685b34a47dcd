package fsm

import (
	"errors"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/internal/security/access"
)

// userHandler creates, changes and deletes users.
type userHandler struct{ state *state.State }

func (h *userHandler) change(command *statepb.ChangeUser, result *statepb.Result) (err error) {
	s := h.state
	var user *statepb.User
	switch change := command.Change.(type) {
	case *statepb.ChangeUser_Create:
		user, err = h.newUser(change.Create)
	case *statepb.ChangeUser_Rotate:
		if user, err = h.copyOf(change.Rotate.Name); err == nil {
			rotate(user, change.Rotate, s.Root.StampMs)
		}
	case *statepb.ChangeUser_Grant:
		if user, err = h.copyOf(change.Grant.Name); err == nil {
			user.Grants, err = access.ChangeGrants(user.Grants, change.Grant)
		}
	case *statepb.ChangeUser_Delete:
		user, err = h.copyOf(change.Delete.Name)
	default:
		err = errors.New("a change to a user is unknown to this program; run a newer Ferry")
	}
	if err != nil {
		return err
	}
	if s.Root.UsersIndex = result.Index; command.GetDelete() != nil {
		s.Users.Delete(result.Index, user.Name)
	} else {
		s.Users.Put(result.Index, user)
		result.User = state.DescribeUser(user)
	}
	return nil
}

func (h *userHandler) newUser(request *apipb.CreateUserRequest) (*statepb.User, error) {
	switch users := h.state.Users.All(); {
	case request.First && len(users) > 0:
		return nil, refusal.FirstUserExists()
	case users[request.Name] != nil:
		return nil, refusal.UserExists(request.Name)
	case len(users) >= access.Users:
		return nil, refusal.TooManyUsers(len(users))
	}
	now := h.state.Root.StampMs
	user := &statepb.User{Name: request.Name, Secret: request.Secret, CreatedMs: now, SecretMs: now}
	if request.First {
		user.Grants = []*apipb.Grant{{Right: apipb.Right_RIGHT_ADMIN, Topics: access.Everything, Groups: access.Everything}}
	}
	return user, nil
}

func (h *userHandler) copyOf(name string) (*statepb.User, error) {
	if user := h.state.Users.All()[name]; user != nil {
		return user.CloneVT(), nil
	}
	return nil, refusal.UserNotFound(name)
}

func rotate(user *statepb.User, request *apipb.RotateRequest, now int64) {
	user.PreviousSecret, user.GraceUntilMs = "", 0
	if request.GraceMs > 0 {
		user.PreviousSecret, user.GraceUntilMs = user.Secret, now+request.GraceMs
	}
	user.Secret, user.SecretMs = request.Secret, now
}

// upgrade gives the monitor right to each user that has no grant. Below feature level 3,
// such a user is how Prometheus gets access.
func (h *userHandler) upgrade() {
	var monitors []*statepb.User
	for _, user := range h.state.Users.All() {
		if len(user.Grants) == 0 {
			user = user.CloneVT()
			user.Grants = []*apipb.Grant{{Right: apipb.Right_RIGHT_MONITOR}}
			monitors = append(monitors, user)
		}
	}
	h.state.Users.Put(h.state.Root.UsersIndex, monitors...)
}
