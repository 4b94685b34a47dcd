// Package topic implements `ferry topic`.
package topic

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/client"
	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/overview"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/views"
)

// Command returns `ferry topic`.
func Command(env *cmdutil.Env) *cobra.Command {
	return cmdutil.Parent("topic", "Create, inspect and delete topics",
		createCommand(env), listCommand(env), describeCommand(env), updateCommand(env),
		env.DeleteCommand("topic", "its messages, timers and schedules", cmdutil.TopicNames, client.Admin.DeleteTopic))
}

func addConfigFlags(cmd *cobra.Command, config *apipb.TopicConfig) {
	flags := cmd.Flags()
	flagtype.New("WORD", views.ParseTopicType).OptionalVar(flags, &config.Type, "type", "the messages it takes: "+strings.Join(views.TopicTypes, ", ")+" (at first mixed)")
	cmdutil.CompleteChoices(cmd, "type", views.TopicTypes...)
	flagtype.New("DURATION", views.ParseRetention).OptionalVar(flags, &config.RetentionMs, "retention", "how long a message is kept once visible, or forever (at first 72h)")
	flagtype.Size.OptionalVar(flags, &config.MaxBytes, "max-bytes", "the most that is kept, or 0 for no limit (at first 0)")
	flagtype.Bool.OptionalVar(flags, &config.KeepUnacked, "keep-unacked", "keep what any group has not finished past the retention (at first true)")
	flagtype.Millis.OptionalVar(flags, &config.LiteIdleMs, "lite-idle", "delete a lite topic this long after its last send, or 0 for the retention (at first 0)")
	flagtype.Number[uint32](1, limits.Queues).OptionalVar(flags, &config.Queues, "queues",
		fmt.Sprintf("how many queues classic clients see; once they use the topic it can only grow (at first %d)", limits.DefaultQueues))
	cmdutil.CompleteChoices(cmd, "queues", "1", "4", "8", "16", "32", "64")
}

// addFlags returns the request that the flags fill in.
func addFlags(cmd *cobra.Command) *apipb.TopicRequest {
	request := &apipb.TopicRequest{Config: &apipb.TopicConfig{}}
	addConfigFlags(cmd, request.Config)
	flagtype.Number[uint32](1, shardid.Limit).Var(cmd.Flags(), &request.Shards, "shards", "", "spread it for good over this many shards, those with the most room (at first 1)")
	cmdutil.CompleteChoices(cmd, "shards", "1", "2", "3", "4")
	flagtype.Number[uint32](0, shardid.Limit-1).OptionalVar(cmd.Flags(), &request.Shard, "shard", "keep it for good on the shard with this id, and not on the one with the most room")
	cmdutil.CompleteChoices(cmd, "shard", "0", "1", "2", "3")
	return request
}

func createCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a topic",
		Example: cmdutil.Examples("ferry topic create orders", "ferry topic create reminders --type delay --retention 7d --max-bytes 10GiB"),
	}
	request := addFlags(cmd)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		request.Name = args[0]
		topic, err := cluster.CreateTopic(ctx, request)
		if err == nil {
			env.Report(views.NewTopic(topic), "created topic %s%s", topic.Name, onShards(topic.Shards))
			noteFault(env, topic)
		}
		return err
	})
}

// onShards is empty until the cluster has been split.
func onShards(shards []uint32) string {
	switch len(shards) {
	case 0:
		return ""
	case 1:
		return " on " + shardid.Name(shards[0])
	}
	return " on shards " + shardid.List(shards)
}

func noteFault(env *cmdutil.Env, topic *apipb.Topic) {
	if err := fault.Decode(topic.Fault); err != nil {
		env.Note("Topic %s: %v", topic.Name, err)
	}
}

func updateCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "update NAME", Short: "Change the given settings of a topic, and keep the rest",
		Example:           cmdutil.Examples("ferry topic update orders --retention 30d --keep-unacked=false", "ferry topic update orders --queues 32"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}
	request := addFlags(cmd)
	// They are taken so that the cluster can say why a topic's shards stay as they are.
	cmd.Flag("shards").Hidden, cmd.Flag("shard").Hidden = true, true
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if err := cmdutil.RequireChange(cmd); err != nil {
			return err
		}
		request.Name = args[0]
		topic, err := cluster.UpdateTopic(ctx, request)
		if err == nil {
			env.Report(views.NewTopic(topic), "updated topic %s", topic.Name)
			noteFault(env, topic)
		}
		return err
	})
}

func listCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the topics",
		Example: cmdutil.Examples("ferry topic list", "ferry topic list --sort size --limit 10", "ferry topic list --match order --json"),
	}
	ranked := cmdutil.NewRanked(cmd, views.TopicSorts, "messages", "timers", "lite-topics")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		identity, err := cluster.Identify(ctx, &apipb.Empty{})
		if err != nil {
			return err
		}
		header, split := []string{"NAME", "TYPE", "MESSAGES", "SIZE", "TIMERS", "RETENTION", "IN/S"}, len(identity.ShardLeaders) > 0
		if split {
			header = append(header, "SHARDS")
		}
		return ranked.Print(env, cmdutil.Lister{
			Header: header,
			Empty:  "There are no topics. Make one with `ferry topic create NAME`.",
		}, func(request *apipb.RankRequest) ([]cmdutil.RankedRow, *apipb.Ranking, error) {
			list, err := overview.Topics(ctx, cluster, request)
			topics := views.NewListedTopics(list)
			if split {
				return cmdutil.AsRows(views.Each(topics, func(t views.ListedTopic) placedTopic { return placedTopic{t} })), list.GetRanking(), err
			}
			return cmdutil.AsRows(topics), list.GetRanking(), err
		})
	})
}

// A placedTopic is a row in the list of a split cluster.
type placedTopic struct{ views.ListedTopic }

// Cells says "all" of a dead-letter queue, which names no shards.
func (t placedTopic) Cells() []any {
	cells := append(t.ListedTopic.Cells(), cmp.Or(shardid.List(t.Shards), "all"))
	if t.Error != "" {
		cells[0] = t.Name + views.ShardDown
	}
	return cells
}

func describeCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "describe NAME", SuggestFor: []string{"get", "info", "show"}, Short: "Show a topic's settings and contents",
		Example:           cmdutil.Examples("ferry topic describe orders"),
		ValidArgsFunction: env.CompleteArgument(cmdutil.TopicNames),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		topic, err := cluster.DescribeTopic(ctx, &apipb.Name{Name: args[0]})
		if err != nil {
			return err
		}
		if view := views.NewTopic(topic); env.JSON {
			env.Out.JSON(view)
		} else {
			describe(env.Out, view)
		}
		return nil
	})
}
