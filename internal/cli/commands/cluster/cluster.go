// Package cluster implements `ferry cluster`.
package cluster

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Command returns `ferry cluster`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("cluster", "Form, inspect and configure a cluster",
		initCommand(env), joinCommand(env), statusCommand(env), canStopCommand(env), verifyCommand(env),
		transferCommand(env), removeCommand(env), recoverCommand(env), setCommand(env), getCommand(env))
}

func transferCommand(env *cmdutil.Env) *cobra.Command {
	var shard *uint32
	cmd := &cobra.Command{
		Use: "transfer [NAME]", Short: "Hand leadership to the named node, or to any other",
		Example:           cmdutil.Examples("ferry cluster transfer", "ferry cluster transfer n2", "ferry cluster transfer n5 --shard 1"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.NodeNames),
	}
	cmdutil.ShardNumber.OptionalVar(cmd.Flags(), &shard, "shard", "hand on this shard's leadership, and keep leaders from spreading for 10 minutes")
	cmdutil.CompleteFlag(cmd, "shard", env.CompleteNames(cmdutil.ShardIDs))
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) (err error) {
		leader, of := &apipb.Name{Name: strings.Join(args, "")}, ""
		if shard == nil {
			leader, err = cluster.TransferLeader(ctx, leader)
		} else {
			leader, err = cluster.TransferShard(ctx, &apipb.TransferShardRequest{Shard: *shard, To: leader.Name})
			of = " of " + shardid.Name(*shard)
		}
		if err == nil {
			env.Report(map[string]string{"leader": leader.Name}, "%s is now the leader%s", leader.Name, of)
		}
		return err
	})
}
