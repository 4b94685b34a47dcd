package report

import (
	"fmt"
	"html"
	"math"
	"strings"
)

const (
	chartWidth = 860
	// Ratios run from plotLeft to plotRight on a logarithmic scale, from 2^lowest to 2^highest.
	plotLeft, plotRight = 320, 800
	lowest, highest     = -3, 6
	plotTop             = 84
	barPitch, lineGap   = 15, 10
)

var chartPeers = []struct{ name, label, colour string }{
	{NATSFsync, "NATS with fsync", "#0072b2"},
	{NATS, "NATS without fsync", "#8ecae6"},
	{RocketMQ, "RocketMQ", "#e69f00"},
}

func xOf(ratio float64) float64 {
	return plotLeft + (plotRight-plotLeft)*(min(max(math.Log2(ratio), lowest), highest)-lowest)/(highest-lowest)
}

type canvas struct{ strings.Builder }

func (c *canvas) printf(format string, args ...any) { fmt.Fprintf(&c.Builder, format, args...) }

func (c *canvas) text(x float64, y int, anchor, content string) {
	c.printf(`<text x="%.1f" y="%d" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(content))
}

func (c *canvas) box(x float64, y int, width float64, height int, colour string) {
	c.printf(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`+"\n", x, y, width, height, colour)
}

// Chart draws the first Ferry's ratios to its peers, on each line that has a target against one.
func (r *Results) Chart() string {
	var bars, frame canvas
	y := plotTop
	for _, c := range r.Compare() {
		if len(c.times) > 0 && len(c.Standings) > 0 {
			y = bars.comparison(c, y)
		}
	}
	height := y + 28 + barPitch*len(r.caveats())
	frame.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#222">`+"\n", chartWidth, height)
	frame.box(0, 0, chartWidth, height, "#fff")
	frame.WriteString(`<text x="16" y="26" font-size="15" font-weight="bold">How many times as good Ferry is: right of 1 is ahead</text>` + "\n")
	x := 16.0
	for _, peer := range chartPeers {
		frame.box(x, 42, 11, 11, peer.colour)
		frame.text(x+16, 52, "start", peer.label)
		x += 160
	}
	frame.box(x, 40, 2, barPitch, "#000")
	frame.text(x+8, 52, "start", "target")
	for power := lowest; power <= highest; power++ {
		ratio, colour := math.Exp2(float64(power)), "#e4e4e4"
		if power == 0 {
			colour = "#777"
		}
		frame.box(xOf(ratio)-0.5, plotTop-lineGap, 1, y-plotTop+lineGap, colour)
		frame.text(xOf(ratio), y+16, "middle", fmt.Sprint(ratio))
	}
	for i, caveat := range r.caveats() {
		frame.text(16, y+34+barPitch*i, "start", caveat)
	}
	return frame.String() + bars.String() + "</svg>\n"
}

// comparison draws a bar for each peer from y down, and returns where the next line starts.
func (c *canvas) comparison(comparison Comparison, y int) int {
	top := y
	for _, peer := range chartPeers {
		ratio, compared := comparison.Standings[0].Ratios[peer.name]
		if !compared {
			continue
		}
		left, right := min(xOf(ratio), xOf(1)), max(xOf(ratio), xOf(1))
		c.box(left, y+2, right-left, barPitch-4, peer.colour)
		if wanted, found := comparison.times[peer.name]; found {
			c.box(xOf(wanted)-1, y, 2, barPitch, "#000")
		}
		c.text(chartWidth-12, y+12, "end", fmt.Sprintf("%.2f", ratio))
		y += barPitch
	}
	if y == top {
		return y
	}
	c.text(plotLeft-16, (top+y)/2+4, "end", comparison.Title)
	c.box(16, y+lineGap/2, chartWidth-28, 1, "#f0f0f0")
	return y + lineGap
}
