package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// Sizes in pixels.
const (
	canvasWidth = 1200
	plotLeft    = 130
	plotWidth   = 1050
	plotHeight  = 180
	laneHeight  = 16
)

var faultColours = []string{"#7b52ab", "#8c6d31", "#1b9e77", "#c2579a", "#5f7d8c", "#7f8c1f"}

// canvas is one SVG image: panels below each other, over the same stretch of time.
type canvas struct {
	svg strings.Builder
	// top is where the next panel starts.
	top    float64
	start  time.Time
	length time.Duration
	healed time.Time
	faults []history.Span
	// kinds are the faults' names. Each has a lane and a colour.
	kinds []string
}

func newCanvas(run Run) *canvas {
	c := &canvas{start: run.Started, length: max(run.Ended.Sub(run.Started), time.Second), healed: run.Healed, faults: run.Faults}
	for _, span := range run.Faults {
		c.kinds = append(c.kinds, span.Fault)
	}
	slices.Sort(c.kinds)
	c.kinds = slices.Compact(c.kinds)
	return c
}

func (c *canvas) String() string {
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" font-family="sans-serif" font-size="12" role="img" `+
		`aria-label="Faults, latency and throughput over time"><rect width="100%%" height="100%%" fill="#fff"/>%s</svg>`, canvasWidth, c.top, &c.svg)
}

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(&c.svg, format+"\n", args...) }

func (c *canvas) text(x, y float64, attributes, text string) {
	c.add(`<text x="%.1f" y="%.1f" %s>%s</text>`, x, y, attributes, escape(text))
}

func escape(text string) string { return html.EscapeString(plain(clip(text, textBytes))) }

// progress is how far into the run a moment lies, from 0 to 1.
func (c *canvas) progress(moment time.Time) float64 {
	return min(max(float64(moment.Sub(c.start))/float64(c.length), 0), 1)
}

func (c *canvas) x(moment time.Time) float64 { return plotLeft + plotWidth*c.progress(moment) }

// band draws a fault, with its story as a tooltip if it is given one.
func (c *canvas) band(span history.Span, top, height, opacity float64, tooltip string) {
	from, to := c.x(span.From), c.x(span.To)
	if span.To.IsZero() {
		to = plotLeft + plotWidth
	}
	if tooltip != "" {
		tooltip = "<title>" + escape(tooltip) + "</title>"
	}
	colour := faultColours[slices.Index(c.kinds, span.Fault)%len(faultColours)]
	c.add(`<rect x="%.1f" y="%.1f" width="%.1f" height="%.0f" fill="%s" fill-opacity="%g">%s</rect>`,
		from, top, max(to-from, 1), height, colour, opacity, tooltip)
}

// lanes is the key to the shading: a labelled row for each kind of fault.
func (c *canvas) lanes() {
	if len(c.kinds) == 0 {
		return
	}
	c.heading("Faults (pale: no effect was seen)")
	for lane, kind := range c.kinds {
		c.text(plotLeft-6, c.top+float64(lane*laneHeight)+11, `text-anchor="end"`, kind)
	}
	for _, span := range c.faults {
		opacity := 0.85
		if span.Effect == "" {
			opacity = 0.3
		}
		top := c.top + float64(slices.Index(c.kinds, span.Fault)*laneHeight)
		c.band(span, top, laneHeight-2, opacity, fmt.Sprintf("%s: %s. %s", span.Fault, span.Detail, span.Effect))
	}
	c.top += float64(len(c.kinds) * laneHeight)
}

func (c *canvas) heading(title string) {
	c.text(plotLeft, c.top+22, `font-weight="bold" font-size="14"`, title)
	c.top += 30
}

// tick is a mark on a vertical axis, at a height from 0 to 1.
type tick struct {
	height float64
	label  string
}

// panel draws a titled frame with axes and shading, and has plot fill it. The
// origin for plot is the frame's top left corner.
func (c *canvas) panel(title string, ticks []tick, plot func()) {
	for i, outcome := range outcomes {
		c.text(float64(plotLeft+plotWidth-170+i*55), c.top+22, `font-weight="bold" fill="`+outcome.colour+`"`, string(outcome.name))
	}
	c.heading(title)
	bottom := c.top + plotHeight
	for _, span := range c.faults {
		c.band(span, c.top, plotHeight, 0.13, "")
	}
	for _, tick := range ticks {
		y := bottom - tick.height*plotHeight
		c.add(`<path d="M%d %.1fh%d" stroke="#ddd"/>`, plotLeft, y, plotWidth)
		c.text(plotLeft-6, y+4, `text-anchor="end"`, tick.label)
	}
	step := roundUp(c.length.Seconds() / 12)
	for i := 0.0; i*step <= c.length.Seconds(); i++ {
		x := plotLeft + plotWidth*i*step/c.length.Seconds()
		c.add(`<path d="M%.1f %.1fv4" stroke="#666"/>`, x, bottom)
		c.text(x, bottom+16, `text-anchor="middle"`, fmt.Sprintf("%.6g s", i*step))
	}
	c.add(`<g transform="translate(%d %.1f)">`, plotLeft, c.top)
	plot()
	c.add(`<rect width="%d" height="%d" fill="none" stroke="#666"/></g>`, plotWidth, plotHeight)
	if !c.healed.IsZero() {
		c.add(`<path d="M%.1f %.1fv%d" stroke="#222" stroke-dasharray="4 3"/>`, c.x(c.healed), c.top, plotHeight)
		c.text(c.x(c.healed)-4, c.top+13, `text-anchor="end"`, "healed")
	}
	c.top = bottom + 24
}

// roundUp returns the least of 1, 2 and 5 times a power of ten that reaches a value above 0.
func roundUp(value float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(value)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= value {
			return factor * power
		}
	}
	return 10 * power
}
