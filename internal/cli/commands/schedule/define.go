package schedule

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/flagtype"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// definition is the flags that create and update share.
type definition struct {
	config           apipb.ScheduleConfig
	topic, bodyFile  string
	body             *string
	keys, properties []string
}

func addDefinitionFlags(env *cmdutil.Env, cmd *cobra.Command) *definition {
	d, flags := &definition{}, cmd.Flags()
	config := &d.config
	env.AddTopicFlag(cmd, &d.topic, "the topic that it sends to")
	flagtype.NonEmpty("EXPR", "it is empty; give an expression such as '30 2 * * *'").
		OptionalVar(flags, &config.Cron, "cron", "when it ticks: minute, hour, day of month, month and day of week, in quotes")
	cmdutil.CompleteChoices(cmd, "cron", "@hourly", "@daily", "@weekly", "@monthly", "@yearly")
	flagtype.NonEmpty("ZONE", "it is empty; give UTC, or a name such as Europe/Berlin").
		OptionalVar(flags, &config.Zone, "zone", "with --cron: its time zone, such as Europe/Berlin (at first UTC)")
	cmdutil.CompleteChoices(cmd, "zone", "UTC")
	flagtype.New("DURATION", units.ParsePositiveMillis).OptionalVar(flags, &config.EveryMs, "every", "in place of --cron: the time between ticks, from 1s")
	flagtype.Text("TEXT").OptionalVar(flags, &d.body, "body", "the message's body")
	flagtype.InputPath.Var(flags, &d.bodyFile, "body-file", "", "read the body from this file, or - for stdin")
	flagtype.Text("TAG").OptionalVar(flags, &config.Tag, "tag", "a tag that consumers can filter by")
	flags.StringArrayVar(&d.keys, "key", nil, "a `KEY` of your own; repeat for more")
	flags.StringArrayVar(&d.properties, "property", nil, "a property, as `K=V`; repeat for more")
	flagtype.Text("NAME").OptionalVar(flags, &config.MessageGroup, "message-group", "messages that share this name are delivered in order")
	flagtype.Text("NAME").OptionalVar(flags, &config.LiteTopic, "lite-topic", "the lite topic, within --topic")
	flagtype.Number[int32](0, limits.HighestPriority).OptionalVar(flags, &config.Priority, "priority", "from 0 to 9, the highest")
	return d
}

// read returns a config in which only the given flags are set.
func (d *definition) read(ctx context.Context, env *cmdutil.Env, cmd *cobra.Command) (_ *apipb.ScheduleConfig, err error) {
	if err := cmp.Or(cmdutil.NotBoth(cmd, "cron", "every"), cmdutil.NotBoth(cmd, "zone", "every"), cmdutil.NotBoth(cmd, "body", "body-file")); err != nil {
		return nil, err
	}
	config := &d.config
	if d.topic != "" {
		config.Topic = &d.topic
	}
	if d.keys != nil {
		config.Keys = &apipb.ScheduleConfig_Keys{Keys: unlessCleared(d.keys)}
	}
	if d.properties != nil {
		config.Properties = &apipb.ScheduleConfig_Properties{}
		if config.Properties.Properties, err = cmdutil.ParseProperties(unlessCleared(d.properties)); err != nil {
			return nil, err
		}
	}
	if d.body != nil {
		config.Body = []byte(*d.body)
	} else if d.bodyFile != "" {
		config.Body, err = cmdutil.ReadBody(ctx, env, d.bodyFile, limits.ScheduleBodyBytes)
	}
	return config, err
}

// unlessCleared takes one empty value for an empty list.
func unlessCleared(values []string) []string {
	if slices.Equal(values, []string{""}) {
		return nil
	}
	return values
}

func createCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a schedule",
		Long: `Send a message to a topic at each tick of a cron expression, or of an interval that
starts now. Each tick enters the topic exactly once, with the tick as its due time.
After an outage or a pause, the ticks that were missed fire as one message.`,
		Example: cmdutil.Examples(
			"ferry schedule create nightly-report --topic jobs --cron '30 2 * * *' --zone Europe/Berlin --body report",
			"ferry schedule create heartbeat --topic jobs --every 10s --body ping --tag health"),
	}
	d := addDefinitionFlags(env, cmd)
	paused := cmd.Flags().Bool("paused", false, "create it paused")
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		switch {
		case d.topic == "":
			return cmdutil.Usagef("say where it sends to: give --topic")
		case d.config.Cron == nil && d.config.EveryMs == nil:
			return cmdutil.Usagef("say when it ticks: give --cron or --every")
		case d.body == nil && d.bodyFile == "":
			return cmdutil.Usagef("say what it sends: give --body or --body-file")
		}
		config, err := d.read(ctx, env, cmd)
		if err != nil {
			return err
		}
		schedule, err := cluster.CreateSchedule(ctx, &apipb.ScheduleRequest{Name: args[0], Config: config, Paused: paused})
		if err == nil {
			report(env, "created", schedule)
		}
		return err
	})
}

func updateCommand(env *cmdutil.Env) *cobra.Command {
	cmd := &cobra.Command{
		Use: "update NAME", Short: "Change the given settings of a schedule, and keep the rest",
		Long: `Change a schedule. Its ticks stay as they are unless --cron, --zone or --every changes.
--key and --property replace the whole list. An empty value, as in --tag '', clears a field.`,
		Example:           cmdutil.Examples("ferry schedule update nightly-report --cron '0 3 * * *'", "ferry schedule update heartbeat --body pong"),
		ValidArgsFunction: env.CompleteArgument(names),
	}
	d := addDefinitionFlags(env, cmd)
	return env.Online(cmd, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		if err := cmdutil.RequireChange(cmd); err != nil {
			return err
		}
		config, err := d.read(ctx, env, cmd)
		if err != nil {
			return err
		}
		schedule, err := cluster.UpdateSchedule(ctx, &apipb.ScheduleRequest{Name: args[0], Config: config})
		if err == nil {
			report(env, "updated", schedule)
		}
		return err
	})
}
