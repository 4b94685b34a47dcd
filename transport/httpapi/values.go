package httpapi

import (
	"cmp"
	"errors"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
	"github.com/ferrymq/ferry/internal/views"
)

// The types here are spelt as on the command line, and read by the same parsers. Each has a nil
// value until it is given.
type (
	duration         = parsed[int64, anyMillis]
	positiveDuration = parsed[int64, positiveMillis]
	instant          = parsed[int64, unixMillis]
	retention        = parsed[int64, retentionMillis]
	position         = parsed[*int64, resetPosition]
	topicType        = parsed[apipb.TopicType, topicTypeName]
	groupStart       = parsed[bool, startsLatest]
	right            = parsed[apipb.Right, rightName]
	// A narrowing is an optional name that makes a call do less. It refuses an empty one, as from an
	// unset variable, which would otherwise mean all.
	narrowing = parsed[string, nonEmpty]
)

// A spelling is a parser, with the examples that documents and errors show.
type spelling[T any] interface {
	parse(text string) (T, error)
	// examples returns the only values if closed is true.
	examples() (values []string, closed bool)
}

type parsed[T any, S spelling[T]] struct{ value *T }

// parseError marks a parser's own message among those of the decoder.
type parseError struct{ error }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *parsed[T, S]) UnmarshalText(text []byte) error {
	var spelt S
	value, err := spelt.parse(string(text))
	if err != nil {
		return parseError{err}
	}
	p.value = &value
	return nil
}

// Schema implements huma.SchemaProvider.
func (parsed[T, S]) Schema(huma.Registry) *huma.Schema {
	var spelt S
	texts, closed := spelt.examples()
	values := views.Each(texts, func(text string) any { return text })
	if closed {
		return &huma.Schema{Type: huma.TypeString, Enum: values}
	}
	return &huma.Schema{Type: huma.TypeString, Examples: values}
}

func (parsed[T, S]) example() string {
	var spelt S
	texts, _ := spelt.examples()
	return texts[0]
}

func (p parsed[T, S]) or(unset T) T { return *cmp.Or(p.value, &unset) }

type (
	anyMillis       struct{}
	positiveMillis  struct{}
	unixMillis      struct{}
	retentionMillis struct{}
	resetPosition   struct{}
	topicTypeName   struct{}
	startsLatest    struct{}
	rightName       struct{}
	nonEmpty        struct{}
)

const exampleTime = "2030-01-31T09:00:00Z"

func (anyMillis) parse(text string) (int64, error) { return units.ParseMillis(text) }
func (anyMillis) examples() ([]string, bool)       { return []string{"30s", "0s"}, false }

func (positiveMillis) parse(text string) (int64, error) { return units.ParsePositiveMillis(text) }
func (positiveMillis) examples() ([]string, bool)       { return []string{"30s", "1h30m"}, false }

func (unixMillis) parse(text string) (int64, error) { return units.ParseTime(text) }
func (unixMillis) examples() ([]string, bool)       { return []string{exampleTime}, false }

func (retentionMillis) parse(text string) (int64, error) { return views.ParseRetention(text) }
func (retentionMillis) examples() ([]string, bool)       { return []string{"7d", views.Forever}, false }

func (resetPosition) parse(text string) (*int64, error) { return views.ParsePosition(text) }
func (resetPosition) examples() ([]string, bool) {
	return []string{"earliest", "latest", exampleTime}, false
}

func (topicTypeName) parse(text string) (apipb.TopicType, error) { return views.ParseTopicType(text) }
func (topicTypeName) examples() ([]string, bool)                 { return views.TopicTypes, true }

func (startsLatest) parse(text string) (bool, error) {
	start, err := units.ParseChoice(text, "earliest", "latest")
	return start == "latest", err
}
func (startsLatest) examples() ([]string, bool) { return []string{"earliest", "latest"}, true }

func (rightName) parse(text string) (apipb.Right, error) { return views.ParseRight(text) }
func (rightName) examples() ([]string, bool) {
	return []string{"send", "consume", "admin", "monitor"}, true
}

func (nonEmpty) parse(text string) (string, error) {
	if text == "" {
		return "", errors.New("it is empty; give one, or leave the field out")
	}
	return text, nil
}
func (nonEmpty) examples() ([]string, bool) { return []string{"a-name"}, false }

// scalarText returns a JSON string's text, or any other value as it was written.
func scalarText(value jsontext.Value) string {
	if text, err := jsontext.AppendUnquote(nil, value); err == nil {
		return string(text)
	}
	return string(value)
}

// A size is a number of bytes, or a string such as "10GiB".
type size struct{ value *int64 }

// UnmarshalJSON implements json.Unmarshaler.
func (s *size) UnmarshalJSON(value []byte) error {
	if string(value) == "null" {
		return nil
	}
	count, err := units.ParseSize(scalarText(value))
	if s.value = &count; err != nil {
		return parseError{err}
	}
	return nil
}

// Schema implements huma.SchemaProvider.
func (size) Schema(huma.Registry) *huma.Schema {
	return &huma.Schema{OneOf: []*huma.Schema{{Type: huma.TypeInteger, Format: "int64", Minimum: new(0.0)}, {Type: huma.TypeString, Examples: []any{"10GiB"}}}}
}
