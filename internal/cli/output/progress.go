package output

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	// barPeriod is the time between redraws on a terminal, and linePeriod the time between lines
	// anywhere else. Work that ends sooner shows nothing.
	barPeriod  = 100 * time.Millisecond
	linePeriod = 5 * time.Second

	// defaultColumns is for a terminal that reports no size.
	defaultColumns = 80
)

// A Progress reports on long work: as a bar on a terminal, and as an occasional plain line
// anywhere else. It is safe for concurrent use.
type Progress struct {
	out    io.Writer
	label  string
	amount func(int64) string
	// columns returns 0 if out is not a terminal.
	columns func() int

	mu             sync.Mutex
	started, shown time.Time
	bar            *bar // nil unless a bar is being drawn
	closed         bool
}

// NewProgress starts timing the work. The amount function formats a quantity of it, such as
// "1.5 GiB".
func NewProgress(out io.Writer, label string, amount func(int64) string) *Progress {
	now := time.Now()
	return &Progress{
		out: out, label: Escape(label), amount: amount,
		columns: func() int { return Columns(out) }, started: now, shown: now,
	}
}

// Columns returns the width of out if it is a terminal, and 0 otherwise.
func Columns(out io.Writer) int {
	file, ok := out.(*os.File)
	if !ok {
		return 0
	}
	columns, _, err := term.GetSize(int(file.Fd()))
	if err != nil {
		return 0
	}
	return cmp.Or(columns, defaultColumns)
}

// Set records how much is done, out of a total that is 0 if unknown. It is cheap enough to call
// for every step.
func (p *Progress) Set(done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if p.closed || now.Sub(p.shown) < barPeriod {
		return
	}
	if columns := p.columns(); columns > 0 && os.Getenv("TERM") != "dumb" {
		if p.bar == nil || p.bar.columns != columns {
			p.eraseBar()
			p.bar = startBar(p.out, columns, p.label)
		}
		p.bar.set(done, total, p.stats(done, total, now.Sub(p.started)))
		p.shown = now
	} else if now.Sub(p.shown) >= linePeriod {
		// A failed write of progress must not fail the work.
		_, _ = fmt.Fprintf(p.out, "%s: %s\n", p.label, p.stats(done, total, now.Sub(p.started)))
		p.shown = now
	}
}

// Close erases the bar, so call it before printing anything else. It is idempotent.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.eraseBar()
	p.closed = true
}

func (p *Progress) eraseBar() {
	if p.bar != nil {
		p.bar.stop()
		p.bar = nil
	}
}

func (p *Progress) stats(done, total int64, elapsed time.Duration) string {
	rate := p.amount(int64(float64(done)/elapsed.Seconds())) + "/s"
	if total <= 0 {
		return p.amount(done) + ", " + rate
	}
	part := fraction(done, total)
	text := fmt.Sprintf("%d%% of %s, %s", int(100*part), p.amount(total), rate)
	if part >= 0.01 && part < 1 {
		text += fmt.Sprintf(", %s left", (time.Duration(float64(elapsed)*(1-part)/part) + time.Second - 1).Truncate(time.Second))
	}
	return text
}

func fraction(done, total int64) float64 { return min(max(float64(done)/float64(total), 0), 1) }
