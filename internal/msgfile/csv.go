package msgfile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/textfile"
)

var (
	sheetError    = regexp.MustCompile(`^#(N/A|REF!|VALUE!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|ERROR!)$`)
	roundedNumber = regexp.MustCompile(`^\d[.,]\d+E\+[1-9]\d$`)
	// footer and underline match a row's cells, joined by tabs. A footer is a spreadsheet's totals
	// row, or the closing fence of a Markdown block.
	footer    = regexp.MustCompile("(?i)^(\\s*(grand )?(totals?|sum):? *\t[-\\d.,\\s]*|```)$")
	underline = regexp.MustCompile(`^-{2,}(\t *-{2,})+$`)
)

func (h *header) reader(text []byte) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.TrimLeadingSpace, reader.FieldsPerRecord = h.delimiter, h.spaced, -1
	return reader
}

func (f *File) readCSV(yield func(Entry) bool) error {
	rows := &lineFinder{rest: f.text[f.header.end:], number: 1}
	reader, body := f.header.reader(rows.rest), slices.Index(f.header.names, "body")
	var (
		last     []string
		lastLine int
	)
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			return textfile.AtLine(f.header.line+syntax.StartLine, fmt.Errorf(`%w; put the cell in quotes, and write "" for a quote inside it`, syntax.Err))
		} else if err != nil {
			return err
		}
		if !slices.ContainsFunc(cells, func(cell string) bool { return !isBlank(cell) }) {
			continue
		}
		if f.header.spaced && body >= 0 && body < len(cells) && cells[body] != "" {
			cells[body] = rows.spacesBefore(reader.FieldPos(body)) + cells[body]
		}
		line, _ := reader.FieldPos(0)
		last, lastLine = cells, f.header.line+line
		message, err := f.parseRow(cells)
		if err != nil {
			return textfile.AtLine(lastLine, err)
		}
		if !yield(Entry{lastLine, message}) {
			return nil
		}
	}
	if footer.MatchString(strings.Join(last, "\t")) {
		return textfile.AtLine(lastLine, errors.New("this last row looks like a footer; delete it or, if it is a message, move it up"))
	}
	return nil
}

// lineFinder seeks forward through the lines of a text.
type lineFinder struct {
	rest   []byte
	number int
}

// spacesBefore returns the leading spaces that csv.Reader trimmed from the cell at a position.
// Spaces before an opening quote are not part of the cell.
func (l *lineFinder) spacesBefore(line, column int) string {
	for ; l.number < line; l.number++ {
		_, l.rest, _ = bytes.Cut(l.rest, []byte("\n"))
	}
	before := l.rest[:column-1]
	if l.rest[column-1] == '"' {
		return ""
	}
	return string(before[len(bytes.TrimRightFunc(before, unicode.IsSpace)):])
}

func (f *File) parseRow(cells []string) (*apipb.Message, error) {
	h := f.header
	// A row may omit the header's trailing unnamed columns.
	if len(cells) > len(h.cells) || !isBlank(strings.Join(h.cells[len(cells):], "")) {
		advice := fmt.Sprintf("a cell that holds %q needs quotes around it", h.delimiter)
		if len(cells) < len(h.cells) {
			advice = fmt.Sprintf("an empty cell needs its %q too", h.delimiter)
		}
		return nil, fmt.Errorf("the row has %d cells, but the header on line %d has %d; %s", len(cells), h.line, len(h.cells), advice)
	}
	if h.isRepeatedBy(cells) {
		return nil, errors.New("this is the header again, as in files that were joined; delete it")
	}
	if strings.HasPrefix(cells[0], "--") && underline.MatchString(strings.Join(cells, "\t")) {
		return nil, errors.New("this row only underlines the header; delete it")
	}
	for i, cell := range cells {
		switch name := h.names[i]; {
		case isBlank(h.cells[i]) && !isBlank(cell):
			return nil, fmt.Errorf("%s is in column %d, which has no name on line %d; name or delete the column", fault.Quote(cell), i+1, h.line)
		case name != "" && sheetError.MatchString(cell):
			return nil, fmt.Errorf("%s: %s is a spreadsheet's error; mend the formula", name, fault.Quote(cell))
		case name != "" && name != "body" && roundedNumber.MatchString(cell):
			return nil, fmt.Errorf("%s: %s is a long number that a spreadsheet has rounded; format the column as text, and enter it again", name, fault.Quote(cell))
		}
	}
	return f.build(h.names[:len(cells)], cells, false)
}

// isRepeatedBy reports whether a row repeats the header. It is false for a one-column table, where
// "body" may be a message's body.
func (h *header) isRepeatedBy(cells []string) bool {
	for i, cell := range cells {
		if h.names[i] != "" && fieldNamed(cell) == "" {
			return false
		}
	}
	return len(knownFields(cells)) > 1
}
