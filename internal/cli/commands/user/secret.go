package user

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

func addCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "add NAME", Aliases: []string{"create"}, Short: "Add a user, and print its secret once",
		Long:    "Add a user, whose access key is NAME, and print its secret once. Until it has a\ngrant, it may read only the cluster's status and settings, and a node's health metrics.",
		Example: cmdutil.Examples("ferry user add shop --secret-out shop.secret"),
	}
	return secretCommand(env, cmd, func(ctx context.Context, cluster *adminclient.Client, name, secret string) (*apipb.User, error) {
		user, err := cluster.CreateUser(ctx, &apipb.CreateUserRequest{Name: name, Secret: secret})
		if err != nil {
			return nil, err
		}
		env.Note("Added the user %s, which is also its access key. Next: ferry user grant %[1]s RIGHT; its --help lists the rights.", name)
		if identity, err := cluster.Identify(ctx, &apipb.Empty{}); err == nil && !identity.Secured {
			env.Note("This node is not secured, so it asks nobody for a credential; see `ferry cert init --help`.")
		}
		return user, nil
	})
}

func rotateCommand(env *cmdutil.Env) *cobra.Command {
	var grace time.Duration
	cmd := &cobra.Command{
		Use: "rotate NAME", Short: "Give a user a new secret, and print it once",
		Long:              "Give a user a new secret, and print it once. The old one stops working at once, or\nafter --grace.",
		Example:           cmdutil.Examples("ferry user rotate shop --grace 1h --secret-out shop.secret"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.UserNames),
	}
	flagtype.Duration.Var(cmd.Flags(), &grace, "grace", "", "let the old secret work this much longer, while clients are changed")
	return secretCommand(env, cmd, func(ctx context.Context, cluster *adminclient.Client, name, secret string) (*apipb.User, error) {
		user, err := cluster.RotateSecret(ctx, &apipb.RotateRequest{Name: name, Secret: secret, GraceMs: grace.Milliseconds()})
		if err != nil {
			return nil, err
		}
		if until := views.NewUser(user).GraceUntil; until != "" {
			env.Note("%s has a new secret. The old one works until %s.", name, until)
		} else {
			env.Note("%s has a new secret. The old one no longer works.", name)
		}
		return user, nil
	})
}

// secretCommand adds the flags and action of a command that sets a user's secret. Without --json,
// the secret is all that it prints on stdout.
func secretCommand(env *cmdutil.Env, cmd *cobra.Command, set func(ctx context.Context, cluster *adminclient.Client, name, secret string) (*apipb.User, error)) *cobra.Command {
	var from, out string
	flagtype.FilePath.Var(cmd.Flags(), &out, "secret-out", "", cmdutil.SecretOutUsage)
	cmd.Flags().StringVar(&from, "secret-from", "", "use the secret in this `FILE`, and make none up")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) (err error) {
		if err := cmdutil.NotBoth(cmd, "secret-from", "secret-out"); err != nil {
			return err
		}
		secret := ""
		if from != "" {
			if secret, err = cmdutil.ReadSecret("secret-from", from); err != nil {
				return err
			}
		}
		user, err := set(ctx, cluster, args[0], secret)
		if err != nil {
			return err
		}
		err = cmdutil.SaveSecret(user, out)
		if env.JSON || user.Secret != "" {
			env.Report(views.NewUser(user), "%s", user.Secret)
		}
		return err
	})
}
