package msgfile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/textfile"
)

// maxTitleLines is the most non-blank lines that may precede a header.
const maxTitleLines = 20

// A header is the line that names a table's columns.
type header struct {
	// line is the header's line number, and end is the offset of the next line.
	line, end int
	titled    bool
	delimiter rune
	// spaced is set if a space follows each delimiter.
	spaced bool
	// cells are the column names as written, and names are their fields, or "" for none.
	cells, names []string
}

// findHeader takes the first line that names a body, or two other fields.
func (f *File) findHeader() (*header, error) {
	var (
		h                header
		above            []byte
		first, textLines int
	)
	for line := range bytes.Lines(f.text) {
		h.line, h.end = h.line+1, h.end+len(line)
		if len(bytes.Trim(bytes.TrimSpace(line), `,;"`+"\t ")) == 0 {
			above = nil
			continue
		}
		if h.recognise(line) {
			h.titled = textLines > 0
			return &h, f.completeHeader(&h, above)
		}
		if textLines++; textLines == 1 {
			first = h.line
		}
		if above = line; textLines > maxTitleLines || line[0] == '{' {
			break
		}
	}
	return nil, textfile.AtLine(max(first, 1), errors.New(`this is neither a header with a body column, such as body,key,delay, nor an object such as {"body":"hello"}`))
}

// recognise reports whether line is a header, and detects the delimiter. No field name contains a
// delimiter, so the one that yields the most fields is right.
func (h *header) recognise(line []byte) bool {
	best := 0
	for _, delimiter := range ",;\t" {
		trial := header{delimiter: delimiter, spaced: delimiter != '\t' && bytes.Contains(line, []byte{byte(delimiter), ' '})}
		cells, _ := trial.reader(line).Read()
		known := knownFields(cells)
		if len(known) > best && (len(known) > 1 || hasBody(known)) {
			best, h.delimiter, h.spaced, h.cells = len(known), delimiter, trial.spaced, cells
		}
	}
	return best > 0
}

func knownFields(cells []string) (names []string) {
	for _, cell := range cells {
		if name := fieldNamed(cell); name != "" {
			names = append(names, name)
		}
	}
	return names
}

func hasBody(names []string) bool {
	return slices.Contains(names, "body") || slices.Contains(names, "body_base64")
}

// completeHeader maps the columns to fields, and rejects the file if the line above the header
// could be a message.
func (f *File) completeHeader(h *header, above []byte) (err error) {
	if h.names, err = f.fieldsFor(h.cells); err != nil {
		return textfile.AtLine(h.line, err)
	}
	if !hasBody(h.names) {
		return textfile.AtLine(h.line, errors.New("the header has no body column; add one, or body_base64"))
	}
	// Sorting a sheet can move its header down among the rows.
	cells, _ := h.reader(above).Read()
	if filled := slices.DeleteFunc(slices.Clone(cells), isBlank); len(cells) == len(h.names) && len(filled) > 1 {
		if _, err := f.build(h.names, cells, false); err == nil {
			return textfile.AtLine(h.line-1, fmt.Errorf(
				"this could be a title or a message, above the header on line %d; put a blank line after a title, or move the header up", h.line))
		}
	}
	return nil
}

func isBlank(cell string) bool { return strings.TrimSpace(cell) == "" }
