package output

import (
	"io"
	"sync/atomic"

	"github.com/jedib0t/go-pretty/v6/progress"
)

const (
	minBarWidth, maxBarWidth = 10, 30
	// statsWidth is reserved for the statistics and brackets, which grow as the work goes on.
	statsWidth = 50
)

// A bar is one line on a terminal, which go-pretty redraws from its own goroutine.
type bar struct {
	columns int
	writer  progress.Writer
	tracker *progress.Tracker
	stats   atomic.Value // a string
	stopped chan struct{}
}

// startBar starts drawing on a terminal of the given width. On a narrow terminal it draws only the
// label and the statistics.
func startBar(out io.Writer, columns int, label string) *bar {
	b := &bar{columns: columns, writer: progress.NewWriter(), stopped: make(chan struct{})}
	b.stats.Store("")
	b.tracker = &progress.Tracker{
		Message: label, AutoStopDisabled: true, RemoveOnCompletion: true,
		Units: progress.Units{Formatter: func(int64) string { return b.stats.Load().(string) }},
	}
	usable := columns - 1 // A full row would wrap on some terminals.
	width := min(usable-cellWidth(label)-statsWidth, maxBarWidth)
	b.writer.SetStyle(progress.Style{
		Chars: progress.StyleChars{
			BoxLeft: "[", BoxRight: "]", Finished: "=", Finished25: " ", Finished50: " ", Finished75: " ", Unfinished: " ",
			Indeterminate: progress.IndeterminateIndicatorMovingBackAndForth("=", 0),
		},
		Visibility: progress.StyleVisibility{Tracker: width >= minBarWidth, Value: true},
	})
	b.writer.SetOutputWriter(out)
	b.writer.SetTerminalWidth(usable)
	b.writer.SetTrackerLength(width + len("[]"))
	b.writer.SetTrackerPosition(progress.PositionRight)
	b.writer.SetUpdateFrequency(barPeriod)
	// Stop is lost if it comes before Render has started. Auto-stop then ends Render at its first tick.
	b.writer.SetAutoStop(true)
	b.writer.AppendTracker(b.tracker)
	go func() {
		defer close(b.stopped)
		b.writer.Render()
	}()
	return b
}

func (b *bar) set(done, total int64, stats string) {
	b.stats.Store(stats)
	b.tracker.UpdateTotal(total)
	b.tracker.SetValue(min(done, total))
}

// stop returns once the bar has been erased.
func (b *bar) stop() {
	b.tracker.MarkAsDone()
	b.writer.Stop()
	<-b.stopped
}
