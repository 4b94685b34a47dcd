package schedule

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

func describeCommand(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "describe NAME", SuggestFor: []string{"get", "info", "show"}, Short: "Show a schedule's message, counts and next five ticks",
		Example:           cmdutil.Examples("ferry schedule describe nightly-report"),
		ValidArgsFunction: env.CompleteArgument(names),
	}, func(ctx context.Context, cluster *adminclient.Client, args []string) error {
		schedule, err := cluster.DescribeSchedule(ctx, &apipb.ScheduleName{Name: args[0]})
		if err != nil {
			return err
		}
		if view := views.NewSchedule(schedule); env.JSON {
			env.Out.JSON(view)
		} else {
			describe(env.Out, view, schedule.NextMs)
		}
		return nil
	})
}

func describe(out *output.Printer, s views.Schedule, ticks []int64) {
	table := out.Table()
	table.Row("Name", s.Name)
	table.Row("Topic", s.Topic)
	table.Row("When", s.When())
	table.Row("State", s.State())
	label := "Next ticks"
	for _, tick := range ticks {
		table.Row(label, withLocalTime(tick, s.Zone))
		label = " " // An empty cell would show as a dash.
	}
	table.Row("Last tick", s.Last)
	table.Row("Fired", s.Fired)
	table.Row("Missed", s.Missed)
	table.Row("Overdue", s.Overdue)
	table.Row("Triggered", s.Triggered)
	table.Row("Created", s.Created)
	table.Row("Updated", s.Updated)
	for _, field := range [][2]string{{"Message group", s.MessageGroup}, {"Lite topic", s.LiteTopic}} {
		if field[1] != "" {
			table.Row(field[0], field[1])
		}
	}
	if s.Priority != 0 {
		table.Row("Priority", s.Priority)
	}
	content := views.Message{Tag: s.Tag, Keys: s.Keys, Properties: s.Properties, Body: s.Body, BodyBase64: s.BodyBase64}.ContentCells()
	for i, header := range views.ContentHeader {
		if s.PartlyHidden && (header == "PROPERTIES" || header == "BODY") {
			content[i] = "hidden, since you may not consume from the topic"
		}
		table.Row(header[:1]+strings.ToLower(header[1:]), content[i])
	}
	table.Print()
}

// withLocalTime adds to a tick what the clocks of the schedule's zone then show.
func withLocalTime(tick int64, zoneName string) string {
	text := units.FormatTime(tick)
	if zone, err := units.ParseZone(zoneName); err == nil {
		text += time.UnixMilli(tick).In(zone).Format("  (Mon 2 Jan 15:04:05 MST)")
	}
	return text
}
