// Package textfile turns a file, as an editor or a spreadsheet saved it, into
// UTF-8 whose lines end with LF or CRLF. It has no state.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode takes UTF-8, and UTF-16 that starts with a byte order mark. Nothing says
// which other encoding a file has, so any other is refused.
func Decode(saved []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), saved)
	if err != nil {
		return nil, err
	}
	// Unless the first line ends with one, a lone carriage return is content.
	if end := bytes.IndexAny(text, "\r\n"); end >= 0 && !bytes.HasPrefix(bytes.TrimLeft(text[end:], "\r"), []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if !utf8.Valid(line) {
			return nil, AtLine(number, errors.New(`this is not UTF-8 text; save the file as UTF-8, which a spreadsheet calls "CSV UTF-8"`))
		}
		if bytes.IndexByte(line, 0) >= 0 {
			return nil, AtLine(number, errors.New("this is not UTF-8 text, since it holds a zero byte; save the file as UTF-8 text"))
		}
	}
	return text, nil
}

// AtLine says where in a file an error is. Lines count from 1.
func AtLine(line int, err error) error {
	return fmt.Errorf("line %d: %w", line, err)
}
