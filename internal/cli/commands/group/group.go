// Package group implements `ferry group`.
package group

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/overview"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry group`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("group", "Create, inspect, reset and delete consumer groups",
		createCommand(env), listCommand(env), describeCommand(env), updateCommand(env), resetCommand(env), forgetCommand(env),
		env.DeleteCommand("group", "its progress and dead letters", cmdutil.GroupNames, client.Admin.DeleteGroup))
}

func addConfigFlags(env *cmdutil.Env, cmd *cobra.Command, request *apipb.GroupRequest) {
	request.Config = &apipb.GroupConfig{}
	flags, config := cmd.Flags(), request.Config
	flags.StringArrayVar(&request.Topics, "topic", nil, "keep this `TOPIC`'s messages for the group from now on, before it polls; repeat for more")
	cmdutil.CompleteFlag(cmd, "topic", env.CompleteNames(cmdutil.TopicNames))
	flagtype.PositiveMillis.OptionalVar(flags, &config.MaxHoldMs, "max-hold", "the longest that a push consumer keeps a message (at first 3h)")
	flagtype.Number[uint32](1, limits.Attempts).OptionalVar(flags, &config.MaxAttempts, "max-attempts", "deliveries before a message is dead-lettered (at first 17)")
	flagtype.New("DURATION,...", views.ParseBackoff).Var(flags, &config.BackoffMs, "backoff", "", "a push consumer's wait after each failed attempt; the last repeats")
	flagtype.Convert(flagtype.OneOf("earliest", "latest"), func(start string) bool { return start == "latest" }).
		OptionalVar(flags, &config.StartLatest, "start", "earliest, or latest to skip what was sent before the group (at first earliest)")
	cmdutil.CompleteChoices(cmd, "start", "earliest", "latest")
	flagtype.Bool.OptionalVar(flags, &config.Broadcast, "broadcast", "give each client every message that is sent while it is connected")
	flagtype.PositiveMillis.OptionalVar(flags, &config.BroadcastTimeoutMs, "broadcast-timeout", "how long a silent client of a broadcast group keeps its place (at first 5m)")
	flagtype.Bool.OptionalVar(flags, &config.Fifo, "fifo", "tell clients to consume in order")
	flagtype.Number[uint32](0, limits.Batch).OptionalVar(flags, &config.OrderBatch, "order-batch",
		"the most messages of one message group or lite topic in a reply, if consumers work through each reply in order (at first 0: each client chooses)")
	flagtype.Text("TOPIC").OptionalVar(flags, &config.LiteParent, "lite-parent", "the topic whose lite topics it consumes")
	cmdutil.CompleteFlag(cmd, "lite-parent", env.CompleteNames(cmdutil.TopicNames))
	flagtype.Bool.OptionalVar(flags, &config.Exclusive, "exclusive", "give each lite topic one consumer at a time")
	flagtype.Number[uint32](1, limits.LiteQuota).OptionalVar(flags, &config.LiteQuota, "lite-quota", "the most lite topics for one consumer (at first 2000)")
}

// checkApplied detects a node at feature level 2, as during a rolling upgrade, which silently
// ignores newer settings.
func checkApplied(request *apipb.GroupRequest, group *apipb.Group) error {
	if length := request.Config.GetOrderBatch(); length > 0 && group.GetConfig().GetOrderBatch() == 0 {
		return fmt.Errorf("the node is too old to know --order-batch; upgrade every node, then run `ferry group update %s --order-batch %d`", request.Name, length)
	}
	if !request.Config.GetBroadcast() || group.GetConfig().GetBroadcast() {
		return nil
	}
	return fmt.Errorf("the node is too old to know --broadcast, so group %[1]s is an ordinary one; upgrade every node, then run `ferry group update %[1]s --broadcast`", request.Name)
}

func createCommand(env *cmdutil.Env) *cobra.Command {
	var request apipb.GroupRequest
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a consumer group",
		Example: cmdutil.Examples(
			"ferry group create billing --topic orders",
			"ferry group create mailer --max-attempts 5 --backoff 1s,10s,1m --start latest",
			"ferry group create caches --broadcast"),
	}
	addConfigFlags(env, cmd, &request)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		request.Name = args[0]
		group, err := cluster.CreateGroup(ctx, &request)
		if err = cmp.Or(err, checkApplied(&request, group)); err == nil {
			env.Report(views.NewGroup(group), "created group %s", group.Name)
		}
		return err
	})
}

func updateCommand(env *cmdutil.Env) *cobra.Command {
	var request apipb.GroupRequest
	cmd := &cobra.Command{
		Use: "update NAME", Short: "Change the given settings of a group, and keep the rest",
		Example:           cmdutil.Examples("ferry group update billing --max-attempts 3"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}
	addConfigFlags(env, cmd, &request)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if err := cmdutil.RequireChange(cmd); err != nil {
			return err
		}
		request.Name = args[0]
		group, err := cluster.UpdateGroup(ctx, &request)
		if err = cmp.Or(err, checkApplied(&request, group)); err == nil {
			env.Report(views.NewGroup(group), "updated group %s", group.Name)
			noteFault(env, group)
		}
		return err
	})
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the groups with their backlogs",
		Example: cmdutil.Examples("ferry group list", "ferry group list --sort growth --limit 10", "ferry group list --match billing --json"),
	}
	ranked := cmdutil.NewRanked(cmd, views.GroupSorts, "dead-letters")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		return ranked.Print(env, cmdutil.Lister{
			Header: []string{"NAME", "BACKLOG", "IN FLIGHT", "OLDEST", "DEAD LETTERS", "OUT/S", "LAST MINUTE"},
			Empty:  "There are no groups. Make one with `ferry group create NAME`.",
		}, func(request *apipb.RankRequest) ([]cmdutil.RankedRow, *apipb.Ranking, error) {
			list, err := overview.Groups(ctx, cluster, request)
			for _, group := range list.GetGroups() {
				if !views.LacksShard(group) { // Its row says so, and the list ends with the reason.
					noteFault(env, group)
				}
			}
			return cmdutil.AsRows(views.NewListedGroups(list)), list.GetRanking(), err
		})
	})
}

func describeCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "describe NAME", SuggestFor: []string{"get", "info", "show"}, Short: "Show a group's settings, clients and progress in each topic",
		Example:           cmdutil.Examples("ferry group describe billing"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.GroupNames),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		group, err := cluster.DescribeGroup(ctx, &apipb.Name{Name: args[0]})
		if err != nil {
			return err
		}
		if view := views.NewGroupDetail(group); env.JSON {
			env.Out.JSON(view)
		} else {
			describe(env.Out, view)
		}
		return fault.Decode(group.Fault)
	})
}

// noteFault prints the error of a group that could be described only in part.
func noteFault(env *cmdutil.Env, group *apipb.Group) {
	if err := fault.Decode(group.Fault); err != nil {
		env.Note("Group %s: %v", group.Name, err)
	}
}
