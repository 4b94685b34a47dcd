package report

import (
	"fmt"
	"image/color"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

const (
	// Sizes, in points. The legend is in the right margin.
	chartWidth, rightMargin, barPitch = 800, 140, 14
	// The ends of the logarithmic axis. A bar stops at them, and its label has the true ratio.
	minRatio, maxRatio = 1.0 / 8, 64
)

var chartPeers = []struct {
	name, label string
	colour      color.RGBA
}{
	{NATSFsync, "NATS with fsync", color.RGBA{G: 0x72, B: 0xb2, A: 0xff}},
	{NATS, "NATS without fsync", color.RGBA{R: 0x8e, G: 0xca, B: 0xe6, A: 0xff}},
	{RocketMQ, "RocketMQ", color.RGBA{R: 0xe6, G: 0x9f, A: 0xff}},
}

var targetStyle = draw.LineStyle{Color: color.Black, Width: 2}

// Chart draws, as SVG, the first Ferry's ratios to its peers on each line that has a target against one.
func (r *Results) Chart() string {
	p := newRatioPlot()
	p.X.Label.Text = strings.Join(r.caveats(), "\n")
	// Added first, so that the line at 1 does not hide a target of 1.
	parity := &plotter.Line{LineStyle: draw.LineStyle{Color: color.Gray{Y: 0x77}, Width: 1}}
	p.Add(parity)
	// Each bar takes one unit of Y, from 0 down.
	var y float64
	var titles plot.ConstantTicks
	for _, c := range r.Compare() {
		if len(c.times) == 0 || len(c.Standings) == 0 {
			continue
		}
		if bottom := addBars(p, c, y); bottom < y {
			titles = append(titles, plot.Tick{Value: (y + bottom) / 2, Label: c.Title})
			y = bottom - 0.7
		}
	}
	// The legend needs the height of a few bars.
	p.Y.Min, p.Y.Max, p.Y.Tick.Marker = min(y, -5), 0.7, titles
	parity.XYs = plotter.XYs{{X: 1, Y: p.Y.Min}, {X: 1, Y: p.Y.Max}}

	canvas := vgsvg.New(chartWidth, vg.Length(80+barPitch*(float64(len(r.caveats()))-p.Y.Min)))
	whole := draw.New(canvas)
	whole.SetColor(color.White)
	whole.Fill(whole.Path())
	p.Draw(draw.Crop(whole, 10, -rightMargin, 10, -10))
	var out strings.Builder
	_, _ = canvas.WriteTo(&out) // A Builder never fails.
	// Few readers have the font that the text was laid out in. Arial has the same metrics.
	return strings.ReplaceAll(out.String(), "font-family:Liberation Sans", "font-family:Liberation Sans,Arial,sans-serif")
}

func newRatioPlot() *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Title.Padding = "How many times as good Ferry is: right of 1 is ahead", 8
	for _, style := range []*text.Style{&p.Title.TextStyle, &p.X.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label, &p.Legend.TextStyle} {
		style.Font.Variant, style.Font.Size = "Sans", 11
	}
	p.Title.TextStyle.Font.Size = 14
	var ticks plot.ConstantTicks
	for ratio := minRatio; ratio <= maxRatio; ratio *= 2 {
		ticks = append(ticks, plot.Tick{Value: ratio, Label: fmt.Sprint(ratio)})
	}
	p.X.Min, p.X.Max, p.X.Scale, p.X.Tick.Marker = minRatio, maxRatio, plot.LogScale{}, ticks
	p.Add(&plotter.Grid{Vertical: draw.LineStyle{Color: color.Gray{Y: 0xe4}, Width: 1}})
	p.Legend.Top, p.Legend.XOffs, p.Legend.Padding = true, rightMargin-10, 4
	for _, peer := range chartPeers {
		p.Legend.Add(peer.label, &plotter.Polygon{Color: peer.colour})
	}
	p.Legend.Add("target", &plotter.Line{LineStyle: targetStyle})
	return p
}

// addBars adds a bar from 1 to the ratio for each peer, from y down, and returns the Y below the last.
func addBars(p *plot.Plot, c Comparison, y float64) float64 {
	style := p.Y.Tick.Label
	style.XAlign, style.YAlign = draw.XLeft, draw.YCenter
	for _, peer := range chartPeers {
		ratio, compared := c.Standings[0].Ratios[peer.name]
		if !compared {
			continue
		}
		end, top, bottom := min(max(ratio, minRatio), maxRatio), y-0.15, y-0.85
		p.Add(&plotter.Polygon{Color: peer.colour, XYs: []plotter.XYs{{{X: 1, Y: top}, {X: end, Y: top}, {X: end, Y: bottom}, {X: 1, Y: bottom}}}})
		if target, found := c.times[peer.name]; found {
			p.Add(&plotter.Line{XYs: plotter.XYs{{X: target, Y: y}, {X: target, Y: y - 1}}, LineStyle: targetStyle})
		}
		p.Add(&plotter.Labels{
			XYs: plotter.XYs{{X: maxRatio, Y: y - 0.5}}, Labels: []string{fmt.Sprintf("%.2f", ratio)},
			TextStyle: []text.Style{style}, Offset: vg.Point{X: 6},
		})
		y--
	}
	return y
}
