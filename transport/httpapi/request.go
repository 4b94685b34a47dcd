package httpapi

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/danielgtaylor/huma/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/textfile"
	"github.com/ferrymq/ferry/internal/units"
)

const (
	// MaxSendBytes bounds the body of a send. It leaves room for base64 over the largest request.
	MaxSendBytes = limits.FrameBytes
	// MaxBodyBytes bounds any other body, and holds a full list of handles or ids.
	MaxBodyBytes = memory.MediumBytes
	// transferTimeout bounds the reading of a body, and each write of a reply.
	transferTimeout = 2 * time.Minute
)

func badRequest(format string, args ...any) error {
	return fault.New(apipb.Code_BAD_REQUEST, format, args...)
}

func headerBytes(r *http.Request) int {
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// checkParameters refuses what huma would pass over in silence, and reads the one parameter that
// every route has.
func checkParameters(r *http.Request, op *huma.Operation, timeout time.Duration) (time.Duration, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return 0, badRequest("the query %s is not percent-encoded; write %%25 for %%, and %%3B for ;", fault.Quote(r.URL.RawQuery))
	}
	if !utf8.ValidString(r.URL.Path) {
		return 0, badRequest("the path %s is not UTF-8; write %%25 for a %% in a name", fault.Quote(r.URL.Path))
	}
	var known []string
	repeats := map[string]bool{}
	for _, parameter := range op.Parameters {
		if parameter.In == "query" {
			known, repeats[parameter.Name] = append(known, parameter.Name), parameter.Schema.Type == huma.TypeArray
		}
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch values := query[name]; {
		case !slices.Contains(known, name):
			return 0, badRequest("unknown query parameter %s; this route has %s", fault.Quote(name), strings.Join(known, ", "))
		case len(values) > 1 && !repeats[name]:
			return 0, badRequest("the query parameter %s is there twice; keep one", name)
		case !utf8.ValidString(strings.Join(values, ",")):
			return 0, badRequest("%s: %s is not UTF-8; write %%25 for a %% in it", name, fault.Quote(strings.Join(values, ",")))
		}
	}
	if !query.Has("timeout") {
		return timeout, nil
	}
	if timeout, err = units.ParsePositiveDuration(query.Get("timeout")); err != nil {
		return 0, badRequest("timeout: %v", err)
	} else if timeout > longestTimeout {
		return 0, badRequest("the timeout is %s, and the limit is %s; give a shorter one", units.FormatDuration(timeout), units.FormatDuration(longestTimeout))
	}
	return timeout, nil
}

// readBody returns valid JSON. An empty body is an empty object.
func (c *call) readBody() ([]byte, error) {
	limit := MaxBodyBytes
	switch {
	case c.route.open: // Anyone may call it, so it must take no memory from users.
		limit = memory.SmallBytes
	case c.route.rawBody != nil:
		limit = MaxSendBytes
	}
	raw, err := c.readUpTo(limit)
	if err != nil {
		return nil, err
	}
	if !stdjson.Valid(raw) || !utf8.Valid(raw) { // It may be a file with a byte order mark, or in UTF-16.
		if raw, err = textfile.Decode(raw, nil); err != nil {
			return nil, badRequest("the body is not text; send JSON in UTF-8, with binary data in body_base64")
		}
		if len(bytes.TrimSpace(raw)) == 0 {
			return []byte("{}"), nil
		}
		if syntax, ok := errors.AsType[*stdjson.SyntaxError](stdjson.Unmarshal(raw, &struct{}{})); ok {
			return nil, badRequest("the body is not JSON: %v, at byte %d", syntax, syntax.Offset)
		}
	}
	return raw, nil
}

// readUpTo reserves memory before each read. A body of unknown length takes the size classes in turn.
func (c *call) readUpTo(limit int) (body []byte, _ error) {
	r, steps := c.request, []int{memory.SmallBytes, memory.MediumBytes, MaxSendBytes}
	switch {
	case r.ContentLength == 0:
		return nil, nil
	case r.ContentLength > int64(limit):
		return nil, tooLarge(strconv.FormatInt(r.ContentLength, 10), limit)
	case r.ContentLength > 0:
		steps = []int{int(r.ContentLength)}
	}
	// A deadline that outlived the read would look like a hang-up to a long poll.
	connection := http.NewResponseController(c.reply)
	_ = connection.SetReadDeadline(time.Now().Add(transferTimeout)) // It fails only with no connection.
	for _, step := range steps {
		if step > limit {
			break
		}
		if err := c.room.Admit(step, 0); err != nil {
			return nil, err
		}
		// One byte more shows whether the body has ended.
		buffer := bytes.NewBuffer(append(make([]byte, 0, step+1+bytes.MinRead), body...))
		c.room.Arriving(false)
		_, err := buffer.ReadFrom(io.LimitReader(r.Body, int64(step+1-len(body))))
		c.room.Arrived()
		if err != nil {
			return nil, badRequest("the body was cut short: %v", err)
		}
		if body = buffer.Bytes(); len(body) <= step {
			return body, connection.SetReadDeadline(time.Time{})
		}
	}
	return nil, tooLarge("over "+strconv.Itoa(limit), limit)
}

func tooLarge(size string, limit int) error {
	return fault.New(apipb.Code_REQUEST_TOO_LARGE, "the body has %s bytes, and the limit for this route is %d; send less at a time", size, limit)
}

// decode reads valid JSON into a struct or a map. It refuses unknown and repeated fields, and the
// lack of a field that has no omit option.
func decode(body []byte, into any) error {
	err := json.Unmarshal(body, into, json.RejectUnknownMembers(true))
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok && errors.Is(err, jsontext.ErrDuplicateName) {
		return badRequest("the field %s is there twice; keep one", fault.Quote(syntax.JSONPointer.LastToken()))
	} else if ok { // Its text could quote a secret.
		return badRequest("the body has half of a surrogate pair at byte %d; write the whole character", syntax.ByteOffset)
	} else if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return explain(semantic)
	}
	value, narrows := reflect.ValueOf(into).Elem(), false
	for name, field := range jsonFields(value.Type()) {
		narrows = narrows || field.Type == reflect.TypeFor[narrowing]()
		if !strings.Contains(field.Tag.Get("json"), ",omit") && value.FieldByIndex(field.Index).IsZero() {
			return badRequest("the field %s is missing or empty; give it", name)
		}
	}
	if err == nil && narrows {
		return refuseNull(body)
	}
	return err
}

// refuseNull is for a call that does more with a field left out. A null usually comes from an unset
// variable, and would be read as no field, or in a list of offsets as 0.
func refuseNull(body []byte) error {
	decoder := jsontext.NewDecoder(bytes.NewReader(body))
	for token, err := decoder.ReadToken(); err == nil; token, err = decoder.ReadToken() {
		if token.Kind() == 'n' {
			return badRequest("%s is null; give it a value, or leave it out", cmp.Or(strings.TrimPrefix(string(decoder.StackPointer()), "/"), "the body"))
		}
	}
	return nil
}

func explain(err *json.SemanticError) error {
	where := cmp.Or(strings.TrimPrefix(string(err.JSONPointer), "/"), "the body")
	switch {
	case errors.Is(err, json.ErrUnknownName):
		var known []string
		for name := range jsonFields(err.GoType) {
			known = append(known, name)
		}
		return badRequest("unknown field %s; this route has %s", fault.Quote(where), cmp.Or(strings.Join(known, ", "), "none"))
	case errors.As(err.Err, new(parseError)):
		return badRequest("%s: %v", where, err.Err)
	case len(err.JSONValue) > 0 && err.JSONKind == '0':
		return badRequest("%s is %s; give %s", where, fault.Quote(string(err.JSONValue)), describeType(err.GoType))
	}
	return badRequest("%s has the wrong type; give %s", where, describeType(err.GoType))
}

func describeType(t reflect.Type) string {
	if typed, ok := reflect.Zero(t).Interface().(interface{ example() string }); ok {
		return fmt.Sprintf("a string such as %q", typed.example())
	}
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list"
	case reflect.Uint32, reflect.Uint64:
		return fmt.Sprintf("a whole number from 0 to %d", uint64(math.MaxUint64)>>(64-t.Bits()))
	case reflect.Int64:
		return fmt.Sprintf("a whole number up to %d", int64(math.MaxInt64))
	default:
		return "an object"
	}
}

// jsonFields yields a struct's fields by their JSON names, and nothing for another type.
func jsonFields(t reflect.Type) iter.Seq2[string, reflect.StructField] {
	return func(yield func(string, reflect.StructField) bool) {
		if t.Kind() != reflect.Struct {
			return
		}
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && !yield(name, field) {
				return
			}
		}
	}
}
