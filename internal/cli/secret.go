package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/disk"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const secretOutUsage = "write the new secret to this `FILE`, readable by you alone, and do not print it"

func (a *app) userAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "add NAME", Aliases: []string{"create"}, Short: "Add a user, and print its secret once",
		Long:    "Add a user, whose access key is NAME, and print its secret once. Until it has a\ngrant, it may read only the cluster's status and settings, and a node's health metrics.",
		Example: examples("ferry user add shop --secret-out shop.secret"),
	}
	return a.settingSecret(cmd, func(ctx context.Context, cluster *client.Client, name, secret string) (*apipb.User, error) {
		user, err := cluster.CreateUser(ctx, &apipb.CreateUserRequest{Name: name, Secret: secret})
		if err != nil {
			return nil, err
		}
		a.note("Added the user %s, which is also its access key. Next: ferry user grant %[1]s RIGHT; its --help lists the rights.", name)
		if identity, err := cluster.Identify(ctx, &apipb.Empty{}); err == nil && !identity.Secured {
			a.note("This node is not secured, so it asks nobody for a credential; see `ferry cert init --help`.")
		}
		return user, nil
	})
}

func (a *app) userRotateCommand() *cobra.Command {
	var grace time.Duration
	cmd := &cobra.Command{
		Use: "rotate NAME", Short: "Give a user a new secret, and print it once",
		Long:              "Give a user a new secret, and print it once. The old one stops working at once, or\nafter --grace.",
		Example:           examples("ferry user rotate shop --grace 1h --secret-out shop.secret"),
		ValidArgsFunction: a.completeArgument(userNames),
	}
	duration.flag(cmd.Flags(), &grace, "grace", "", "let the old secret work this much longer, while clients are changed")
	return a.settingSecret(cmd, func(ctx context.Context, cluster *client.Client, name, secret string) (*apipb.User, error) {
		user, err := cluster.RotateSecret(ctx, &apipb.RotateRequest{Name: name, Secret: secret, GraceMs: grace.Milliseconds()})
		if err != nil {
			return nil, err
		}
		if until := viewUser(user).GraceUntil; until != "" {
			a.note("%s has a new secret. The old one works until %s.", name, until)
		} else {
			a.note("%s has a new secret. The old one no longer works.", name)
		}
		return user, nil
	})
}

// settingSecret completes a command that gives a user a secret. Unless --json is
// given, that secret is all that goes to stdout.
func (a *app) settingSecret(cmd *cobra.Command, set func(ctx context.Context, cluster *client.Client, name, secret string) (*apipb.User, error)) *cobra.Command {
	var from, out string
	filePath.flag(cmd.Flags(), &out, "secret-out", "", secretOutUsage)
	cmd.Flags().StringVar(&from, "secret-from", "", "use the secret in this `FILE`, and make none up")
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) (err error) {
		if err := notWith(cmd, "secret-from", "secret-out"); err != nil {
			return err
		}
		secret := ""
		if from != "" {
			if secret, err = readSecret("secret-from", from); err != nil {
				return err
			}
		}
		user, err := set(ctx, cluster, args[0], secret)
		if err != nil {
			return err
		}
		err = saveSecret(user, out)
		if a.json || user.Secret != "" {
			a.report(viewUser(user), "%s", user.Secret)
		}
		return err
	})
}

// saveSecret moves a new secret to a file, if one is named. Should that fail, the
// secret stays to be printed, since it cannot be had again.
func saveSecret(user *apipb.User, path string) error {
	if path == "" {
		return nil
	}
	if err := disk.WriteFileAtomic(path, []byte(user.Secret+"\n")); err != nil {
		return fmt.Errorf("the secret is set, and was printed since it could not be saved: %w", err)
	}
	user.Secret = ""
	return nil
}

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
