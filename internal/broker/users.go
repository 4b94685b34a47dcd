package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

var (
	// It is not part of changeMethod, so that a leader from before users refuses it.
	changeUserMethod = define("change-user", (*tenure).changeUser)
	// A leader from before feature level 3 refuses this one, where it would store a
	// right that it does not know.
	changeMonitorMethod = define("change-monitor", (*tenure).changeUser)
	usersMethod         = defineRead("users", func(t *tenure, page *apipb.Page) (*apipb.UserList, error) {
		return &apipb.UserList{Users: t.fsm.Users(page)}, nil
	})
)

func (t *tenure) changeUser(ctx context.Context, id []byte, change *statepb.ChangeUser) (*statepb.Result, error) {
	return t.cluster.Propose(ctx, &statepb.Command{RequestId: id, Kind: &statepb.Command_ChangeUser{ChangeUser: change}})
}

// changeUser returns once no node can still go by what it was before.
func (b *Broker) changeUser(ctx context.Context, change *statepb.ChangeUser, checks ...error) (*apipb.User, error) {
	if err := cmp.Or(checks...); err != nil {
		return nil, err
	}
	method := changeUserMethod
	if change.GetGrant().GetGrant().GetRight() == apipb.Right_RIGHT_MONITOR {
		method = changeMonitorMethod
	}
	result, err := method.call(ctx, b, known(change))
	if err != nil {
		return nil, err
	}
	time.Sleep(usersLease)
	return result.GetUser().CloneVT(), nil // The state machine remembers the result.
}

// withSecret makes up a secret if given is empty, and adds it to the answer.
func withSecret(given string, change func(secret string) (*apipb.User, error)) (*apipb.User, error) {
	if given != "" {
		return change(given)
	}
	secret := rand.Text()
	user, err := change(secret)
	if err == nil {
		user.Secret = secret
	}
	return user, err
}

// CreateUser makes a user.
func (b *Broker) CreateUser(ctx context.Context, request *apipb.CreateUserRequest) (*apipb.User, error) {
	return withSecret(request.Secret, func(secret string) (*apipb.User, error) {
		create := &apipb.CreateUserRequest{Name: request.Name, Secret: secret, First: request.First}
		return b.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Create{Create: create}},
			access.CheckName(request.Name), access.CheckSecret(secret))
	})
}

// RotateSecret gives a user a new secret.
func (b *Broker) RotateSecret(ctx context.Context, request *apipb.RotateRequest) (*apipb.User, error) {
	return withSecret(request.Secret, func(secret string) (*apipb.User, error) {
		rotate := &apipb.RotateRequest{Name: request.Name, Secret: secret, GraceMs: request.GraceMs}
		return b.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Rotate{Rotate: rotate}},
			access.CheckName(request.Name), access.CheckSecret(secret),
			limits.CheckMillis(apipb.Code_BAD_REQUEST, "the grace", request.GraceMs, 0, limits.LongestDuration))
	})
}

// ChangeGrant gives a user a grant, or takes one away.
func (b *Broker) ChangeGrant(ctx context.Context, request *apipb.GrantRequest) (*apipb.User, error) {
	return b.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Grant{Grant: request}},
		access.CheckName(request.Name), access.CheckGrant(request))
}

// DeleteUser removes a user.
func (b *Broker) DeleteUser(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	_, err := b.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Delete{Delete: name}}, access.CheckName(name.Name))
	return &apipb.Empty{}, err
}

// ListUsers returns a page of users, without their secrets.
func (b *Broker) ListUsers(ctx context.Context, page *apipb.Page) (*apipb.UserList, error) {
	return usersMethod.call(ctx, b, page)
}
