package message

import (
	"context"
	"math"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/lookup"
)

func skipCommand(env *cmdutil.Env) *cobra.Command {
	var (
		group, topic, clientID string
		offset                 *int64
		shard                  *uint32
	)
	cmd := &cobra.Command{
		Use: "skip ID", Short: "Dead-letter a message that a group is stuck on",
		Long: `Move a message to a group's dead letters, wherever it waits, so that those behind it go on.
Other groups keep it. It is safe to repeat, and "ferry dlq redrive" brings it back. In a
broadcast group it is skipped for each client that has not finished it, or only for --client.`,
		Example: cmdutil.Examples(`ferry message skip "$id" --group billing`),
	}
	env.AddGroupFlag(cmd, &group)
	env.AddTopicFlag(cmd, &topic, "look only in this topic")
	cmdutil.AddClientIDFlag(cmd, &clientID, "skip it only for this client of a broadcast group")
	flagtype.Number[int64](0, math.MaxInt64).OptionalVar(cmd.Flags(), &offset, "offset", "which message, if clients gave the id to several")
	env.AddShardFlag(cmd, &shard, "look only on this shard")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if group == "" {
			return cmdutil.Usagef("--group is required: a message is skipped for one group")
		}
		if args[0] == "" {
			return errNoID
		}
		view, err := lookup.Skip(ctx, cluster, lookup.Stuck{ID: args[0], Group: group, Topic: topic, ClientID: clientID, Offset: offset, Shard: shard})
		if err == nil {
			env.Report(view, "%v", view)
		}
		return err
	})
}
