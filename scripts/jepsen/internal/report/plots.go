package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// outcomes are in the order of drawing, so the rare ones lie on top.
var outcomes = []struct {
	name   history.Outcome
	colour string
}{{history.OK, "#2b7bba"}, {history.Failed, "#d7301f"}, {history.Unknown, "#e69500"}}

const (
	// A dot stands for every call in its cell, which bounds the image's size.
	cellPixels  = 3
	cellColumns = plotWidth / cellPixels
	cellRows    = plotHeight / cellPixels
	// The latency axis runs from 100 µs to 100 s.
	fastest = 100 * time.Microsecond
	decades = 6

	maxRateBuckets = 200
)

func plots(run Run) string {
	c := newCanvas(run)
	c.lanes()
	polls := func(op *history.Op) bool { return op.Call == "receive" }
	c.latency("Latency of all calls but receive, by when they began", run.Ops, func(op *history.Op) bool { return !polls(op) })
	c.throughput(run.Ops)
	c.latency("Latency of receive, which waits for messages", run.Ops, polls)
	return c.String()
}

func (c *canvas) latency(title string, ops []history.Op, wanted func(*history.Op) bool) {
	var ticks []tick
	for decade, latency := 0.0, fastest; decade <= decades; decade, latency = decade+1, latency*10 {
		label := fmt.Sprintf("%g s", latency.Seconds())
		if latency < time.Second {
			label = fmt.Sprintf("%g ms", float64(latency)/float64(time.Millisecond))
		}
		ticks = append(ticks, tick{decade / decades, label})
	}
	c.panel(title, ticks, func() {
		for _, outcome := range outcomes {
			var cells [cellColumns][cellRows]bool
			for i := range ops {
				if op := &ops[i]; op.Outcome == outcome.name && wanted(op) {
					cells[min(int(c.progress(op.Invoked)*cellColumns), cellColumns-1)][latencyRow(op)] = true
				}
			}
			var path strings.Builder
			for column := range cells {
				// One stroke covers each run of filled cells.
				for row := 0; row < cellRows; row++ {
					first := row
					for row < cellRows && cells[column][row] {
						row++
					}
					if row > first {
						fmt.Fprintf(&path, "M%d %dv%d", column*cellPixels+1, first*cellPixels, (row-first)*cellPixels)
					}
				}
			}
			c.add(`<path class="%s" d="%s" stroke="%s" stroke-width="%d"/>`, outcome.name, &path, outcome.colour, cellPixels)
		}
	})
}

// latencyRow counts from the top, where the calls that never ended are.
func latencyRow(op *history.Op) int {
	if op.Completed.IsZero() {
		return 0
	}
	height := math.Log10(float64(max(op.Completed.Sub(op.Invoked), fastest))/float64(fastest)) / decades
	return cellRows - 1 - min(int(height*cellRows), cellRows-1)
}

func (c *canvas) throughput(ops []history.Op) {
	buckets := min(int(c.length/(250*time.Millisecond)), maxRateBuckets)
	each := float64(buckets) / c.length.Seconds()
	rates, highest := make([][]float64, len(outcomes)), 1.0
	for o, outcome := range outcomes {
		rates[o] = make([]float64, buckets)
		for i := range ops {
			if op := &ops[i]; op.Outcome == outcome.name && !op.Completed.IsZero() {
				rates[o][min(int(c.progress(op.Completed)*float64(buckets)), buckets-1)] += each
			}
		}
		highest = max(highest, slices.Max(rates[o]))
	}
	step := roundUp(highest / 5)
	steps := math.Ceil(highest / step)
	var ticks []tick
	for i := 0.0; i <= steps; i++ {
		ticks = append(ticks, tick{i / steps, fmt.Sprintf("%.7g", i*step)})
	}
	c.panel("Calls ended each second", ticks, func() {
		for o, outcome := range outcomes {
			var points strings.Builder
			for i, rate := range rates[o] {
				fmt.Fprintf(&points, "%.1f,%.1f ", (float64(i)+0.5)*plotWidth/float64(buckets), plotHeight*(1-rate/(steps*step)))
			}
			c.add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="1.5"/>`, &points, outcome.colour)
		}
	})
}
