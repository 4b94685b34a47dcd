package remoting

import (
	"bytes"
	"math"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// JSONDepth bounds the nesting of a header or a body. RocketMQ's own reach 6.
const JSONDepth = 32

// Marshal writes a body as RocketMQ does: with no whitespace, and with objects as the keys of a QueueMap.
// Integer keys are quoted, which every client reads. Nil maps and slices are written as empty ones.
func Marshal(value any) ([]byte, error) {
	data, err := json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))
	if err != nil || !bytes.Contains(data, []byte(objectKeyMark)) {
		return data, err
	}
	var odd []byte
	for {
		start := bytes.Index(data, []byte(objectKeyMark))
		if start < 0 {
			return append(odd, data...), nil
		}
		end := stringEnd(data, start)
		if odd, err = jsontext.AppendUnquote(append(odd, data[:start]...), data[start:end]); err != nil {
			return nil, err
		}
		data = data[end:]
	}
}

// Unmarshal reads a body in RocketMQ's JSON, whose keys may be bare numbers, or objects. Names are
// matched by their case, and unknown ones are ignored. Use a QueueMap where the keys are queues.
func Unmarshal(data []byte, into any) error { return unmarshal(data, into, math.MaxInt, math.MaxInt) }

// UnmarshalRequest is Unmarshal for a body that is not trusted. It also bounds the count of its
// values, since each takes a few bytes to send and many more to hold.
func UnmarshalRequest(data []byte, into any) error {
	return unmarshal(data, into, limits.RequestParts, limits.RequestItems)
}

func unmarshal(data []byte, into any, parts, items int) error {
	standard, err := quoteKeys(data, parts, items)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(standard, into, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)); err != nil {
		return malformed("the JSON body cannot be read: %s", fault.Quote(err.Error()))
	}
	return nil
}

// quoteKeys turns each key that is not a string into a string that holds its text, and checks the bounds.
// It leaves every other mistake for the JSON parser.
func quoteKeys(data []byte, parts, items int) ([]byte, error) {
	var (
		standard         []byte
		open             []byte // the brackets around i
		copied           int
		atKey            bool
		key, keyDepth    = -1, 0 // where the key that needs quotes starts
		objects, members int
		keyBytes         int // Quoting may make them six times as many.
	)
	for i := 0; i < len(data); i++ {
		c := data[i]
		if c <= ' ' {
			continue
		}
		if atKey && key < 0 && c != '"' && c != '}' {
			key, keyDepth = i, len(open)
		}
		atKey = false
		switch c {
		case '"':
			i = stringEnd(data, i) - 1
		case '{', '[':
			if open, atKey, objects = append(open, c), c == '{', objects+1; len(open) > JSONDepth {
				return nil, tooDeep()
			}
		case '}', ']':
			open = open[:max(len(open)-1, 0)]
		case ',':
			atKey, members = len(open) > 0 && open[len(open)-1] == '{', members+1
		case ':':
			if key >= 0 && len(open) == keyDepth {
				if keyBytes += i - key; keyBytes > items {
					return nil, fault.New(apipb.Code_REQUEST_TOO_LARGE, "the JSON body has over %d bytes of keys that are not strings, which is the limit; quote them", items)
				}
				standard = appendQuoted(append(standard, data[copied:key]...), strings.TrimSpace(string(data[key:i])))
				copied, key = i, -1
			}
		}
	}
	if objects > parts || members > items {
		return nil, fault.New(apipb.Code_REQUEST_TOO_LARGE,
			"the JSON body has %d objects and lists with %d members, and the limits are %d and %d; split the request", objects, members, parts, items)
	}
	if standard == nil {
		return data, nil
	}
	return append(standard, data[copied:]...), nil
}

// stringEnd returns the position after the string whose quote is at start.
func stringEnd(data []byte, start int) int {
	for i := start + 1; i < len(data); i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(data)
}

func tooDeep() error {
	return malformed("the JSON nests deeper than %d, which is the limit", JSONDepth)
}
