package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) groupCommand() *cobra.Command {
	return parent("group", "Create, inspect, reset and delete consumer groups",
		a.groupCreateCommand(), a.groupListCommand(), a.groupDescribeCommand(), a.groupUpdateCommand(), a.groupResetCommand(),
		a.deleteCommand("group", "its progress and dead letters", groupNames, (*client.Client).DeleteGroup))
}

func (a *app) addGroupFlags(cmd *cobra.Command, config *apipb.GroupConfig) {
	flags := cmd.Flags()
	number[uint32](1, limits.Attempts).optional(flags, &config.MaxAttempts, "max-attempts", "deliveries before a message is dead-lettered (at first 17)")
	newKind("DURATION,...", parseBackoff).flag(flags, &config.BackoffMs, "backoff", "", "a push consumer's wait after each failed attempt; the last repeats")
	convert(oneOf("earliest", "latest"), func(start string) bool { return start == "latest" }).
		optional(flags, &config.StartLatest, "start", "earliest, or latest to skip what was sent before the group (at first earliest)")
	completeChoices(cmd, "start", "earliest", "latest")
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

func (a *app) groupCreateCommand() *cobra.Command {
	var config apipb.GroupConfig
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a consumer group",
		Example: examples("ferry group create billing", "ferry group create mailer --max-attempts 5 --backoff 1s,10s,1m --start latest"),
	}
	a.addGroupFlags(cmd, &config)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		group, err := cluster.CreateGroup(ctx, &apipb.GroupRequest{Name: args[0], Config: &config})
		if err == nil {
			a.report(viewGroup(group), "created group %s", group.Name)
		}
		return err
	})
}

func (a *app) groupUpdateCommand() *cobra.Command {
	var config apipb.GroupConfig
	cmd := &cobra.Command{
		Use: "update NAME", Short: "Change the given settings of a group, and keep the rest",
		Example:           examples("ferry group update billing --max-attempts 3"),
		ValidArgsFunction: a.completeArgument(groupNames),
	}
	a.addGroupFlags(cmd, &config)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		if err := requireChange(cmd); err != nil {
			return err
		}
		group, err := cluster.UpdateGroup(ctx, &apipb.GroupRequest{Name: args[0], Config: &config})
		if err == nil {
			a.report(viewGroup(group), "updated group %s", group.Name)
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
		return nil
	})
}

type groupView struct {
	Name        string  `json:"name"`
	Created     string  `json:"created"`
	Backlog     uint64  `json:"backlog"`
	InFlight    uint64  `json:"in_flight"`
	DeadLetters uint64  `json:"dead_letters"`
	OldestAgeMs int64   `json:"oldest_age_ms"`
	MaxAttempts uint32  `json:"max_attempts"`
	BackoffMs   []int64 `json:"backoff_ms"`
	Start       string  `json:"start"`
	Fifo        bool    `json:"fifo"`
	LiteParent  string  `json:"lite_parent"`
	Exclusive   bool    `json:"exclusive"`
	LiteQuota   uint32  `json:"lite_quota"`
}

type fullGroupView struct {
	groupView
	Clients   int            `json:"clients"`
	ClientIDs []string       `json:"client_ids"`
	Topics    []progressView `json:"topics"`
}

type progressView struct {
	Topic       string `json:"topic"`
	Backlog     uint64 `json:"backlog"`
	InFlight    uint64 `json:"in_flight"`
	OldestAgeMs int64  `json:"oldest_age_ms"`
}

func viewGroup(group *apipb.Group) groupView {
	config := group.GetConfig()
	view := groupView{
		Name: group.Name, Created: units.FormatTime(group.CreatedMs),
		Backlog: group.Backlog, InFlight: group.InFlight, DeadLetters: group.DeadLetters, OldestAgeMs: group.OldestAgeMs,
		MaxAttempts: config.GetMaxAttempts(), BackoffMs: orEmpty(config.GetBackoffMs()), Start: "earliest", Fifo: config.GetFifo(),
		LiteParent: config.GetLiteParent(), Exclusive: config.GetExclusive(), LiteQuota: config.GetLiteQuota(),
	}
	if config.GetStartLatest() {
		view.Start = "latest"
	}
	return view
}

func viewProgress(progress *apipb.Progress) progressView {
	return progressView{progress.Topic, progress.Backlog, progress.InFlight, progress.OldestAgeMs}
}

func viewGroupInFull(group *apipb.Group) fullGroupView {
	view := fullGroupView{viewGroup(group), len(group.ClientIds), orEmpty(group.ClientIds), []progressView{}}
	for _, progress := range group.Topics {
		view.Topics = append(view.Topics, viewProgress(progress))
	}
	return view
}

func (g groupView) cells() []any {
	return []any{g.Name, g.Backlog, g.InFlight, age(g.OldestAgeMs), g.DeadLetters}
}

func (g fullGroupView) describe(out *output.Printer) {
	var backoff []string
	for _, step := range g.BackoffMs {
		backoff = append(backoff, units.FormatMillis(step))
	}
	table := out.Table()
	table.Row("Name", g.Name)
	table.Row("Created", g.Created)
	table.Row("Backlog", g.Backlog)
	table.Row("In flight", g.InFlight)
	table.Row("Oldest", age(g.OldestAgeMs))
	table.Row("Dead letters", g.DeadLetters)
	table.Row("Clients", strings.Join(g.ClientIDs, ", "))
	table.Row("Max attempts", g.MaxAttempts)
	table.Row("Backoff", strings.Join(backoff, ","))
	table.Row("Start", g.Start)
	table.Row("FIFO", g.Fifo)
	table.Row("Lite parent", g.LiteParent)
	table.Row("Exclusive", g.Exclusive)
	table.Row("Lite quota", g.LiteQuota)
	table.Print()

	if len(g.Topics) > 0 {
		out.Linef("")
	}
	table = out.Table("TOPIC", "BACKLOG", "IN FLIGHT", "OLDEST")
	for _, progress := range g.Topics {
		table.Row(progress.Topic, progress.Backlog, progress.InFlight, age(progress.OldestAgeMs))
	}
	table.Print()
}

// age drops the milliseconds from anything over a second, and is empty for none.
func age(millis int64) string {
	if millis <= 0 {
		return ""
	}
	if millis > 1000 {
		millis -= millis % 1000
	}
	return units.FormatMillis(millis)
}
