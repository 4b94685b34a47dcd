// Package msgfile parses message files in JSON or CSV, as editors, spreadsheets and programs save
// them. Errors name the line and the cause. Ambiguous input is rejected, never guessed at. A File
// holds only its text and parses it again on each pass, so passes may run concurrently.
package msgfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"

	"golang.org/x/text/encoding"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/textfile"
	"github.com/ferrymq/ferry/internal/units"
)

// Options supply what a file does not specify.
type Options struct {
	units.Locale
	// Encoding is that of a file with no byte order mark. Nil means UTF-8.
	Encoding encoding.Encoding
	// Ignore lists columns or keys to skip. Any other unknown name is an error, since a mistyped
	// "delay" must not send its message at once.
	Ignore []string
	// Replace is for the messages that leave that field empty.
	Replace bool
}

// An Entry is a message and the line on which it starts.
type Entry struct {
	Line    int
	Message *apipb.Message
}

// A File is the text of a file of messages.
type File struct {
	text    []byte
	options Options
	// header is nil for JSON.
	header *header
	// request is set for the body of an HTTP request, which has no lines and no flags.
	request bool
}

// jsonStart allows for comments above the first object.
var jsonStart = regexp.MustCompile(`^(?:\s|(?:#|//).*\n)*(?:\{|\[\s*[{\]])`)

// Read loads a whole file, and detects its format from the content.
func Read(file io.Reader, options Options) (*File, error) {
	raw, err := readUpTo(file, limits.FileBytes)
	if err != nil {
		return nil, err
	}
	f := &File{options: options}
	if f.text, err = textfile.Decode(raw, options.Encoding); err != nil {
		return nil, fmt.Errorf("%w, or name its own with --encoding, as in --encoding gbk or --encoding windows-1252", err)
	}
	if len(bytes.TrimSpace(f.text)) > 0 && !jsonStart.Match(f.text) {
		if f.header, err = f.findHeader(); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func readUpTo(file io.Reader, limit int64) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(raw)) > limit {
		return nil, fmt.Errorf("it is over the limit of %d MiB; split it", limit>>20)
	}
	return raw, err
}

// HeaderBelowTitle returns the line of a CSV header that has text above it, or 0.
func (f *File) HeaderBelowTitle() int {
	if f.header == nil || !f.header.titled {
		return 0
	}
	return f.header.line
}

// Entries yields the messages in order, and ends at the first error. A file with
// none is an error too.
func (f *File) Entries() iter.Seq2[Entry, error] {
	read := f.readJSON
	if f.header != nil {
		read = f.readCSV
	}
	return func(yield func(Entry, error) bool) {
		empty := true
		err := read(func(entry Entry) bool {
			empty = false
			return yield(entry, nil)
		})
		if err == nil && empty {
			err = errors.New("it holds no messages")
		}
		if err != nil {
			yield(Entry{}, err)
		}
	}
}
