package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/cli/client"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/cli/units"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

func (a *app) topicCommand() *cobra.Command {
	return parent("topic", "Create, inspect and delete topics",
		a.topicCreateCommand(), a.topicListCommand(), a.topicDescribeCommand(), a.topicUpdateCommand(),
		a.deleteCommand("topic", "its messages and timers", topicNames, (*client.Client).DeleteTopic))
}

const topicTypePrefix = "TOPIC_TYPE_"

func addTopicFlags(cmd *cobra.Command, config *apipb.TopicConfig) {
	types := []string{"mixed", "normal", "fifo", "delay", "transaction", "lite", "priority"}
	flags := cmd.Flags()
	convert(oneOf(types...), func(name string) apipb.TopicType {
		return apipb.TopicType(apipb.TopicType_value[topicTypePrefix+strings.ToUpper(name)])
	}).optional(flags, &config.Type, "type", "the messages it takes: "+strings.Join(types, ", ")+" (at first mixed)")
	completeChoices(cmd, "type", types...)
	newKind("DURATION", parseRetention).optional(flags, &config.RetentionMs, "retention", "how long a message is kept once visible, or forever (at first 72h)")
	size.optional(flags, &config.MaxBytes, "max-bytes", "the most that is kept, or 0 for no limit (at first 0)")
	boolean.optional(flags, &config.KeepUnacked, "keep-unacked", "keep what any group has not finished past the retention (at first true)")
	millis.optional(flags, &config.LiteIdleMs, "lite-idle", "delete a lite topic this long after its last send, or 0 for the retention (at first 0)")
}

const forever = "forever"

func parseRetention(text string) (int64, error) {
	if strings.EqualFold(text, forever) {
		return 0, nil
	}
	return positiveMillis.parse(text)
}

func formatRetention(millis int64) string {
	if millis == 0 {
		return forever
	}
	return units.FormatMillis(millis)
}

func (a *app) topicCreateCommand() *cobra.Command {
	var config apipb.TopicConfig
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a topic",
		Example: examples("ferry topic create orders", "ferry topic create reminders --type delay --retention 7d --max-bytes 10GiB"),
	}
	addTopicFlags(cmd, &config)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		topic, err := cluster.CreateTopic(ctx, &apipb.TopicRequest{Name: args[0], Config: &config})
		if err == nil {
			a.report(viewTopic(topic), "created topic %s", topic.Name)
		}
		return err
	})
}

func (a *app) topicUpdateCommand() *cobra.Command {
	var config apipb.TopicConfig
	cmd := &cobra.Command{
		Use: "update NAME", Short: "Change the given settings of a topic, and keep the rest",
		Example:           examples("ferry topic update orders --retention 30d --keep-unacked=false"),
		ValidArgsFunction: a.completeArgument(topicNames),
	}
	addTopicFlags(cmd, &config)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, args []string) error {
		if err := requireChange(cmd); err != nil {
			return err
		}
		topic, err := cluster.UpdateTopic(ctx, &apipb.TopicRequest{Name: args[0], Config: &config})
		if err == nil {
			a.report(viewTopic(topic), "updated topic %s", topic.Name)
		}
		return err
	})
}

func (a *app) topicListCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the topics", Example: examples("ferry topic list", "ferry topic list --json")}
	addLimitFlag(cmd, &limit)
	return a.online(cmd, func(ctx context.Context, cluster *client.Client, _ []string) error {
		return a.list(limit, lister{
			header: []string{"NAME", "TYPE", "MESSAGES", "SIZE", "TIMERS", "RETENTION"},
			none:   "There are no topics. Make one with `ferry topic create NAME`.",
			next: byName(viewTopic, func(page *apipb.Page) ([]*apipb.Topic, error) {
				reply, err := cluster.ListTopics(ctx, page)
				return reply.GetTopics(), err
			}),
		})
	})
}

func (a *app) topicDescribeCommand() *cobra.Command {
	return a.online(&cobra.Command{
		Use: "describe NAME", SuggestFor: []string{"get", "info", "show"}, Short: "Show a topic's settings and contents",
		Example:           examples("ferry topic describe orders"),
		ValidArgsFunction: a.completeArgument(topicNames),
	}, func(ctx context.Context, cluster *client.Client, args []string) error {
		topic, err := cluster.DescribeTopic(ctx, &apipb.Name{Name: args[0]})
		if err != nil {
			return err
		}
		if view := viewTopic(topic); a.json {
			a.out.JSON(view)
		} else {
			view.describe(a.out)
		}
		return nil
	})
}

type topicView struct {
	Name          string      `json:"name"`
	Type          string      `json:"type"`
	Created       string      `json:"created"`
	FirstOffset   uint64      `json:"first_offset"`
	NextOffset    uint64      `json:"next_offset"`
	Messages      uint64      `json:"messages"`
	Bytes         uint64      `json:"bytes"`
	TimersPending uint64      `json:"timers_pending"`
	TimerBytes    uint64      `json:"timer_bytes"`
	TimersPaused  bool        `json:"timers_paused"`
	TimersHeld    bool        `json:"timers_held"`
	LiteTopics    uint64      `json:"lite_topics"`
	RetentionMs   int64       `json:"retention_ms"`
	MaxBytes      int64       `json:"max_bytes"`
	KeepUnacked   bool        `json:"keep_unacked"`
	LiteIdleMs    int64       `json:"lite_idle_ms"`
	Holder        *holderView `json:"holder,omitempty"`
	// PartlyHidden says that groups that the user has no grant on read it.
	PartlyHidden bool `json:"partly_hidden,omitempty"`
}

// holderView is the group that has the most of a topic left to finish.
type holderView struct {
	Group    string `json:"group"`
	Messages uint64 `json:"messages"`
	Overdue  uint64 `json:"overdue"`
}

func viewTopic(topic *apipb.Topic) topicView {
	config := topic.GetConfig()
	view := topicView{
		Name: topic.Name, Type: typeName(config.GetType()), Created: units.FormatTime(topic.CreatedMs),
		FirstOffset: topic.FirstOffset, NextOffset: topic.NextOffset, Messages: topic.NextOffset - topic.FirstOffset - topic.Gaps,
		Bytes: topic.Bytes, TimersPending: topic.TimersPending, TimerBytes: topic.TimerBytes, TimersPaused: topic.TimersPaused, TimersHeld: topic.TimersHeld,
		LiteTopics: topic.LiteTopics, RetentionMs: config.GetRetentionMs(), MaxBytes: config.GetMaxBytes(),
		KeepUnacked: config.GetKeepUnacked(), LiteIdleMs: config.GetLiteIdleMs(), PartlyHidden: topic.PartlyHidden,
	}
	if holder := topic.Holder; holder != nil {
		view.Holder = &holderView{holder.Group, holder.Messages, holder.Overdue}
	}
	return view
}

func typeName(kind apipb.TopicType) string {
	return enumWord(kind, topicTypePrefix)
}

func (t topicView) cells() []any {
	return []any{t.Name, t.Type, t.Messages, units.FormatSize(t.Bytes), t.TimersPending, formatRetention(t.RetentionMs)}
}

func (t topicView) describe(out *output.Printer) {
	maxBytes, liteIdle := "no limit", "the retention"
	if t.MaxBytes > 0 {
		maxBytes = units.FormatSize(uint64(t.MaxBytes))
	}
	if t.LiteIdleMs > 0 {
		liteIdle = units.FormatMillis(t.LiteIdleMs)
	}
	table := out.Table()
	table.Row("Name", t.Name)
	table.Row("Type", t.Type)
	table.Row("Created", t.Created)
	table.Row("Messages", t.Messages)
	table.Row("Size", units.FormatSize(t.Bytes))
	table.Row("First offset", t.FirstOffset)
	table.Row("Next offset", t.NextOffset)
	table.Row("Timers pending", t.TimersPending)
	table.Row("Timer size", units.FormatSize(t.TimerBytes))
	if t.TimersHeld {
		table.Row("Timers paused", "true, by a restore or a recovery; see `ferry timer resume --help`")
	} else {
		table.Row("Timers paused", t.TimersPaused)
	}
	table.Row("Lite topics", t.LiteTopics)
	table.Row("Retention", formatRetention(t.RetentionMs))
	table.Row("Max bytes", maxBytes)
	table.Row("Keep unacked", t.KeepUnacked)
	table.Row("Lite idle", liteIdle)
	if holder := t.Holder; holder != nil {
		table.Row("Held most by", fmt.Sprintf("%s: %d unfinished, %d of them past the retention", cmp.Or(holder.Group, "(no group yet)"), holder.Messages, holder.Overdue))
	}
	if t.PartlyHidden {
		table.Row("Hidden", "groups that you have no grant on")
	}
	table.Print()
}
