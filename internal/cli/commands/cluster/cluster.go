// Package cluster implements `ferry cluster`.
package cluster

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Command returns `ferry cluster`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("cluster", "Form, inspect and configure a cluster",
		initCommand(env), joinCommand(env), statusCommand(env), canStopCommand(env), verifyCommand(env),
		transferCommand(env), removeCommand(env), recoverCommand(env), setCommand(env), getCommand(env))
}

func transferCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "transfer [NAME]", Short: "Hand leadership to the named node, or to any other",
		Example:           cmdutil.Examples("ferry cluster transfer", "ferry cluster transfer n2"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.NodeNames),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		leader, err := cluster.TransferLeader(ctx, &apipb.Name{Name: strings.Join(args, "")})
		if err == nil {
			env.Report(map[string]string{"leader": leader.Name}, "%s is now the leader", leader.Name)
		}
		return err
	})
}

func removeCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "remove NAME", Short: "Take a node out of the cluster",
		Long:              "Take a node out of the cluster, whether it is up or down. Its name can then be used again.",
		Example:           cmdutil.Examples("ferry cluster remove n3"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.NodeNames),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		_, err := cluster.RemoveNode(ctx, &apipb.Name{Name: args[0]})
		if err == nil {
			env.Report(map[string]any{"name": args[0], "removed": true}, "removed %s; stop it, if it still runs", args[0])
		}
		return err
	})
}
