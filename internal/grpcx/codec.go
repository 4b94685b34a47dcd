// Package grpcx holds what Ferry's gRPC servers and clients share. All of
// it is safe for concurrent use.
package grpcx

import (
	"bytes"
	"fmt"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// Codec speaks ordinary protobuf, through a message's generated marshalling if
// it has any. Pass it to grpc.ForceServerCodecV2 or grpc.ForceCodecV2.
//
// The generated decoder does not check that strings are UTF-8, so whoever
// accepts a string from outside must.
var Codec encoding.CodecV2 = codec{}

type generated interface {
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
	UnmarshalVT([]byte) error
	UnmarshalVTUnsafe([]byte) error
}

// Sharing returns a Codec that decodes some messages with one copy and few
// allocations. All the strings and bytes of such a message share its memory, so
// whoever keeps one of them for long must clone it.
func Sharing(shares func(message any) bool) encoding.CodecV2 { return codec{shares: shares} }

type codec struct {
	shares  func(any) bool
	bounded bool
}

func (codec) Name() string { return "proto" }

func (codec) Marshal(value any) (mem.BufferSlice, error) {
	switch message := value.(type) {
	case *outgoing:
		return mem.BufferSlice{message}, nil
	case generated:
		return marshalGenerated(message)
	case proto.Message:
		data, err := proto.Marshal(message)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	default:
		return nil, fmt.Errorf("cannot encode a %T: not a protobuf message", value)
	}
}

func marshalGenerated(message generated) (mem.BufferSlice, error) {
	size := message.SizeVT()
	if mem.IsBelowBufferPoolingThreshold(size) {
		data := make([]byte, size)
		_, err := message.MarshalToSizedBufferVT(data)
		return mem.BufferSlice{mem.SliceBuffer(data)}, err
	}
	data := Buffers.Get(size)
	if _, err := message.MarshalToSizedBufferVT((*data)[:size]); err != nil {
		Buffers.Put(data)
		return nil, err
	}
	return mem.BufferSlice{mem.NewBuffer(data, Buffers)}, nil
}

func (c codec) Unmarshal(data mem.BufferSlice, value any) error {
	message, ok := value.(proto.Message)
	if !ok {
		return fmt.Errorf("cannot decode into a %T: not a protobuf message", value)
	}
	fast, isGenerated := value.(generated)
	shared := isGenerated && c.shares != nil && c.shares(value)
	var frame []byte
	if shared {
		frame = join(data)
	} else {
		// The other decoders copy what they keep, so the buffer can go back to its pool.
		buffer := data.MaterializeToBuffer(Buffers)
		defer buffer.Free()
		frame = buffer.ReadOnlyData()
	}
	if c.bounded {
		if err := checkDecodeLimit(frame, message); err != nil {
			return err
		}
	}
	switch {
	case shared:
		return fast.UnmarshalVTUnsafe(frame)
	case isGenerated:
		return fast.UnmarshalVT(frame)
	default:
		return proto.Unmarshal(frame, message)
	}
}

// join is Materialize without zeroing the destination first.
func join(data mem.BufferSlice) []byte {
	parts := make([][]byte, 0, 8)
	for _, buffer := range data {
		parts = append(parts, buffer.ReadOnlyData())
	}
	return bytes.Join(parts, nil)
}
