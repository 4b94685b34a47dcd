package msgfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/textfile"
)

// readJSON parses a sequence of objects, each on one line or several, and optionally inside an
// array. Commas and comment lines may separate them.
func (f *File) readJSON(yield func(Entry) bool) error {
	line, arrayLine := 1, 0
	for rest := f.text; ; {
		next := bytes.TrimLeftFunc(rest, func(r rune) bool { return unicode.IsSpace(r) || r == ',' || r == '\uFEFF' })
		line += bytes.Count(rest[:len(rest)-len(next)], []byte("\n"))
		switch rest = next; {
		case len(rest) == 0 && arrayLine > 0:
			return textfile.AtLine(arrayLine, errors.New("this array has no closing ]; the file may be cut short"))
		case len(rest) == 0:
			return nil
		case rest[0] == '#' || bytes.HasPrefix(rest, []byte("//")):
			_, rest, _ = bytes.Cut(rest, []byte("\n"))
			line++
		case rest[0] == '[' && arrayLine == 0:
			rest, arrayLine = rest[1:], line
		case rest[0] == ']' && arrayLine > 0:
			rest, arrayLine = rest[1:], 0
		default:
			message, length, err := f.parseObject(rest)
			if err != nil {
				return textfile.AtLine(line, err)
			}
			if !yield(Entry{line, message}) {
				return nil
			}
			line, rest = line+bytes.Count(rest[:length], []byte("\n")), rest[length:]
		}
	}
}

// letterSource is what a send keeps of the dead_letter field of an export. See views.LetterSource.
type letterSource struct {
	Flag int32 `json:"flag"`
	Gzip bool  `json:"gzip"`
}

// maxKeys bounds the memory that one object takes, with the keys that are ignored.
const maxKeys = 10_000

// parseObject parses the object at the start of text. It reads token by token, since decoding into
// a map would hide a duplicate key.
func (f *File) parseObject(text []byte) (_ *apipb.Message, length int, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if opening, _ := decoder.Token(); opening != json.Delim('{') {
		return nil, 0, errors.New(`this is not an object such as {"body":"hello"}`)
	}
	var (
		keys   []string
		values []json.RawMessage
	)
	for {
		key, err := decoder.Token()
		if key == json.Delim('}') {
			break
		}
		var value json.RawMessage
		if err == nil {
			err = decoder.Decode(&value)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, 0, errors.New("this object has no closing }; the file may be cut short")
		} else if err != nil {
			return nil, 0, fmt.Errorf("this object is not valid JSON: %w", err)
		}
		if keys, values = append(keys, fmt.Sprint(key)), append(values, value); len(keys) > maxKeys {
			return nil, 0, fmt.Errorf("this object has over %d keys; put your own inside body", maxKeys)
		}
	}
	var source *letterSource
	if i := slices.Index(keys, "dead_letter"); i >= 0 {
		source = new(letterSource)
		if err := unmarshal(values[i], source); err != nil {
			return nil, 0, fmt.Errorf("dead_letter is not as an export wrote it: %w", err)
		}
		keys, values = slices.Delete(keys, i, i+1), slices.Delete(values, i, i+1)
	}
	names, err := f.fieldsFor(keys)
	if err != nil {
		return nil, 0, err
	}
	texts := make([]string, len(names))
	for i, name := range names {
		if name == "" && isBlank(keys[i]) {
			return nil, 0, errors.New("a key is blank; name it, or leave it out")
		}
		if texts[i], err = valueText(name, values[i]); err != nil {
			return nil, 0, err
		}
	}
	message, err := f.build(names, texts, f.request || source != nil)
	if err == nil && source != nil {
		message.Flag, message.Gzip = source.Flag, source.Gzip
		if limits.NeedsClassic(message) {
			message.SendId = 1 // Any marks it as classic. A fixed one keeps a repeat of the file a repeat.
		}
	}
	return message, int(decoder.InputOffset()), err
}

// valueText unquotes a string, and leaves any other value as it was written. So
// a body may be an object, and a numeric key keeps all its digits.
func valueText(name string, value json.RawMessage) (string, error) {
	switch value[0] {
	case '"', 'n':
		var text string
		if err := unmarshal(value, &text); err != nil && name != "" {
			return "", fmt.Errorf("%s: %w; write the whole character, or use body_base64", name, err)
		}
		return text, nil
	case '{', '[':
		if name != "" && name != "body" && name != "keys" && name != "properties" {
			return "", fmt.Errorf("%s: give a single value; only body, keys and properties hold several", name)
		}
	}
	return string(value), nil
}
