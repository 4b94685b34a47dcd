package remoting

import (
	"encoding/binary"
	"io"
	"slices"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Bounds on a frame.
const (
	// FrameBytes is the most that a Java client takes, length field included.
	FrameBytes = 16 << 20
	// HeaderBytes holds the longest filter or properties, even if JSON escapes every byte.
	HeaderBytes = 512 << 10
	// MostFields is about five times what any client sends.
	MostFields = 128
	// PrefixBytes is the size of what comes before the header.
	PrefixBytes = 8
)

// The bits of a frame's flag.
const (
	FlagReply  = 1
	FlagOneway = 2
)

// Frame is a request or a reply.
type Frame struct {
	Code int
	// Language is a name such as JAVA or GO. Empty is written as GO.
	Language string
	Version  int
	// Opaque pairs a reply with its request.
	Opaque int32
	Flag   int32
	Remark string
	Fields Fields
	Body   []byte
	// Binary chooses the binary header over the JSON one.
	Binary bool
}

// NewFrame returns a frame with fields given as name, value, name, value.
func NewFrame(code int, body []byte, pairs ...string) *Frame {
	return &Frame{Code: code, Version: Version, Fields: NewFields(pairs...), Body: body}
}

// IsReply reports whether the frame answers a request.
func (f *Frame) IsReply() bool { return f.Flag&FlagReply != 0 }

// IsOneway reports whether the frame is a request that gets no reply.
func (f *Frame) IsOneway() bool { return f.Flag&FlagOneway != 0 }

// Append appends the whole frame.
func (f *Frame) Append(to []byte) []byte { return append(f.AppendHeader(to), f.Body...) }

// AppendHeader appends all of the frame but its body, which must follow.
func (f *Frame) AppendHeader(to []byte) []byte {
	start := len(to)
	to = append(to, make([]byte, PrefixBytes)...)
	var serialisation uint32
	if f.Binary {
		to, serialisation = appendBinaryHeader(to, f), 1
	} else {
		to = appendJSONHeader(to, f)
	}
	header := len(to) - start - PrefixBytes
	binary.BigEndian.PutUint32(to[start:], uint32(4+header+len(f.Body)))
	binary.BigEndian.PutUint32(to[start+4:], serialisation<<24|uint32(header))
	return to
}

// Prefix is what a frame's first PrefixBytes say.
type Prefix struct {
	Binary       bool
	Header, Body int
}

// ParsePrefix checks a frame's lengths. After an error, the stream cannot be read further.
// It leaves the body's size to the caller, who can still read the header and refuse the call.
func ParsePrefix(prefix []byte) (Prefix, error) {
	if len(prefix) < PrefixBytes {
		return Prefix{}, malformed("a frame has %d bytes, and needs at least %d", len(prefix), PrefixBytes)
	}
	length, word := int64(int32(binary.BigEndian.Uint32(prefix))), binary.BigEndian.Uint32(prefix[4:])
	serialisation, header := word>>24, int64(word&(1<<24-1))
	switch {
	case serialisation > 1:
		return Prefix{}, malformed("a frame has serialisation %d; use 0 for JSON or 1 for binary", serialisation)
	case header+4 > length:
		return Prefix{}, malformed("a frame of %d bytes cannot hold its header of %d", length, header)
	case header > HeaderBytes:
		return Prefix{}, fault.New(apipb.Code_REQUEST_TOO_LARGE,
			"a frame's header has %d bytes, and the limit is %d; shorten its properties or filter", header, HeaderBytes)
	}
	return Prefix{Binary: serialisation == 1, Header: int(header), Body: int(length - 4 - header)}, nil
}

// ParseHeader fills in all of a frame but its body, and reuses the room in its Fields.
// The frame does not refer to header, but its strings share one copy of it, so
// clone a string that is kept for long. After an error, the frame has what was read before it.
func (f *Frame) ParseHeader(header []byte, isBinary bool) error {
	*f = Frame{Binary: isBinary, Fields: f.Fields[:0]}
	if isBinary {
		return parseBinaryHeader(f, header)
	}
	return parseJSONHeader(f, header)
}

// ReadFrame reads one frame, whose header and body may have up to most bytes.
// Give it a buffered reader.
func ReadFrame(from io.Reader, most int) (*Frame, error) {
	var first [PrefixBytes]byte
	if _, err := io.ReadFull(from, first[:]); err != nil {
		return nil, err
	}
	prefix, err := ParsePrefix(first[:])
	if err != nil {
		return nil, err
	}
	size := prefix.Header + prefix.Body
	if size > most {
		return nil, fault.New(apipb.Code_REQUEST_TOO_LARGE, "a frame has %d bytes, and the limit is %d", size, most)
	}
	rest := make([]byte, size)
	if _, err := io.ReadFull(from, rest); err != nil {
		return nil, err
	}
	frame := &Frame{}
	if err := frame.ParseHeader(rest[:prefix.Header], prefix.Binary); err != nil {
		return nil, err
	}
	if prefix.Body > 0 {
		frame.Body = slices.Clip(rest[prefix.Header:])
	}
	return frame, nil
}

func malformed(format string, args ...any) error {
	return fault.New(apipb.Code_BAD_REQUEST, format, args...)
}

func (f *Frame) addField(name, value string) error {
	if len(f.Fields) == MostFields {
		return malformed("a frame's header has more than %d fields, which is the limit", MostFields)
	}
	if f.Fields == nil {
		f.Fields = make(Fields, 0, 16)
	}
	f.Fields = append(f.Fields, Field{name, value})
	return nil
}
