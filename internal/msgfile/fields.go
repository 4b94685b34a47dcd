package msgfile

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

var fieldNames = []string{
	"body", "tag", "key", "delay", "at", "message_group", "lite_topic", "priority", "id", "keys", "properties", "body_base64",
	"replace", "replace_key",
}

var fieldsByNormalizedName = func() map[string]string {
	byName := map[string]string{}
	for _, name := range fieldNames {
		byName[normalizeName(name)] = name
	}
	return byName
}()

// normalizeName maps Message Group, messageGroup and message-group to the same name.
func normalizeName(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '_' || r == '-' || r == '\uFEFF' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// fieldNamed returns the field that a header cell or JSON key names, or "".
func fieldNamed(written string) string {
	const maxNameBytes = 64 // avoids normalizing a long body
	if len(written) > maxNameBytes {
		return ""
	}
	return fieldsByNormalizedName[normalizeName(written)]
}

// fieldsFor returns the field of each name, or "" for one that is blank or ignored.
func (f *File) fieldsFor(written []string) ([]string, error) {
	names := make([]string, len(written))
	for i, text := range written {
		normalized := normalizeName(text)
		switch name := fieldsByNormalizedName[normalized]; {
		case isBlank(text) || slices.ContainsFunc(f.options.Ignore, func(ignored string) bool { return normalizeName(ignored) == normalized }):
		case name == "":
			quoted := fault.Quote(strings.TrimSpace(text))
			return nil, fmt.Errorf("unknown field %s; the fields are %s%s",
				quoted, strings.Join(fieldNames, ", "), f.advice(". To pass over it, add --ignore "+quoted))
		case slices.Contains(names[:i], name):
			return nil, fmt.Errorf("the field %s is there twice; keep one", name)
		default:
			names[i] = name
		}
	}
	return names, nil
}

// labels are the fields that name something. A program means a space around one, and will give the
// same text to cancel or find the message.
var labels = []string{"key", "replace_key", "tag", "id", "message_group", "lite_topic"}

// build makes a message from field names and values. Values are trimmed, except the body and
// the labels that a program wrote. An empty value leaves its field unset.
func (f *File) build(names, texts []string, byProgram bool) (*apipb.Message, error) {
	message, keeps, replaceKey := &apipb.Message{Replace: f.options.Replace}, false, ""
	for i, name := range names {
		text := texts[i]
		if name != "body" && (!byProgram || !slices.Contains(labels, name)) {
			text = strings.TrimSpace(text)
		}
		if name == "" || text == "" {
			continue
		}
		if name == "replace_key" {
			replaceKey = text
		} else if err := f.set(message, name, text); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		keeps = keeps || name == "replace" && !message.Replace
	}
	switch limits.NameReplaceKey(message, replaceKey); {
	case len(message.Body) == 0:
		return nil, errors.New("the body is missing or empty; give it at least 1 byte" + f.advice(", or delete the line"))
	case message.DelayMs != nil && message.DueMs != nil:
		return nil, errors.New("give delay or at, not both")
	case keeps && limits.Replaces(message):
		return nil, errors.New("replace is false, and replace_key asks for a replace; leave one out")
	}
	return message, nil
}

func (f *File) set(m *apipb.Message, name, text string) error {
	switch name {
	case "id":
		m.Id = text
	case "tag":
		m.Tag = text
	case "key":
		m.Keys = append(m.Keys, text)
	case "message_group":
		m.MessageGroup = text
	case "lite_topic":
		m.LiteTopic = text
	case "replace":
		switch strings.ToLower(text) {
		case "true", "yes", "y", "1", "1.0":
			m.Replace = true
		case "false", "no", "n", "0", "0.0":
			m.Replace = false
		default:
			return fmt.Errorf("%s is neither true nor false", fault.Quote(text))
		}
	case "body":
		return setBody(m, []byte(text))
	case "body_base64":
		body, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return fmt.Errorf("%s is not base64", fault.Quote(text))
		}
		return setBody(m, body)
	case "keys":
		var keys []string
		err := parseJSON(text, &keys, `a list of strings such as ["a","b"]`)
		m.Keys = append(m.Keys, keys...)
		return err
	case "properties":
		return parseJSON(text, &m.Properties, `an object of strings such as {"region":"eu"}`)
	case "delay":
		delay, err := units.ParseDuration(text)
		m.DelayMs = new(units.Millis(delay))
		return err
	case "at":
		due, err := units.ParseTimeIn(text, f.options.Locale)
		switch m.DueMs = &due; {
		case f.request:
		case errors.Is(err, units.ErrNoZone):
			return fmt.Errorf("%w; or give the whole file's with --zone, as in --zone Europe/Berlin", err)
		case errors.Is(err, units.ErrNoDateOrder):
			return fmt.Errorf("%w; or give the whole file's order with --date-order dmy or mdy", err)
		}
		return err
	case "priority":
		// A spreadsheet or a data frame may write 3 as 3.0.
		priority, err := strconv.ParseFloat(text, 64)
		if err != nil || priority != math.Trunc(priority) || math.Abs(priority) > math.MaxInt32 {
			return fmt.Errorf("%s is not a whole number; use 0 to %d, or leave it empty", fault.Quote(text), limits.HighestPriority)
		}
		m.Priority = new(int32(priority))
	}
	return nil
}

func setBody(message *apipb.Message, body []byte) error {
	if message.Body != nil {
		return errors.New("give body or body_base64, not both")
	}
	message.Body = body
	return nil
}

// parseJSON parses the keys or properties field. It first rejects text too long to fit the limit
// even allowing for escapes and indentation.
func parseJSON(text string, into any, wanted string) error {
	if len(text) > 16*limits.PropertyBytes {
		return fmt.Errorf("they have %d bytes, and the limit is %d; move some into the body", len(text), limits.PropertyBytes)
	}
	if err := unmarshal([]byte(text), into); err != nil {
		return fmt.Errorf("%s is not %s: %w", fault.Quote(text), wanted, err)
	}
	return nil
}

// unmarshal rejects lone surrogates and duplicate names, which encoding/json would silently alter.
func unmarshal(text []byte, into any) error {
	err := json.Unmarshal(text, into)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return errors.New(strings.TrimPrefix(syntax.Error(), "jsontext: "))
	} else if err != nil {
		return errors.New("a value has another type")
	}
	return nil
}
