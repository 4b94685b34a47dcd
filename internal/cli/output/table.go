package output

import (
	"bufio"
	"fmt"
	"strings"

	"github.com/mattn/go-runewidth"
)

const (
	// maxColumnWidth keeps one long cell from pushing every other row off the screen.
	maxColumnWidth = 48
	// maxBufferedBytes of rows are printed without waiting for more.
	maxBufferedBytes = 8 << 20
)

// A Table aligns rows that arrive a page at a time. Its columns only ever widen.
type Table struct {
	out      *bufio.Writer
	header   []string
	widths   []int
	rows     [][]string
	buffered int
}

// Table starts a table. The header, if any, is printed with the first row.
func (p *Printer) Table(header ...string) *Table {
	return &Table{out: p.out, header: header}
}

// Row adds a row. An empty cell shows as a dash.
func (t *Table) Row(cells ...any) {
	if t.header != nil {
		t.add(t.header)
		t.header = nil
	}
	row := make([]string, len(cells))
	for i, cell := range cells {
		if row[i] = Escape(fmt.Sprint(cell)); row[i] == "" {
			row[i] = "-"
		}
	}
	if t.add(row); t.buffered > maxBufferedBytes {
		t.Print()
	}
}

func (t *Table) add(row []string) {
	for i, cell := range row {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		t.widths[i] = max(t.widths[i], min(cellWidth(cell), maxColumnWidth))
		t.buffered += len(cell)
	}
	t.rows = append(t.rows, row)
}

// cellWidth returns how many terminal columns a text takes. The condition is fixed, so that a table
// is the same in every locale.
var cellWidth = (&runewidth.Condition{StrictEmojiNeutral: true}).StringWidth

// Print hands the rows added since the last call to the Printer.
func (t *Table) Print() {
	for _, row := range t.rows {
		for i := range len(row) - 1 {
			row[i] += strings.Repeat(" ", max(t.widths[i]-cellWidth(row[i]), 0))
		}
		_, _ = t.out.WriteString(strings.Join(row, "  ") + "\n")
	}
	t.rows, t.buffered = nil, 0
}
