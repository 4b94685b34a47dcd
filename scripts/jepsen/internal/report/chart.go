package report

import (
	"fmt"
	"image/color"
	"slices"
	"strings"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Sizes, in the SVG's units.
const (
	chartWidth  = 1200
	leftMargin  = 150
	rightMargin = 90
	panelHeight = 240
	laneHeight  = 16
)

var faultColours = []color.NRGBA{
	{R: 0x7b, G: 0x52, B: 0xab}, {R: 0x8c, G: 0x6d, B: 0x31}, {R: 0x1b, G: 0x9e, B: 0x77},
	{R: 0xc2, G: 0x57, B: 0x9a}, {R: 0x5f, G: 0x7d, B: 0x8c}, {R: 0x7f, G: 0x8c, B: 0x1f},
}

// chart makes panels whose X axis is the seconds since a run started.
type chart struct {
	run Run
	// length is the run's, in seconds.
	length float64
	// faultNames is sorted. Each name has a lane and a colour.
	faultNames []string
}

func newChart(run Run) chart {
	var names []string
	for _, span := range run.Faults {
		names = append(names, span.Fault)
	}
	slices.Sort(names)
	return chart{run: run, length: max(run.Ended.Sub(run.Started).Seconds(), 1), faultNames: slices.Compact(names)}
}

// svg stacks the panels in one <svg> element.
func (c chart) svg() string {
	panels := []*plot.Plot{
		c.latency("Latency of all calls but receive and pull, by when they began", false),
		c.throughput(),
		c.latency("Latency of receive and pull, which wait for messages", true),
	}
	heights := []vg.Length{panelHeight, panelHeight, panelHeight}
	if lanes := len(c.faultNames); lanes > 0 {
		panels, heights = slices.Insert(panels, 0, c.lanes()), slices.Insert(heights, 0, vg.Length(lanes*laneHeight+60))
	}
	var total vg.Length
	for _, height := range heights {
		total += height
	}
	canvas := vgsvg.New(chartWidth, total)
	area := draw.Crop(draw.New(canvas), 0, -rightMargin, 0, 0)
	for i, p := range panels {
		area.Min.Y = area.Max.Y - heights[i]
		// The Y labels differ in width, and the time axes must line up.
		p.Draw(draw.Crop(area, leftMargin-p.DataCanvas(area).Min.X, 0, 0, -12))
		area.Max.Y = area.Min.Y
	}
	var out strings.Builder
	_, _ = canvas.WriteTo(&out) // A Builder never fails.
	return out.String()[strings.Index(out.String(), "<svg"):]
}

// x is a moment's place on the time axis.
func (c chart) x(moment time.Time) float64 {
	return min(max(moment.Sub(c.run.Started).Seconds(), 0), c.length)
}

func (c chart) newPlot(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Title.Padding = title, 6
	p.X.Min, p.X.Max = 0, c.length
	p.X.Tick.Marker = plot.TickerFunc(func(from, to float64) []plot.Tick {
		ticks := plot.DefaultTicks{}.Ticks(from, to)
		for i := range ticks {
			ticks[i].Label = fmt.Sprintf("%.6g s", ticks[i].Value)
		}
		return ticks
	})
	for _, style := range []*text.Style{&p.Title.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &p.Legend.TextStyle} {
		style.Font.Variant, style.Font.Size = "Sans", 12
	}
	p.Title.TextStyle.Font.Size = 14
	p.Legend.Top, p.Legend.XOffs = true, rightMargin-5
	return p
}

// band is a rectangle in a fault's colour that spans the fault's time.
func (c chart) band(span history.Span, bottom, top, opacity float64) *plotter.Polygon {
	from, to := c.x(span.From), c.x(span.To)
	if span.To.IsZero() {
		to = c.length
	}
	to = min(max(to, from+c.length/1000), c.length) // A brief fault must still be visible.
	colour := faultColours[slices.Index(c.faultNames, span.Fault)%len(faultColours)]
	colour.A = uint8(255 * opacity)
	return &plotter.Polygon{Color: colour, XYs: []plotter.XYs{{{X: from, Y: bottom}, {X: to, Y: bottom}, {X: to, Y: top}, {X: from, Y: top}}}}
}

// lanes is the key to the shading: one labelled row for each kind of fault.
func (c chart) lanes() *plot.Plot {
	p := c.newPlot("Faults (pale: no effect was seen)")
	var ticks plot.ConstantTicks
	for lane, name := range c.faultNames {
		ticks = append(ticks, plot.Tick{Value: -float64(lane), Label: printable(clip(name, 24))})
	}
	p.Y.Tick.Marker = ticks
	for _, span := range c.run.Faults {
		middle, opacity := -float64(slices.Index(c.faultNames, span.Fault)), 0.85
		if span.Effect == "" {
			opacity = 0.3
		}
		p.Add(c.band(span, middle-0.45, middle+0.45, opacity))
	}
	return p
}

// panel is an empty plot over a range of Y, with the faults shaded and the heal marked.
func (c chart) panel(title string, bottom, top float64) *plot.Plot {
	p := c.newPlot(title)
	p.Y.Min, p.Y.Max = bottom, top
	for _, span := range c.run.Faults {
		p.Add(c.band(span, bottom, top, 0.13))
	}
	p.Add(&plotter.Grid{Horizontal: draw.LineStyle{Color: color.Gray{Y: 0xdd}, Width: 1}})
	for _, outcome := range outcomes {
		p.Legend.Add(string(outcome.name), &plotter.Line{LineStyle: draw.LineStyle{Color: outcome.colour, Width: dotSize}})
	}
	if !c.run.Healed.IsZero() {
		x := c.x(c.run.Healed)
		healed := &plotter.Line{
			XYs:       plotter.XYs{{X: x, Y: bottom}, {X: x, Y: top}},
			LineStyle: draw.LineStyle{Color: color.Black, Width: 1, Dashes: []vg.Length{4, 3}},
		}
		p.Add(healed)
		p.Legend.Add("healed", healed)
	}
	return p
}
