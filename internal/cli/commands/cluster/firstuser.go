package cluster

import (
	"context"
	"fmt"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const firstAdministrator = "admin"

// firstUser is what the tries of one `cluster init` share.
type firstUser struct {
	secretOut string
	// inDoubt means that a try may have made the user, and lost the answer with its secret.
	inDoubt bool
}

// create returns nil if the cluster had users before.
func (f *firstUser) create(ctx context.Context, cluster *client.Client) (*apipb.User, error) {
	user, err := cluster.CreateUser(ctx, &apipb.CreateUserRequest{Name: firstAdministrator, First: true})
	f.inDoubt = f.inDoubt || client.MayHaveHappened(err)
	switch {
	case fault.CodeOf(err) != apipb.Code_ALREADY_EXISTS:
		return user, err
	case f.inDoubt: // Replacing the secret could lock out an administrator who was there all along.
		return nil, fmt.Errorf("the cluster is ready and has users, but an answer was lost; if you lack the secret of %s, run `ferry user rotate %s`",
			firstAdministrator, firstAdministrator)
	}
	return nil, nil
}
