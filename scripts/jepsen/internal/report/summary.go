package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

const summaryExamples = 5

// Summary is the run in a few lines for a terminal. The last line is the verdict.
func Summary(run Run) string {
	verdict := newVerdict(run)
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	row := func(cells ...any) {
		texts := make([]string, len(cells))
		for i, cell := range cells {
			texts[i] = printable(fmt.Sprint(cell))
		}
		_, _ = fmt.Fprintln(table, strings.Join(texts, "\t")) // A Builder never fails.
	}

	row("WORKLOAD", "CALL", "OK", "FAILED", "UNKNOWN")
	for _, calls := range verdict.Calls {
		row(calls.Workload, calls.Call, calls.OK, calls.Failed, calls.Unknown)
	}
	if len(run.Faults) > 0 {
		injected, effective := map[string]int{}, map[string]int{}
		for _, span := range run.Faults {
			if injected[span.Fault]++; span.Effect != "" {
				effective[span.Fault]++
			}
		}
		row()
		row("FAULT", "INJECTED", "TOOK EFFECT")
		for _, fault := range slices.Sorted(maps.Keys(injected)) {
			row(fault, injected[fault], effective[fault])
		}
	}
	if len(run.Counters) > 0 {
		row()
		row("COUNTER", "VALUE")
		for _, name := range slices.Sorted(maps.Keys(run.Counters)) {
			row(name, number(run.Counters[name]))
		}
	}
	for _, finding := range verdict.Anomalies {
		row()
		row(finding.Check + ": " + counted(finding.Total, "anomaly", "anomalies"))
		for _, example := range finding.Examples[:min(summaryExamples, len(finding.Examples))] {
			row("  " + example.Message)
		}
	}
	row()
	if len(run.Anomalies) > 0 && run.Command != "" {
		row("To repeat: " + run.Command)
	}
	row(headline(run))
	_ = table.Flush()
	return out.String()
}

func headline(run Run) string {
	word := "Clean"
	if len(run.Anomalies) > 0 {
		word = "FAILED with " + counted(len(run.Anomalies), "anomaly", "anomalies")
	}
	return fmt.Sprintf("%s: %s and %s on %s in %s, seed %d", word, counted(len(run.Ops), "call", "calls"),
		counted(len(run.Faults), "fault", "faults"), counted(run.Nodes, "node", "nodes"),
		run.Ended.Sub(run.Started).Round(time.Second), run.Seed)
}
