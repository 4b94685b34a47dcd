package remoting

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// languages are the names of the binary header's language codes.
var languages = []string{"JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP", "OMS", "RUST", "NODE_JS"}

const (
	otherLanguage = 7
	ownLanguage   = "GO"
)

func languageName(code int) string {
	if code < 0 || code >= len(languages) {
		code = otherLanguage
	}
	return languages[code]
}

func appendBinaryHeader(to []byte, f *Frame) []byte {
	language := slices.Index(languages, cmp.Or(f.Language, ownLanguage))
	if language < 0 {
		language = otherLanguage
	}
	to = append16(append(append16(to, f.Code), byte(language)), f.Version)
	to = append32(append32(to, f.Opaque), f.Flag)
	to = append(append32(to, int32(len(f.Remark))), f.Remark...)
	to = append32(to, 0)
	start := len(to)
	for _, field := range f.Fields {
		to = append(append16(to, len(field.Name)), field.Name...)
		to = append(append32(to, int32(len(field.Value))), field.Value...)
	}
	binary.BigEndian.PutUint32(to[start-4:], uint32(len(to)-start))
	return to
}

func parseBinaryHeader(f *Frame, header []byte) error {
	text, from := string(header), cursor{data: header}
	f.Code, f.Language, f.Version = widen(from.uint16()), languageName(from.uint8()), from.uint16()
	f.Opaque, f.Flag = from.int32(), from.int32()
	f.Remark = from.text(text, int(from.int32()))
	whole := int(from.int32()) == from.left()
	for whole && !from.short && from.left() > 0 {
		if err := f.addField(from.text(text, from.uint16()), from.text(text, int(from.int32()))); err != nil {
			return err
		}
	}
	if !whole || from.short {
		return malformed("the lengths in a frame's binary header do not add up to its %d bytes", len(header))
	}
	return nil
}

// widen restores the codes of POP, of which the binary header holds only the low 16 bits.
func widen(code int) int {
	for _, wide := range [...]int{PopMessage, AckMessage, ChangeInvisibleTime, BatchAckMessage} {
		if code == wide&0xffff {
			return wide
		}
	}
	return code
}
