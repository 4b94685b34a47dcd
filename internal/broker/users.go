package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"time"

	"github.com/ferrymq/ferry/internal/broker/leader"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

var (
	listUsersCall     = onLeader(forwardpb.LeaderServer.ListUsers)
	changeUserCall    = onLeader(forwardpb.LeaderServer.ChangeUser)
	changeMonitorCall = onLeader(forwardpb.LeaderServer.ChangeMonitor)
)

// userAdmin is the calls that manage users.
type userAdmin struct{ router *router }

// CreateUser makes a user.
func (u *userAdmin) CreateUser(ctx context.Context, request *apipb.CreateUserRequest) (*apipb.User, error) {
	return withSecret(request.Secret, func(secret string) (*apipb.User, error) {
		create := &apipb.CreateUserRequest{Name: request.Name, Secret: secret, First: request.First}
		return u.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Create{Create: create}},
			access.CheckName(request.Name), access.CheckSecret(secret))
	})
}

// RotateSecret gives a user a new secret.
func (u *userAdmin) RotateSecret(ctx context.Context, request *apipb.RotateRequest) (*apipb.User, error) {
	if request.Secret == "" && u.router.split() { // Only a call that succeeds can return the secret that it makes.
		if err := u.tellShards(ctx); err != nil {
			return nil, fault.New(apipb.Code_UNAVAILABLE, "the secret has not been changed; while a shard is down, give the new one with --secret-from; %v", err)
		}
	}
	return withSecret(request.Secret, func(secret string) (*apipb.User, error) {
		rotate := &apipb.RotateRequest{Name: request.Name, Secret: secret, GraceMs: request.GraceMs}
		return u.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Rotate{Rotate: rotate}},
			access.CheckName(request.Name), access.CheckSecret(secret),
			limits.CheckMillis(apipb.Code_BAD_REQUEST, "the grace", request.GraceMs, 0, limits.LongestDuration))
	})
}

// ChangeGrant gives a user a grant, or takes one away.
func (u *userAdmin) ChangeGrant(ctx context.Context, request *apipb.GrantRequest) (*apipb.User, error) {
	return u.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Grant{Grant: request}},
		access.CheckName(request.Name), access.CheckGrant(request))
}

// DeleteUser removes a user.
func (u *userAdmin) DeleteUser(ctx context.Context, name *apipb.Name) (*apipb.Empty, error) {
	_, err := u.changeUser(ctx, &statepb.ChangeUser{Change: &statepb.ChangeUser_Delete{Delete: name}}, access.CheckName(name.Name))
	return &apipb.Empty{}, err
}

// ListUsers returns a page of users, without their secrets.
func (u *userAdmin) ListUsers(ctx context.Context, page *apipb.Page) (*apipb.UserList, error) {
	return listUsersCall.onMeta(ctx, u.router, page)
}

// changeUser returns once no node can still admit calls by the old record.
func (u *userAdmin) changeUser(ctx context.Context, change *statepb.ChangeUser, checks ...error) (*apipb.User, error) {
	if err := cmp.Or(checks...); err != nil {
		return nil, err
	}
	method := changeUserCall
	if change.GetGrant().GetGrant().GetRight() == apipb.Right_RIGHT_MONITOR {
		method = changeMonitorCall
	}
	result, err := method.onMeta(ctx, u.router, known(change))
	if err != nil {
		return nil, err
	}
	if u.router.split() {
		onlyAdds := change.GetCreate() != nil || change.GetGrant() != nil && !change.GetGrant().Revoke
		if err := u.tellShards(ctx); err != nil && !onlyAdds {
			return nil, afterEffect(err, "the change is stored, but until every shard has it, which takes no further step, "+
				"a node that is cut off from the catalog may admit the user as before")
		}
	}
	time.Sleep(usersLease)
	return result.GetUser().CloneVT(), nil // The state machine keeps the result for retries.
}

// tellShards has every shard follow the catalog's latest change, and returns the error of one that does not.
func (u *userAdmin) tellShards(ctx context.Context) error {
	all, err := locateCall.call(ctx, u.router.meta(), &forwardpb.Use{})
	if err != nil {
		return err
	}
	_, errs := onAnswering(leader.WithRevision(ctx, all.Revision), u.router.dispatchersOf(all), func(ctx context.Context, shard *dispatcher) (*statepb.Result, error) {
		return usersIndexCall.call(ctx, shard, &apipb.Empty{})
	})
	return cmp.Or(errs...)
}

// withSecret generates a secret if given is empty, and adds it to the answer.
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
