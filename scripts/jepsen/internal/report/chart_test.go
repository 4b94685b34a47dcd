package report

import (
	"encoding/xml"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/recorder"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// drawnDots returns the middle of each dot in a panel, by outcome. X runs from 0 to 1, and Y is in decades above 0.1 ms.
func drawnDots(p *plot.Plot) map[history.Outcome][][2]float64 {
	var recorded recorder.Canvas
	area := draw.NewCanvas(&recorded, chartWidth, panelHeight)
	p.Legend = plot.NewLegend()
	p.Draw(area)
	data, dots := p.DataCanvas(area), map[history.Outcome][][2]float64{}
	var outcome history.Outcome
	for _, action := range recorded.Actions {
		switch action := action.(type) {
		case *recorder.SetColor:
			outcome = ""
			for _, known := range outcomes {
				if action.Color == known.colour {
					outcome = known.name
				}
			}
		case *recorder.Stroke:
			for i := 0; outcome != "" && i < len(action.Path); i += 2 {
				middle := action.Path[i].Pos.Add(action.Path[i+1].Pos).Scale(0.5).Sub(data.Min)
				dots[outcome] = append(dots[outcome], [2]float64{float64(middle.X / data.Size().X), float64(6 * middle.Y / data.Size().Y)})
			}
		}
	}
	return dots
}

func TestDotsLieWhereTheAxesSay(t *testing.T) {
	never := call("send", history.Unknown, 9, 0)
	never.Completed = time.Time{}
	c := newChart(Run{Started: start, Ended: at(10), Ops: []history.Op{
		call("send", history.Failed, 5, 5.1), call("receive", history.OK, 0, 10), never,
	}})
	for receives, want := range map[bool]map[history.Outcome][][2]float64{
		false: {history.Failed: {{0.5, 3}}, history.Unknown: {{0.9, 6}}},
		true:  {history.OK: {{0, 5}}},
	} {
		got := drawnDots(c.latency("", receives))
		for _, outcome := range outcomes {
			near := func(a, b [2]float64) bool { return math.Abs(a[0]-b[0]) < 0.003 && math.Abs(a[1]-b[1]) < 0.06 }
			if !slices.EqualFunc(got[outcome.name], want[outcome.name], near) {
				t.Errorf("receives %t, %s: got %v, want %v", receives, outcome.name, got[outcome.name], want[outcome.name])
			}
		}
	}
	for _, tick := range latencyTicks {
		if labelled, err := time.ParseDuration(strings.ReplaceAll(tick.Label, " ", "")); err != nil || labelled.Seconds() != tick.Value {
			t.Errorf("%v s is labelled %s", tick.Value, tick.Label)
		}
	}
}

func TestAFaultIsShadedAtOneTimeInEveryPanel(t *testing.T) {
	c := newChart(Run{Started: start, Ended: at(10), Faults: []history.Span{{Fault: "kill", From: at(2), To: at(4)}}})
	var bands int
	for decoder := xml.NewDecoder(strings.NewReader(c.svg())); ; {
		token, err := decoder.Token()
		if err != nil {
			break
		}
		path, _ := token.(xml.StartElement)
		// Only the bands are translucent.
		if len(path.Attr) != 2 || !strings.Contains(path.Attr[1].Value, "fill-opacity") {
			continue
		}
		bands++
		var from, to vg.Point
		if _, err := fmt.Sscanf(path.Attr[0].Value, "M%g,%gL%g,%g", &from.X, &from.Y, &to.X, &to.Y); err != nil {
			t.Fatal(err)
		}
		// The axis stops short of the margin by half of its last label.
		const width = chartWidth - leftMargin - rightMargin - 11
		if math.Abs(float64(from.X)-(leftMargin+0.2*width)) > 1 || math.Abs(float64(to.X)-(leftMargin+0.4*width)) > 1 {
			t.Errorf("a band runs from %v to %v", from.X, to.X)
		}
	}
	if bands != 4 {
		t.Errorf("the fault is drawn %d times, want once in its lane and behind three panels", bands)
	}
}
