// Package shard implements `ferry shard`.
package shard

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/placement"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// mostRounds bounds the calls of a rebalance. Three are usual: for replicas, for leaders, and to find it done.
const mostRounds = 20

// Command returns `ferry shard`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("shard", "Spread topics over more nodes than one Raft group can use",
		listCommand(env), addCommand(env), moveCommand(env), rebalanceCommand(env))
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "list", Short: "Show each shard's leader, replicas and size",
		Long:    "Show each shard's leader, replicas and size. Pending timers count as messages. This works with no leader.",
		Example: cmdutil.Examples("ferry shard list", "ferry shard list --json"),
	}, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		list, err := cluster.ListShards(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		return printList(env, list)
	})
}

func printList(env *cmdutil.Env, list *apipb.ShardList) error {
	err := env.PrintRows(env.Out.Table("ID", "LEADER", "REPLICAS", "MESSAGES", "BYTES", "STATE"), cmdutil.RowsOf(list.Shards, views.NewShard))
	cmdutil.PrintShardTroubles(env.Note, list.Shards, list.Draining)
	return err
}

func addCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "add", Short: "Add a shard, on the nodes that have the fewest replicas",
		Long: `Add an empty shard, and return once it serves. New topics may then go to it; existing ones stay.
The first use splits the cluster for good, and needs every node upgraded. While a shard is still
being formed, this waits for that one and adds no other.`,
		Example: cmdutil.Examples("ferry shard add"),
	}, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		shard, err := cluster.AddShard(ctx, &apipb.AddShardRequest{Token: rand.Text()})
		if err == nil {
			env.Report(views.NewShard(shard), "shard %d serves on %s, led by %s", shard.Id, strings.Join(shard.Replicas, ", "), shard.Leader)
		}
		return err
	})
}

func addRateFlag(cmd *cobra.Command, rate **uint64) {
	flagtype.Convert(flagtype.Size, func(bytes int64) uint64 { return uint64(bytes) }).OptionalVar(cmd.Flags(), rate, "rate",
		"from now on, a node sends moving replicas at most this much a second (at first "+units.FormatSize(placement.DefaultMoveRate)+")")
}

func moveCommand(env *cmdutil.Env) *cobra.Command {
	request := &apipb.MoveShardRequest{}
	cmd := &cobra.Command{
		Use: "move ID", Short: "Move one of a shard's replicas to another node",
		Long: `Copy a shard to a node, give that node a vote, and then delete the replica that it replaces.
The shard serves throughout. The move goes on if this command is interrupted, and repeating it
watches again. To send a move elsewhere, as when its target has died, repeat it with another --to.`,
		Example:           cmdutil.Examples("ferry shard move 1 --from n2 --to n5"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.ShardIDs),
	}
	node := flagtype.NonEmpty("NODE", "the name is empty; see `ferry cluster status` for the nodes")
	node.Var(cmd.Flags(), &request.From, "from", "", "the node that gives its replica up")
	node.Var(cmd.Flags(), &request.To, "to", "", "the node that gets one")
	addRateFlag(cmd, &request.MoveRate)
	cmdutil.CompleteFlag(cmd, "from", env.CompleteNames(cmdutil.NodeNames))
	cmdutil.CompleteFlag(cmd, "to", env.CompleteNames(cmdutil.NodeNames))
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) (err error) {
		if request.Shard, err = cmdutil.ShardNumber.Parse(args[0]); err != nil {
			return cmdutil.Usagef("ID: %v", err)
		} else if request.From == "" || request.To == "" {
			return cmdutil.Usagef("a move needs both --from and --to; `ferry shard list` shows where the replicas are")
		}
		return move(ctx, env, cluster, request)
	})
}

func move(ctx context.Context, env *cmdutil.Env, cluster *adminclient.Client, request *apipb.MoveShardRequest) error {
	shard, err := cluster.MoveShard(ctx, request)
	if err != nil {
		return err
	}
	if _, err := env.WatchShards(ctx, cluster, fmt.Sprintf("moving shard %d", shard.Id), func(now *apipb.Shard) bool {
		if now.Id == shard.Id {
			shard = now
		}
		return now == shard && (!now.Settled || now.Leader == "")
	}); err != nil {
		return err
	}
	replicas := strings.Join(shard.Replicas, ", ")
	if !slices.Contains(shard.Replicas, request.To) {
		return fmt.Errorf("another command has changed this move, and shard %d is on %s; see `ferry shard list`", shard.Id, replicas)
	}
	env.Report(views.NewShard(shard), "shard %d is now on %s", shard.Id, replicas)
	return nil
}

func rebalanceCommand(env *cmdutil.Env) *cobra.Command {
	request := &apipb.RebalanceRequest{}
	cmd := &cobra.Command{
		Use: "rebalance", Short: "Spread replicas and leaders evenly over the nodes",
		Long: `Give each shard its number of replicas, spread them evenly with the fewest moves, and then spread
the leaders. It needs every node up, and returns when it is done. The moves go on if this command
is interrupted, and repeating it watches again.`,
		Example: cmdutil.Examples("ferry shard rebalance", "ferry shard rebalance --replicas 5 --rate 100MiB"),
	}
	flagtype.Number[uint32](0, 1000).OptionalVar(cmd.Flags(), &request.Replicas, "replicas",
		"from now on, each shard has this many replicas (at first 3, or one on each node if there are fewer)")
	addRateFlag(cmd, &request.MoveRate)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		for range mostRounds {
			response, err := cluster.RebalanceShards(ctx, request)
			if err != nil {
				return err
			} else if response.Done {
				if count := response.List.Replicas; request.Replicas != nil && count < placement.DefaultReplicas {
					env.Note("With %s, a shard stops whenever one of its nodes does.", units.Count(int(count), "replica"))
				}
				return printList(env, response.List)
			}
			if _, err := env.WatchShards(ctx, cluster, "rebalancing", func(shard *apipb.Shard) bool { return !placement.Whole(shard) }); err != nil {
				return err
			}
		}
		return errors.New("the replicas are spread, but leaders keep changing; look for a node in trouble with `ferry cluster status`, and repeat the command")
	})
}
