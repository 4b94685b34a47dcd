package output

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A bar is drawn this often, and a line is written to a pipe this often. Work that
	// ends sooner shows nothing.
	barPeriod  = 100 * time.Millisecond
	linePeriod = 5 * time.Second

	minBarWidth, maxBarWidth = 10, 30
	defaultColumns           = 80
	eraseLine                = "\r\x1b[K"
)

// A Progress shows how far long work has come: as a bar on a terminal, and as a plain
// line now and then anywhere else. It is safe for concurrent use.
type Progress struct {
	out    io.Writer
	label  string
	amount func(int64) string
	// columns is 0 if out is no terminal.
	columns func() int
	now     func() time.Time

	mu             sync.Mutex
	started, shown time.Time
	drawn, closed  bool
}

// NewProgress starts the clock. Amount writes a quantity of the work, such as "1.5 GiB".
func NewProgress(out io.Writer, label string, amount func(int64) string) *Progress {
	now := time.Now()
	return &Progress{
		out: out, label: Escape(label), amount: amount,
		columns: func() int { return Columns(out) }, now: time.Now, started: now, shown: now,
	}
}

// Columns is the width of the terminal that out is, or 0 if it is none.
func Columns(out io.Writer) int {
	file, ok := out.(*os.File)
	if !ok {
		return 0
	}
	size, err := unix.IoctlGetWinsize(int(file.Fd()), unix.TIOCGWINSZ)
	switch {
	case err != nil:
		return 0
	case size.Col == 0:
		return defaultColumns
	}
	return int(size.Col)
}

// Set says how much is done, of a total that is 0 if it is not known. It is cheap
// enough to call for every step.
func (p *Progress) Set(done, total int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	if p.closed || now.Sub(p.shown) < barPeriod {
		return
	}
	// Losing a report is no reason to fail.
	if columns := p.columns(); columns > 0 && os.Getenv("TERM") != "dumb" {
		// A full row would wrap on some terminals.
		_, _ = io.WriteString(p.out, eraseLine+p.bar(done, total, now.Sub(p.started), columns-1))
		p.shown, p.drawn = now, true
	} else if now.Sub(p.shown) >= linePeriod {
		_, _ = fmt.Fprintf(p.out, "%s: %s\n", p.label, p.stats(done, total, now.Sub(p.started)))
		p.shown = now
	}
}

// Close erases the bar, so call it before printing anything else. It may be called twice.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.drawn {
		_, _ = io.WriteString(p.out, eraseLine)
	}
	p.drawn, p.closed = false, true
}

func (p *Progress) bar(done, total int64, elapsed time.Duration, columns int) string {
	stats := p.stats(done, total, elapsed)
	line := p.label + ": " + stats
	// The width leaves room for the figures to grow, so that the bar stays still.
	if width := min(columns-len(p.label)-max(len(stats), 44)-4, maxBarWidth); total > 0 && width >= minBarWidth {
		filled := int(fraction(done, total) * float64(width))
		line = fmt.Sprintf("%s [%s%s] %s", p.label, strings.Repeat("=", filled), strings.Repeat(" ", width-filled), stats)
	}
	runes := []rune(line)
	return string(runes[:min(len(runes), columns)])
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
