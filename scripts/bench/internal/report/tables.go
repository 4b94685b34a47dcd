package report

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
)

// table's first row is its heading.
type table [][]string

// Text draws the results for a terminal.
func (r *Results) Text() string {
	var out strings.Builder
	for _, table := range []table{r.figures(), r.standings(), r.costs()} {
		if len(table) == 1 {
			continue
		}
		columns := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		for _, row := range table {
			_, _ = fmt.Fprintln(columns, strings.Join(row, "\t"))
		}
		_ = columns.Flush()
		out.WriteString("\n")
	}
	return out.String() + strings.Join(r.notes(), "\n") + "\n"
}

// Markdown draws the same for a page.
func (r *Results) Markdown() string {
	var out strings.Builder
	for _, table := range []table{r.figures(), r.standings(), r.costs()} {
		if len(table) == 1 {
			continue
		}
		for i, row := range table {
			out.WriteString("| " + strings.Join(row, " | ") + " |\n")
			if i == 0 {
				out.WriteString(strings.Repeat("|---", len(row)) + "|\n")
			}
		}
		out.WriteString("\n")
	}
	return out.String() + "- " + strings.Join(r.notes(), "\n- ") + "\n"
}

func (r *Results) figures() table {
	rows := table{{"Median (range)"}}
	for _, s := range r.Systems {
		rows[0] = append(rows[0], s.Name)
	}
	for _, c := range r.Compare() {
		row := []string{c.Title}
		for _, s := range r.Systems {
			row = append(row, describe(r.best(c.row, s.Name), c.figure))
		}
		rows = append(rows, row)
	}
	return rows
}

func describe(cell *Cell, figure string) string {
	switch spread := cell.spread(figure); {
	case cell == nil:
		return "-"
	case len(cell.Failures) > 0:
		return "FAILED"
	case spread.Count == 0:
		return "n/a"
	case spread.Count == 1:
		return Number(spread.Median)
	default:
		return fmt.Sprintf("%s (%s-%s)", Number(spread.Median), Number(spread.Min), Number(spread.Max))
	}
}

func (r *Results) standings() table {
	comparisons := r.Compare()
	var others []string
	heading := []string{"Times as good", "Ferry"}
	for _, s := range r.Systems {
		if slices.ContainsFunc(comparisons, func(c Comparison) bool { return c.comparedWith(s.Name) }) {
			others, heading = append(others, s.Name), append(heading, "vs "+s.Name)
		}
	}
	rows := table{append(heading, "Target", "Verdict")}
	for _, c := range comparisons {
		for _, standing := range c.Standings {
			if len(standing.Ratios) == 0 && standing.Verdict == "" {
				continue
			}
			row := []string{c.Title, standing.System}
			for _, other := range others {
				ratio, compared := standing.Ratios[other]
				if row = append(row, "-"); compared {
					row[len(row)-1] = fmt.Sprintf("%.2f", ratio)
				}
			}
			rows = append(rows, append(row, c.Target, string(standing.Verdict)))
		}
	}
	return rows
}

func (c Comparison) comparedWith(name string) bool {
	return slices.ContainsFunc(c.Standings, func(s Standing) bool { return s.Ratios[name] > 0 })
}

func (l line) target() string {
	switch {
	case l.bound != nil && l.lowerIsBetter:
		return fmt.Sprint("at most ", *l.bound)
	case l.bound != nil:
		return fmt.Sprint("at least ", *l.bound)
	}
	var goals []string
	for _, peer := range slices.Sorted(maps.Keys(l.times)) {
		goals = append(goals, fmt.Sprint(l.times[peer], "x ", peer))
	}
	return strings.Join(goals, ", ")
}

func (r *Results) costs() table {
	rows := table{{"Row", "System", "Rounds", "msg/s", "Servers µs/msg", "Generator µs/msg", "Anonymous MiB", "Resident MiB", "Failed requests"}}
	for _, cell := range r.Cells {
		if len(cell.Rounds) == 0 {
			continue
		}
		row := []string{cell.Row, cell.label(), strconv.Itoa(len(cell.Rounds))}
		for _, figure := range []string{Rate, ServerCPU, GeneratorCPU, Anonymous, Resident, Errors} {
			spread := cell.spread(figure)
			if figure == Errors {
				spread.Median = spread.Max
			}
			if row = append(row, "-"); spread.Count > 0 {
				row[len(row)-1] = Number(spread.Median)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func (c *Cell) label() string {
	if c.Variant == "" {
		return c.System
	}
	return c.System + " (" + c.Variant + ")"
}

// caveats says why the figures are not those of a whole, checked run.
func (r *Results) caveats() (caveats []string) {
	if !r.Verified {
		caveats = append(caveats, "NOT VERIFIED: sends were not read back.")
	}
	if !r.Complete {
		caveats = append(caveats, "INCOMPLETE: the run has not ended, or was cut short.")
	}
	if r.Scale != 1 {
		caveats = append(caveats, fmt.Sprintf("SCALED: counts and long rows are %v of their stated size.", r.Scale))
	}
	return caveats
}

func (r *Results) notes() []string {
	h := r.Hardware
	notes := append(r.caveats(), fmt.Sprintf("%s; %d cores of %s, %.0f GiB, Linux %s, %s; 1 KiB bodies; %v s a timed row.",
		r.Started.Format("2006-01-02"), h.Cores, h.Processor, h.MemoryMiB/1024, h.Kernel, h.Go, r.Seconds),
		"Memory is the peak of all of a system's processes together. Failed requests are the worst round's.")
	for _, s := range r.Systems {
		notes = append(notes, s.Name+": "+s.Setup+".")
	}
	var idleShares []float64
	for _, cell := range r.Cells {
		if spread := cell.spread(IdleCPU); spread.Count > 0 {
			idleShares = append(idleShares, spread.Median)
		}
		if cell.Unsupported != "" {
			notes = append(notes, fmt.Sprintf("n/a: %s on %s: %s.", cell.Row, cell.label(), cell.Unsupported))
		}
		for _, failure := range cell.Failures {
			notes = append(notes, fmt.Sprintf("FAILED: %s on %s: %s", cell.Row, cell.label(), failure))
		}
	}
	if idle := Summarize(idleShares); idle.Count > 0 {
		notes = append(notes, fmt.Sprintf("While others were measured, the idle RocketMQ took %.0f%% of a core, and at most %.0f%%.", idle.Median, idle.Max))
	}
	return notes
}

// Number prints about three significant digits.
func Number(value float64) string {
	switch size := math.Abs(value); {
	case size >= 100_000:
		return fmt.Sprintf("%.0fk", value/1000)
	case size >= 10_000:
		return fmt.Sprintf("%.1fk", value/1000)
	case size >= 100, value == math.Trunc(value):
		return fmt.Sprintf("%.0f", value)
	case size >= 10:
		return fmt.Sprintf("%.1f", value)
	default:
		return fmt.Sprintf("%.2f", value)
	}
}
