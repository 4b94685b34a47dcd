package remoting

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
)

// Field is one of a header's extFields.
type Field struct{ Name, Value string }

// Fields are a header's extFields. There are so few that a search beats a map.
type Fields []Field

// NewFields takes name, value, name, value.
func NewFields(pairs ...string) Fields {
	if len(pairs) == 0 {
		return nil
	}
	fields := make(Fields, 0, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		fields = append(fields, Field{pair[0], pair[1]})
	}
	return fields
}

// Lookup returns a field's value, and whether the field is there.
func (f Fields) Lookup(name string) (string, bool) {
	for i := range f {
		if f[i].Name == name {
			return f[i].Value, true
		}
	}
	return "", false
}

// Get returns a field's value, or "".
func (f Fields) Get(name string) string {
	value, _ := f.Lookup(name)
	return value
}

// Set adds a field, or replaces its value.
func (f *Fields) Set(name, value string) {
	if i := slices.IndexFunc(*f, func(field Field) bool { return field.Name == name }); i >= 0 {
		(*f)[i].Value = value
		return
	}
	*f = append(*f, Field{name, value})
}

// SetInt is Set for a number.
func (f *Fields) SetInt(name string, value int64) { f.Set(name, strconv.FormatInt(value, 10)) }

// Read returns a reader of the fields.
func (f Fields) Read() FieldReader { return FieldReader{fields: f} }

// FieldReader reads typed fields, and keeps the first error for Err. A read that fails gives zero.
// An empty field counts as missing.
type FieldReader struct {
	fields Fields
	err    error
}

// Err names the first field that was missing or bad.
func (r *FieldReader) Err() error { return r.err }

func (r *FieldReader) fail(format string, args ...any) {
	if r.err == nil {
		r.err = malformed(format, args...)
	}
}

// Has reports whether a field is there.
func (r *FieldReader) Has(name string) bool { return r.fields.Get(name) != "" }

// Text reads a required field.
func (r *FieldReader) Text(name string) string {
	value := r.fields.Get(name)
	if value == "" {
		r.fail("the header lacks the field %q, which this call needs", name)
	}
	return value
}

// Between reads a required integer in a range.
func (r *FieldReader) Between(name string, least, most int64) int64 {
	text := r.Text(name)
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil || number < least || number > most {
		r.fail("the header's field %q is %s; give an integer from %d to %d", name, fault.Quote(text), least, most)
		return 0
	}
	return number
}

// Int64 reads a required integer.
func (r *FieldReader) Int64(name string) int64 { return r.Between(name, math.MinInt64, math.MaxInt64) }

// Int32 reads a required integer.
func (r *FieldReader) Int32(name string) int32 {
	return int32(r.Between(name, math.MinInt32, math.MaxInt32))
}

// Uint64 reads a required integer that is not negative, such as an offset.
func (r *FieldReader) Uint64(name string) uint64 { return uint64(r.Between(name, 0, math.MaxInt64)) }

// Uint32 reads a required integer that is not negative, such as a queue id.
func (r *FieldReader) Uint32(name string) uint32 { return uint32(r.Between(name, 0, math.MaxInt32)) }

// Int64Or reads an optional integer.
func (r *FieldReader) Int64Or(name string, missing int64) int64 {
	if !r.Has(name) {
		return missing
	}
	return r.Int64(name)
}

// Int32Or reads an optional integer.
func (r *FieldReader) Int32Or(name string, missing int32) int32 {
	if !r.Has(name) {
		return missing
	}
	return r.Int32(name)
}

// Bool reads an optional boolean. As in Java, all but "true" is false.
func (r *FieldReader) Bool(name string) bool { return strings.EqualFold(r.fields.Get(name), "true") }
