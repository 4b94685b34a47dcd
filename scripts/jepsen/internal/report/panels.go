package report

import (
	"image/color"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// outcomes are in the order of drawing, so the rare ones lie on top.
var outcomes = []struct {
	name   history.Outcome
	colour color.RGBA
}{
	{history.OK, color.RGBA{R: 0x2b, G: 0x7b, B: 0xba, A: 0xff}},
	{history.Failed, color.RGBA{R: 0xd7, G: 0x30, B: 0x1f, A: 0xff}},
	{history.Unknown, color.RGBA{R: 0xe6, G: 0x95, A: 0xff}},
}

// The latency axis, in seconds. Calls beyond it, and those that never completed, are drawn at its ends.
const minLatency, maxLatency = 1e-4, 100.0

var latencyTicks = plot.ConstantTicks{
	{Value: minLatency, Label: "0.1 ms"}, {Value: 1e-3, Label: "1 ms"}, {Value: 1e-2, Label: "10 ms"}, {Value: 0.1, Label: "100 ms"},
	{Value: 1, Label: "1 s"}, {Value: 10, Label: "10 s"}, {Value: maxLatency, Label: "100 s"},
}

// latency plots either the receives and pulls, or all other calls.
func (c chart) latency(title string, receives bool) *plot.Plot {
	p := c.panel(title, minLatency, maxLatency)
	p.Y.Scale, p.Y.Tick.Marker = plot.LogScale{}, latencyTicks
	for _, outcome := range outcomes {
		dots := binnedScatter{colour: outcome.colour}
		for i := range c.run.Ops {
			op := &c.run.Ops[i]
			if op.Outcome != outcome.name || (op.Call == "receive" || op.Call == "pull") != receives {
				continue
			}
			latency := maxLatency
			if !op.Completed.IsZero() {
				latency = min(max(op.Completed.Sub(op.Invoked).Seconds(), minLatency), maxLatency)
			}
			dots.points = append(dots.points, plotter.XY{X: c.x(op.Invoked), Y: latency})
		}
		p.Add(dots)
	}
	return p
}

func (c chart) throughput() *plot.Plot {
	const maxBuckets, bucketsPerSecond = 200, 4
	buckets := min(int(c.length*bucketsPerSecond), maxBuckets)
	width, highest := c.length/float64(buckets), 1.0
	var lines []plot.Plotter
	for _, outcome := range outcomes {
		rates := make(plotter.XYs, buckets)
		for i := range rates {
			rates[i].X = (float64(i) + 0.5) * width
		}
		for i := range c.run.Ops {
			if op := &c.run.Ops[i]; op.Outcome == outcome.name && !op.Completed.IsZero() {
				rate := &rates[min(int(c.x(op.Completed)/width), buckets-1)]
				rate.Y += 1 / width
				highest = max(highest, rate.Y)
			}
		}
		lines = append(lines, &plotter.Line{XYs: rates, LineStyle: draw.LineStyle{Color: outcome.colour, Width: 1.5}})
	}
	p := c.panel("Calls ended each second", 0, highest)
	p.Add(lines...)
	return p
}

const dotSize = 3

// binnedScatter draws one dot for all the points in a cell of a grid, and one stroke for a
// column of adjacent dots. That bounds the SVG's size, where plotter.Scatter writes an element a point.
type binnedScatter struct {
	points plotter.XYs
	colour color.Color
}

// Plot implements plot.Plotter.
func (s binnedScatter) Plot(c draw.Canvas, p *plot.Plot) {
	x, y := p.Transforms(&c)
	columns := make([][]int, int(c.Max.X/dotSize)+2)
	for _, point := range s.points {
		column := int(x(point.X) / dotSize)
		columns[column] = append(columns[column], int(y(point.Y)/dotSize))
	}
	var path vg.Path
	for column, rows := range columns {
		slices.Sort(rows)
		rows = slices.Compact(rows)
		at := func(row int) vg.Point {
			return vg.Point{X: vg.Length(column*dotSize + 1), Y: vg.Length(row * dotSize)}
		}
		for i, row := range rows {
			if i == 0 || rows[i-1] != row-1 {
				path.Move(at(row))
			}
			if i == len(rows)-1 || rows[i+1] != row+1 {
				path.Line(at(row + 1))
			}
		}
	}
	c.SetLineStyle(draw.LineStyle{Color: s.colour, Width: dotSize})
	c.Stroke(path)
}
