// Package overview implements `ferry overview`.
package overview

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/cli/output"
	"github.com/ferrymq/ferry/internal/overview"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// nextSteps has the command that shows more of each kind of concern.
var nextSteps = map[string]string{
	"behind": "ferry group list --sort age", "growing": "ferry group list --sort growth", "dead_letters": "ferry group list --sort dead-letters",
	"late_timers": "ferry topic list --sort timers", "paused_timers": "ferry timer resume", "transactions": "ferry txn list",
	"past_retention": "ferry topic describe", "shard": "ferry shard list",
}

// Command returns `ferry overview`.
func Command(env *cmdutil.Env) *cobra.Command {
	return env.Online(&cobra.Command{
		Use: "overview", SuggestFor: []string{"status", "health", "top"}, Short: "Say what needs attention, or that all is well",
		Long:    "Say what needs attention: nodes, backlogs, dead letters, timers, transactions and disk. With no leader it shows the nodes.",
		Example: cmdutil.Examples("ferry overview", "ferry overview --json"),
	}, func(ctx context.Context, cluster *adminclient.Client, _ []string) error {
		view, err := overview.Fetch(ctx, cluster, env.UsesTLS())
		switch {
		case err != nil:
		case env.JSON:
			env.Out.JSON(view)
		default:
			printOverview(env.Out, view)
		}
		return err
	})
}

func printOverview(out *output.Printer, view overview.Overview) {
	switch {
	case !view.Well:
		out.Linef("Needs attention:")
	case view.Figures.PartlyHidden:
		out.Linef("All is well, as far as your grants show.")
	default:
		out.Linef("All is well.")
	}
	for _, concern := range view.Attention {
		if next := nextSteps[concern.Kind]; next != "" {
			concern.Text += " See `" + next + "`."
		}
		out.Linef("  - %s", concern.Text)
	}
	printTable(out, view.Cluster.Nodes, views.Node.Cells, "NODE", "ADDRESS", "ROLE", "APPLIED", "DISK FREE", "CLOCK SKEW", "VERSION")
	figures := view.Figures
	if figures == nil {
		return
	}
	printTable(out, figures.WorstGroups(), func(g overview.GroupFigures) []any {
		return []any{g.Name, g.Backlog, views.FormatGrowth(g.Recent.Growth), units.FormatAge(g.OldestAgeMs), views.FormatRate(g.Recent.OutRate)}
	}, "FURTHEST BEHIND", "BACKLOG", "LAST MINUTE", "OLDEST", "OUT/S")
	printTable(out, figures.Holders.First, func(t overview.TopicFigures) []any {
		return []any{cmp.Or(t.Holder.Group, "(no group yet)"), t.Name, t.Holder.Messages, "about " + units.FormatSize(t.Holder.Bytes), t.Holder.Overdue}
	}, "HOLDING DISK", "IN TOPIC", "MESSAGES", "SIZE", "PAST RETENTION")
	out.Linef("")
	out.Linef("%s.", figures.Topics)
	out.Linef("%s.", figures.Groups)
	for _, missing := range figures.MissingShards {
		out.Linef("Without shard %d, which did not answer.", missing.Shard)
	}
	if figures.PartlyHidden {
		out.Linef("As of %s, and only what your grants show.", figures.AsOf)
	} else {
		out.Linef("As of %s.", figures.AsOf)
	}
}

// printTable prints nothing for no rows.
func printTable[Row any](out *output.Printer, rows []Row, cells func(Row) []any, header ...string) {
	if len(rows) == 0 {
		return
	}
	out.Linef("")
	table := out.Table(header...)
	for _, row := range rows {
		table.Row(cells(row)...)
	}
	table.Print()
}
