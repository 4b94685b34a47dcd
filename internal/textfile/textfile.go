// Package textfile decodes a file, as an editor or a spreadsheet saved it, into UTF-8 with LF or
// CRLF line endings.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/ferrymq/ferry/internal/fault"
)

// ParseEncoding looks up an encoding by its WHATWG name. It returns nil for UTF-8.
func ParseEncoding(name string) (encoding.Encoding, error) {
	named, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("%s is no known encoding; give one such as utf-8, gbk, big5, shift_jis or windows-1252", fault.Quote(name))
	}
	if named == unicode.UTF8 {
		return nil, nil // The UTF-8 decoder would silently replace invalid bytes.
	}
	return named, nil
}

// Decode reads a file in the encoding of its byte order mark, else in the named one, else in UTF-8.
func Decode(raw []byte, named encoding.Encoding) ([]byte, error) {
	var decoder transform.Transformer = transform.Nop
	if named != nil {
		decoder = named.NewDecoder()
	}
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(decoder), encoding.UTF8Validator), raw)
	// A lone CR is a line ending only if the first line ends with one. Otherwise it is content.
	if end := bytes.IndexAny(text, "\r\n"); end >= 0 && !bytes.HasPrefix(bytes.TrimLeft(text[end:], "\r"), []byte("\n")) {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	}
	refuse := func(at int, what string) ([]byte, error) {
		return nil, AtLine(1+bytes.Count(text[:at], []byte("\n")), errors.New(what+`; save the file as UTF-8 text, which a spreadsheet calls "CSV UTF-8"`))
	}
	if at := bytes.IndexByte(text, 0); at >= 0 {
		return refuse(at, "this is not UTF-8 text, since it holds a zero byte")
	}
	if err != nil {
		return refuse(len(text), "this is not UTF-8 text")
	}
	// Decoders replace bytes that they cannot read with U+FFFD.
	if at := bytes.IndexRune(text, utf8.RuneError); at >= 0 && named != nil {
		return refuse(at, "this is not in the encoding that was named")
	}
	return text, nil
}

// AtLine says where in a file an error is. Lines count from 1.
func AtLine(line int, err error) error {
	return fmt.Errorf("line %d: %w", line, err)
}
