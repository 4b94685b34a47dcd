package console

import (
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// encoder makes the JSON that web/replies.d.ts describes. Unlike protojson it writes
// every integer as a number, and only the start of each body.
type encoder struct{ wholeBodies bool }

func (e encoder) message(message protoreflect.Message) object {
	encoded, fields := object{}, message.Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); !field.HasPresence() || message.Has(field) {
			encoded[field.JSONName()] = e.field(field, message.Get(field))
		}
	}
	if sent, hasBody := message.Interface().(*apipb.Message); hasBody {
		body := previewOf(sent)
		if e.wholeBodies {
			body.Whole = sent.Body
		}
		encoded["body"] = body
	}
	return encoded
}

func (e encoder) field(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch {
	case field.IsList():
		list := make([]any, value.List().Len())
		for i := range list {
			list[i] = e.single(field, value.List().Get(i))
		}
		return list
	case field.IsMap():
		entries := object{}
		for key, entry := range value.Map().Range {
			entries[key.String()] = e.single(field.MapValue(), entry)
		}
		return entries
	default:
		return e.single(field, value)
	}
}

func (e encoder) single(field protoreflect.FieldDescriptor, value protoreflect.Value) any {
	if field.Message() != nil {
		return e.message(value.Message())
	}
	// A newer leader may send a value that has no name here.
	if field.Enum() != nil {
		if known := field.Enum().Values().ByNumber(value.Enum()); known != nil {
			return known.Name()
		}
	}
	return value.Interface()
}
