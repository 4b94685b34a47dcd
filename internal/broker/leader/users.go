package leader

import (
	"cmp"
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/shardid"
)

// userCalls reads and changes the users.
type userCalls struct{ *term }

// ListUsers returns a page of users, without their secrets.
func (u userCalls) ListUsers(_ context.Context, page *apipb.Page) (*apipb.UserList, error) {
	return &apipb.UserList{Users: u.fsm.Users(page)}, nil
}

// UsersIndex returns the index of the latest change to a user, and after the split its revision.
func (u userCalls) UsersIndex(context.Context, *apipb.Empty) (*statepb.Result, error) {
	return &statepb.Result{Index: u.fsm.UsersIndex(), Revision: u.fsm.Sharding().GetUsersRevision()}, nil
}

// ChangeUser applies a change to a user once.
func (u userCalls) ChangeUser(ctx context.Context, change *statepb.ChangeUser) (*statepb.Result, error) {
	return u.shard.Propose(ctx, &statepb.Command{RequestId: requestID(ctx), Kind: &statepb.Command_ChangeUser{ChangeUser: change}})
}

// ChangeMonitor is ChangeUser under a name that older leaders refuse.
func (u userCalls) ChangeMonitor(ctx context.Context, change *statepb.ChangeUser) (*statepb.Result, error) {
	return u.ChangeUser(ctx, change)
}

// callerOf takes the user that a secured node has put in a request. A shard's leader has the users
// from its node's replica of the catalog, which may be behind the one that an earlier leader followed.
func callerOf(t *term, user string) (access.Caller, error) {
	if user == "" {
		return access.Caller{}, nil
	}
	catalog := t.catalog()
	if own, theirs := t.fsm.Sharding(), catalog.Sharding(); own != nil && (theirs.GetShard() != shardid.Catalog || theirs.UsersRevision < own.UsersRevision) {
		return access.AsUser(&statepb.User{Name: user}), errBehind
	}
	return access.AsUser(cmp.Or(catalog.User(user), &statepb.User{Name: user})), nil
}
