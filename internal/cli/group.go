package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) groupCommand() *cobra.Command {
	return parent("group", "Create, inspect, reset and delete consumer groups",
		a.groupCreateCommand(), a.groupListCommand(), a.groupDescribeCommand(), a.groupUpdateCommand(), a.groupResetCommand(), a.groupForgetCommand(),
		a.deleteCommand("group", "its progress and dead letters", groupNames, (*client.Client).DeleteGroup))
}

func (a *app) addGroupFlags(cmd *cobra.Command, request *apipb.GroupRequest) {
	request.Config = &apipb.GroupConfig{}
	flags, config := cmd.Flags(), request.Config
	flags.StringArrayVar(&request.Topics, "topic", nil, "keep this `TOPIC`'s messages for the group from now on, before it polls; repeat for more")
	completeFlag(cmd, "topic", a.completeNames(topicNames))
	positiveMillis.optional(flags, &config.MaxHoldMs, "max-hold", "the longest that a push consumer keeps a message (at first 3h)")
	number[uint32](1, limits.Attempts).optional(flags, &config.MaxAttempts, "max-attempts", "deliveries before a message is dead-lettered (at first 17)")
	newKind("DURATION,...", parseBackoff).flag(flags, &config.BackoffMs, "backoff", "", "a push consumer's wait after each failed attempt; the last repeats")
	convert(oneOf("earliest", "latest"), func(start string) bool { return start == "latest" }).
		optional(flags, &config.StartLatest, "start", "earliest, or latest to skip what was sent before the group (at first earliest)")
	completeChoices(cmd, "start", "earliest", "latest")
	boolean.optional(flags, &config.Broadcast, "broadcast", "give each client every message that is sent while it is connected")
	positiveMillis.optional(flags, &config.BroadcastTimeoutMs, "broadcast-timeout", "how long a silent client of a broadcast group keeps its place (at first 5m)")
	boolean.optional(flags, &config.Fifo, "fifo", "tell clients to consume in order")
	newKind("TOPIC", func(text string) (string, error) { return text, nil }).
		optional(flags, &config.LiteParent, "lite-parent", "the topic whose lite topics it consumes")
	completeFlag(cmd, "lite-parent", a.completeNames(topicNames))
	boolean.optional(flags, &config.Exclusive, "exclusive", "give each lite topic one consumer at a time")
	number[uint32](1, limits.LiteQuota).optional(flags, &config.LiteQuota, "lite-quota", "the most lite topics for one consumer (at first 2000)")
}

func parseBackoff(text string) ([]int64, error) {
	var steps []int64
	for item := range strings.SplitSeq(text, ",") {
		step, err := positiveMillis.parse(item)
		if err != nil {
			return nil, err
		}
		steps = append(steps, step)
	}
	return steps, nil
}

// checkBroadcasts notices a node from before broadcast groups, which drops the setting and says nothing.
func checkBroadcasts(request *apipb.GroupRequest, group *apipb.Group) error {
	if !request.Config.GetBroadcast() || group.GetConfig().GetBroadcast() {
		return nil
	}
	return fmt.Errorf("the node is too old to know --broadcast, so group %[1]s is an ordinary one; upgrade every node, then run `ferry group update %[1]s --broadcast`", request.Name)
}

// addClientFlag is for a command that can act on one client of a broadcast group.
func addClientFlag(cmd *cobra.Command, clientID *string, usage string) {
	newKind("ID", func(text string) (string, error) {
		if text == "" { // An unset shell variable must not stand for every client.
			return "", errors.New("it is empty; give a client id")
		}
		return text, nil
	}).flag(cmd.Flags(), clientID, "client", "", usage)
}

func (a *app) groupCreateCommand() *cobra.Command {
	var request apipb.GroupRequest
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a consumer group",
		Example: examples(
			"ferry group create billing --topic orders",
			"ferry group create mailer --max-attempts 5 --backoff 1s,10s,1m --start latest",
			"ferry group create caches --broadcast"),
	}
	a.addGroupFlags(cmd, &request)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		request.Name = args[0]
		group, err := cluster.CreateGroup(ctx, &request)
		if err = cmp.Or(err, checkBroadcasts(&request, group)); err == nil {
			a.report(viewGroup(group), "created group %s", group.Name)
		}
		return err
	})
}

func (a *app) groupUpdateCommand() *cobra.Command {
	var request apipb.GroupRequest
	cmd := &cobra.Command{
		Use: "update NAME", Short: "Change the given settings of a group, and keep the rest",
		Example:           examples("ferry group update billing --max-attempts 3"),
		ValidArgsFunction: a.completeArgument(groupNames),
	}
	a.addGroupFlags(cmd, &request)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		if err := requireChange(cmd); err != nil {
			return err
		}
		request.Name = args[0]
		group, err := cluster.UpdateGroup(ctx, &request)
		if err = cmp.Or(err, checkBroadcasts(&request, group)); err == nil {
			a.report(viewGroup(group), "updated group %s", group.Name)
			a.noteFaults(group)
		}
		return err
	})
}

func (a *app) groupListCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the groups with their backlogs",
		Example: examples("ferry group list", "ferry group list --json"),
	}
	addLimitFlag(cmd, &limit)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, _ []string) error {
		return a.list(limit, lister{
			header: []string{"NAME", "BACKLOG", "IN FLIGHT", "OLDEST", "DEAD LETTERS"},
			none:   "There are no groups. Make one with `ferry group create NAME`.",
			next: byName(viewGroup, func(page *apipb.Page) ([]*apipb.Group, error) {
				reply, err := cluster.ListGroups(ctx, page)
				a.noteFaults(reply.GetGroups()...)
				return reply.GetGroups(), err
			}),
		})
	})
}

func (a *app) groupDescribeCommand() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "describe NAME", SuggestFor: []string{"get", "info", "show"}, Short: "Show a group's settings, clients and progress in each topic",
		Example:           examples("ferry group describe billing"),
		ValidArgsFunction: a.completeArgument(groupNames),
	}, func(ctx context.Context, cluster *client.Client, args []string) error {
		group, err := cluster.DescribeGroup(ctx, &apipb.Name{Name: args[0]})
		if err != nil {
			return err
		}
		if view := viewGroupInFull(group); a.json {
			a.out.JSON(view)
		} else {
			view.describe(a.out)
		}
		return fault.Decode(group.Fault)
	})
}

// noteFaults says which groups could be described only in part.
func (a *app) noteFaults(groups ...*apipb.Group) {
	for _, group := range groups {
		if err := fault.Decode(group.Fault); err != nil {
			a.note("Group %s: %v", group.Name, err)
		}
	}
}
