package grpcx

import (
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/internal/limits"
)

// uncountedBytes is the longest frame that skips the decode limit. At worst such a frame
// decodes to about 2 MiB.
const uncountedBytes = 4 << 10

var (
	errTooManyParts = errors.New("too many nested messages")
	errTooManyItems = errors.New("too many items")
)

// A decodeCounter enforces the decode limit. It counts what decoding a frame would
// allocate, and allocates nothing itself.
//
// It also refuses a map entry that is not well formed. The generated decoder lets
// the key of such an entry run on past the entry's end, so each of many entries could copy
// the rest of the frame.
type decodeCounter struct{ parts, items int }

func (c *decodeCounter) count(frame []byte, of *shape) error {
	for len(frame) > 0 {
		number, wireType, tagBytes := protowire.ConsumeTag(frame)
		if tagBytes < 0 {
			return protowire.ParseError(tagBytes)
		}
		frame = frame[tagBytes:]
		field := of.field(number)
		var (
			content    []byte
			valueBytes int
		)
		switch {
		case wireType == protowire.BytesType:
			content, valueBytes = protowire.ConsumeBytes(frame)
		case field.delimited:
			return fmt.Errorf("field %d has the wire type %d, which is not its own", number, wireType)
		default:
			valueBytes = protowire.ConsumeFieldValue(number, wireType, frame)
		}
		if valueBytes < 0 {
			return protowire.ParseError(valueBytes)
		}
		frame = frame[valueBytes:]
		if err := c.add(field, content); err != nil {
			return err
		}
	}
	return nil
}

func (c *decodeCounter) add(field field, content []byte) error {
	switch {
	case field.item && field.delimited:
		c.items++
	case field.item:
		// Packed numbers take a byte or more each.
		c.items += max(len(content), 1)
	case field.nested != nil:
		c.parts++
	}
	switch {
	case c.parts > limits.RequestParts:
		return errTooManyParts
	case c.items > limits.RequestItems:
		return errTooManyItems
	case field.nested != nil:
		return c.count(content, field.nested)
	}
	return nil
}

// A shape is what a decodeCounter needs of a message's descriptor, by field number.
type shape struct{ fields []field }

type field struct {
	// delimited is true for a string, bytes, a message or a map.
	delimited bool
	// item is true for a map, or a repeated field of anything but messages.
	item   bool
	nested *shape
}

func (s *shape) field(number protowire.Number) field {
	if int(number) < len(s.fields) {
		return s.fields[number]
	}
	return field{}
}

// shapes holds a *shape for each descriptor of a request.
var shapes sync.Map

func shapeOf(message protoreflect.MessageDescriptor) *shape {
	known, found := shapes.Load(message)
	if !found {
		known, _ = shapes.LoadOrStore(message, newShape(message, map[protoreflect.FullName]*shape{}))
	}
	return known.(*shape)
}

// newShape records its result in begun first, since a message type may be recursive.
func newShape(message protoreflect.MessageDescriptor, begun map[protoreflect.FullName]*shape) *shape {
	if s := begun[message.FullName()]; s != nil {
		return s
	}
	s := new(shape)
	begun[message.FullName()] = s
	for i := range message.Fields().Len() {
		described := message.Fields().Get(i)
		kind := described.Kind()
		next := field{
			delimited: kind == protoreflect.StringKind || kind == protoreflect.BytesKind || kind == protoreflect.MessageKind,
			item:      described.IsMap() || described.IsList() && kind != protoreflect.MessageKind,
		}
		if kind == protoreflect.MessageKind {
			next.nested = newShape(described.Message(), begun)
		}
		for len(s.fields) <= int(described.Number()) {
			s.fields = append(s.fields, field{})
		}
		s.fields[described.Number()] = next
	}
	return s
}
