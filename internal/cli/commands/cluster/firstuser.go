package cluster

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// firstUser creates a secured cluster's first administrator. Its state lasts across the retries of
// one `cluster init`.
type firstUser struct {
	secretOut string
	// outcomeUnknown is set if an attempt may have created the user, but its reply, with the
	// secret, was lost.
	outcomeUnknown bool
}

// create returns a nil user if the cluster already has users.
func (f *firstUser) create(ctx context.Context, cluster *adminclient.Client) (*apipb.User, error) {
	user, err := cluster.CreateUser(ctx, &apipb.CreateUserRequest{Name: access.FirstAdministrator, First: true})
	f.outcomeUnknown = f.outcomeUnknown || adminclient.MayHaveHappened(err)
	switch {
	case fault.CodeOf(err) != apipb.Code_ALREADY_EXISTS:
		return user, err
	case f.outcomeUnknown: // Rotating the secret here could lock out an existing administrator.
		return nil, fmt.Errorf("the cluster is ready and has users, but an answer was lost; if you lack the secret of %s, run `ferry user rotate %s`",
			access.FirstAdministrator, access.FirstAdministrator)
	}
	return nil, nil
}
