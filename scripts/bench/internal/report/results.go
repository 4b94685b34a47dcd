// Package report holds a run's results, judges them against the targets, and
// draws them as text, Markdown and SVG. Everything drawn follows from Results
// alone. One goroutine at a time may use a Results.
package report

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// The figures that a sample may hold.
const (
	Rate          = "per_second"
	P50           = "p50_ms"
	P99           = "p99_ms"
	Errors        = "failed_requests"
	ServerCPU     = "server_cpu_us"
	GeneratorCPU  = "generator_cpu_us"
	IdleCPU       = "idle_systems_cpu_percent"
	Anonymous     = "anonymous_mib"
	Resident      = "resident_mib"
	Outage        = "outage_ms"
	Baseline      = "baseline_per_second"
	Kept          = "ratio_to_baseline"
	Slowdown      = "time_to_baseline"
	Longest       = "longest_ms"
	SlowestSecond = "slowest_second_to_median"
	Stolen        = "stolen_cpu_percent"
	MemoryGrowth  = "memory_growth"
	Offered       = "offered_to_capacity"
	Refused       = "too_many_requests"
	Calm          = "calm_ms"
	Elections     = "leader_changes"
	BusiestCPU    = "busiest_cpu_us"
	BusiestWrites = "busiest_written_bytes"
	CPUShare      = "busiest_cpu_to_baseline"
	WriteShare    = "busiest_written_to_baseline"
	ShardMemory   = "shard_mib"
	ShardCPU      = "shard_cpu_percent"
)

// Sample is one round of one row on one system.
type Sample struct {
	Figures map[string]float64 `json:"figures"`
	// Series have a value for each second.
	Series map[string][]float64 `json:"series,omitempty"`
}

// Cell is every round of one row on one system.
type Cell struct {
	Row    string `json:"row"`
	System string `json:"system"`
	// Variant names a client setting. Of several, the fastest is reported.
	Variant     string   `json:"variant,omitempty"`
	Unsupported string   `json:"unable,omitempty"`
	Failures    []string `json:"failures,omitempty"`
	Rounds      []Sample `json:"rounds,omitempty"`
}

// System is one of those compared.
type System struct {
	Name string      `json:"name"`
	Kind system.Kind `json:"kind"`
	// Setup says how it was run.
	Setup string `json:"setup"`
}

// Hardware is the machine, which the servers and the generator share.
type Hardware struct {
	Processor string  `json:"processor"`
	Cores     int     `json:"cores"`
	MemoryMiB float64 `json:"memory_mib"`
	Kernel    string  `json:"kernel"`
	Go        string  `json:"go"`
}

// Results is a run.
type Results struct {
	Started  time.Time `json:"started"`
	Hardware Hardware  `json:"hardware"`
	Seconds  float64   `json:"row_seconds"`
	Scale    float64   `json:"scale"`
	Verified bool      `json:"verified"`
	Complete bool      `json:"complete"`
	Systems  []System  `json:"systems"`
	Cells    []*Cell   `json:"cells"`
}

// Cell returns a cell, which it adds if there is none.
func (r *Results) Cell(row, system, variant string) *Cell {
	for _, cell := range r.Cells {
		if cell.Row == row && cell.System == system && cell.Variant == variant {
			return cell
		}
	}
	cell := &Cell{Row: row, System: system, Variant: variant}
	r.Cells = append(r.Cells, cell)
	return cell
}

// best returns the fastest variant that never failed, or else any, or else nil.
func (r *Results) best(row, system string) (best *Cell) {
	for _, cell := range r.Cells {
		if cell.Row != row || cell.System != system {
			continue
		}
		if best == nil || len(best.Failures) > 0 || len(cell.Failures) == 0 && cell.spread(Rate).Median > best.spread(Rate).Median {
			best = cell
		}
	}
	return best
}

// spread summarizes a figure over the rounds. A cell with a failed round has no figures, since its other rounds
// cannot be trusted.
func (c *Cell) spread(figure string) Spread {
	if c == nil || len(c.Failures) > 0 {
		return Spread{}
	}
	var values []float64
	for _, round := range c.Rounds {
		if value, found := round.Figures[figure]; found {
			values = append(values, value)
		}
	}
	return Summarize(values)
}

// Failures counts the rounds that failed.
func (r *Results) Failures() (count int) {
	for _, cell := range r.Cells {
		count += len(cell.Failures)
	}
	return count
}

// Load reads a results.json.
func Load(path string) (*Results, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	results := &Results{}
	if err := json.Unmarshal(data, results); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	if len(results.Cells) == 0 {
		return nil, fmt.Errorf("%s has no results; name the results.json of a run", path)
	}
	return results, nil
}

// Save writes results.json, results.md and ratios.svg. Each replaces the old file whole.
func (r *Results) Save(dir string) error {
	data, err := json.MarshalIndent(struct {
		*Results
		Summary []Comparison `json:"summary"`
	}{r, r.Compare()}, "", " ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for name, content := range map[string]string{"results.json": string(data) + "\n", "results.md": r.Markdown(), "ratios.svg": r.Chart()} {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path+".new", []byte(content), 0o644); err != nil {
			return err
		}
		if err := os.Rename(path+".new", path); err != nil {
			return err
		}
	}
	return nil
}
