package migrate

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ferrymq/ferry/internal/cli/cmdutil"
	"github.com/ferrymq/ferry/internal/importer"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

type reportView struct {
	DryRun        bool        `json:"dry_run"`
	Complete      bool        `json:"complete"`
	TopicsCreated []string    `json:"topics_created"`
	GroupsCreated []string    `json:"groups_created"`
	Copied        copiedView  `json:"copied"`
	Counts        []countView `json:"counts"`
	LeftBehind    []gapView   `json:"left_behind"`
}

type copiedView struct {
	Messages    uint64 `json:"messages"`
	Timers      uint64 `json:"timers"`
	Retries     uint64 `json:"retries"`
	DeadLetters uint64 `json:"dead_letters"`
}

type countView struct {
	Topic  string        `json:"topic"`
	Group  string        `json:"group"`
	Kind   importer.Kind `json:"kind"`
	Source uint64        `json:"source"`
	Ferry  *uint64       `json:"ferry,omitempty"`
}

type gapView struct {
	Topic     string `json:"topic,omitempty"`
	Group     string `json:"group,omitempty"`
	MessageID string `json:"message_id,omitempty"`
	Count     uint64 `json:"count,omitempty"`
	Reason    string `json:"reason"`
}

// printReport returns an error unless the import is complete, or would be.
func printReport(env *cmdutil.Env, report *importer.Report, dryRun bool) error {
	complete := report.Complete() || dryRun && len(report.Gaps) == 0
	printDone(env, report, dryRun, complete)
	switch {
	case complete:
		return nil
	case dryRun:
		return errors.New("an import would leave something behind, as listed")
	case len(report.Gaps) > 0:
		return errors.New("the import has left something behind, as listed")
	}
	return errors.New("the counts differ: an earlier run has refused messages, or RocketMQ has deleted some before they were read, " +
		"or a group there is new or was reset, and needs messages that the import had passed; " +
		"to copy a topic anew, delete it with `ferry topic delete` and import again")
}

func printDone(env *cmdutil.Env, report *importer.Report, dryRun, complete bool) {
	if env.JSON {
		env.Out.JSON(viewOf(report, dryRun, complete))
		return
	}
	created, copied := "created", "copied"
	if dryRun {
		created, copied = "would create", "copy up to"
	}
	env.Out.Linef("%s %s and %s, and %s %s", created, units.Count(len(report.TopicsCreated), "topic"),
		units.Count(len(report.GroupsCreated), "group"), copied, describeCopied(report.Copied))
	printCounts(env, report.Counts, dryRun)
	for _, gap := range report.Gaps {
		env.Out.Linef("left behind: %s", describeGap(gap))
	}
	if complete && !dryRun {
		env.Out.Linef("the counts agree, and nothing is left behind")
	}
}

func printCounts(env *cmdutil.Env, counts []importer.Count, dryRun bool) {
	header := []string{"TOPIC", "GROUP", "KIND", "ROCKETMQ", "FERRY", "MISSING"}
	if dryRun {
		header = header[:4]
	}
	table := env.Out.Table(header...)
	for _, count := range counts {
		row := []any{count.Topic, count.Group, count.Kind, count.Source, count.Ferry, int64(count.Source) - int64(count.Ferry)}
		table.Row(row[:len(header)]...)
	}
	table.Print()
}

func describeCopied(copied *apipb.ImportCounts) string {
	retries := fmt.Sprintf("%d retries", copied.Retries)
	if copied.Retries == 1 {
		retries = "1 retry"
	}
	return fmt.Sprintf("%s, %s, %s and %s", units.Count(int64(copied.Messages), "message"), units.Count(int64(copied.Timers), "timer"),
		retries, units.Count(int64(copied.DeadLetters), "dead letter"))
}

func describeGap(gap importer.Gap) string {
	var parts []string
	for _, part := range [][2]string{{"topic", gap.Topic}, {"group", gap.Group}, {"message", gap.MessageID}} {
		if part[1] != "" {
			parts = append(parts, part[0]+" "+part[1])
		}
	}
	if gap.Count > 0 && gap.MessageID == "" {
		parts = append(parts, units.Count(int64(gap.Count), "message"))
	}
	if len(parts) == 0 {
		return gap.Reason
	}
	return strings.Join(parts, ", ") + ": " + gap.Reason
}

func viewOf(report *importer.Report, dryRun, complete bool) reportView {
	copied := report.Copied
	view := reportView{
		DryRun: dryRun, Complete: complete, TopicsCreated: views.OrEmpty(report.TopicsCreated), GroupsCreated: views.OrEmpty(report.GroupsCreated),
		Copied: copiedView{copied.Messages, copied.Timers, copied.Retries, copied.DeadLetters}, Counts: []countView{}, LeftBehind: []gapView{},
	}
	for _, count := range report.Counts {
		row := countView{Topic: count.Topic, Group: count.Group, Kind: count.Kind, Source: count.Source}
		if !dryRun {
			row.Ferry = &count.Ferry
		}
		view.Counts = append(view.Counts, row)
	}
	for _, gap := range report.Gaps {
		view.LeftBehind = append(view.LeftBehind, gapView(gap))
	}
	return view
}
