// Package user implements `ferry user`.
package user

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry user`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("user", "Manage users, their secrets and their grants",
		addCommand(env), grantCommand(env, false), grantCommand(env, true), rotateCommand(env), listCommand(env), removeCommand(env))
}

func grantCommand(env *cmdutil.Env, revoke bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "grant NAME send|consume|admin|monitor [PATTERN]", Short: "Let a user send, consume, administer or monitor",
		Long: `Give a user a right over the topics that match PATTERN, in which * stands for any text.

  send     send, cancel and reschedule timers, end transactions
  consume  receive, ack and look messages up, in the groups that --group must name
  admin    both, and manage those topics, and the groups that match PATTERN or --group
  monitor  read every metric, with all the names in them; it takes no PATTERN

admin on '*' also monitors, and manages the cluster, its users and its backups.`,
		Example: cmdutil.Examples("ferry user grant shop send 'orders-*'", "ferry user grant billing consume 'orders-*' --group 'billing-*'",
			"ferry user grant prometheus monitor"),
	}
	if revoke {
		cmd.Use, cmd.Short = "revoke NAME send|consume|admin|monitor [PATTERN]", "Take a grant from a user"
		cmd.Long = "Take a grant from a user, just as `ferry user list` shows it. Without --group, it goes\nwhatever groups it names."
		cmd.Example = cmdutil.Examples("ferry user revoke shop send 'orders-*'")
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		switch len(args) {
		case 1:
			return []string{"send", "consume", "admin", "monitor"}, cobra.ShellCompDirectiveNoFileComp
		case 2:
			if args[1] == "monitor" {
				return nil, cobra.ShellCompDirectiveNoFileComp
			}
			return env.CompleteNames(cmdutil.TopicNames)(cmd, args, prefix)
		}
		return env.CompleteArgument(cmdutil.UserNames)(cmd, args, prefix)
	}
	grant := &apipb.Grant{}
	cmd.Flags().StringVar(&grant.Groups, "group", "", "the groups that match this `PATTERN`, which may be '*'")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		right, err := views.ParseRight(args[1])
		switch grant.Right = right; {
		case err != nil:
			return cmdutil.Usage(err)
		case len(args) > 2:
			grant.Topics = args[2]
		case grant.Right != apipb.Right_RIGHT_MONITOR:
			return cmdutil.Usagef("PATTERN is missing: say which topics, as in 'orders-*'")
		}
		if cmd.Flags().Changed("group") && grant.Groups == "" {
			return cmdutil.Usagef("--group is empty; give a pattern, as in 'billing-*'")
		}
		request := &apipb.GrantRequest{Name: args[0], Grant: grant, Revoke: revoke}
		if err := access.CheckGrant(request); err != nil {
			return cmdutil.Usage(err)
		}
		user, err := cluster.ChangeGrant(ctx, request)
		if err == nil {
			view := views.NewUser(user)
			env.Report(view, "%s may now: %s", view.Name, view.GrantsText())
		}
		return err
	})
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the users and their grants, but never a secret",
		Example: cmdutil.Examples("ferry user list"),
	}
	cmdutil.AddLimitFlag(cmd, &limit)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		return env.List(limit, cmdutil.Lister{
			Header: []string{"NAME", "SECRET SET", "MAY"},
			Empty:  "There are no users. Add one with `ferry user add NAME`.",
			Next: cmdutil.PagedByName(views.NewUser, func(page *apipb.Page) ([]*apipb.User, error) {
				reply, err := cluster.ListUsers(ctx, page)
				return reply.GetUsers(), err
			}),
		})
	})
}

func removeCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove NAME", Aliases: []string{"delete"}, Short: "Remove a user",
		Long:              "Remove a user. Once this has returned, no node takes a new call from it.",
		Example:           cmdutil.Examples("ferry user remove shop"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.UserNames),
	}
	cmd.Flags().BoolP("yes", "y", false, "not needed; taken because the deletes take it")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		_, err := cluster.DeleteUser(ctx, &apipb.Name{Name: args[0]})
		if err == nil {
			env.Report(map[string]any{"name": args[0], "deleted": true}, "removed user %s", args[0])
		}
		return err
	})
}
