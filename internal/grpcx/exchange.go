package grpcx

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/memory"
)

// transportStream exposes methods of gRPC's internal stream. The public interface can only
// read a whole message at once.
type transportStream interface {
	ReadMessageHeader(header []byte) error
	// Read also opens the sender's window for that many bytes.
	Read(bytes int) (mem.BufferSlice, error)
	HeaderWireLength() int
}

// An exchange holds the state of one call that goes through a gate.
type exchange struct {
	gate   *Gate
	stream transportStream
	call   *memory.Call
	// refusal is set if the call was denied memory. For a stream it is set only at the start.
	refusal error
	// header is a flag for compression, and then the message's length.
	header [5]byte
}

// refusedError marks a refusal that is returned through a handler.
type refusedError struct{ error }

func (e refusedError) Unwrap() error { return e.error }

// next returns a message of at most limit bytes. With single set, it must be the only message.
func (e *exchange) next(limit int, single bool) (mem.BufferSlice, error) {
	defer e.call.Arrived()
	if single {
		e.call.Arriving(false)
	}
	if err := e.stream.ReadMessageHeader(e.header[:]); single && errors.Is(err, io.EOF) {
		return nil, status.Error(codes.Internal, "the call has no request")
	} else if err != nil {
		return nil, readError(err)
	}
	announced := binary.BigEndian.Uint32(e.header[1:])
	switch {
	case e.header[0] != 0:
		return nil, status.Error(codes.Unimplemented, "the request is compressed, and Ferry takes no gRPC compression; compress the message's body instead")
	case int64(announced) > int64(limit):
		return nil, tooLarge("the request has %d bytes, and the limit for this call is %d; send less at a time", announced, limit)
	}
	length := int(announced)
	large := length > memory.SmallBytes
	if large {
		e.call.Arrived() // Do not count the wait for memory against the client.
	}
	if err := e.call.Admit(length, e.gate.Window); err != nil {
		return nil, refusedError{err}
	}
	if large {
		return e.awaitBody(length, single)
	}
	if !single {
		e.call.Arriving(false)
	}
	return e.body(length, single)
}

// awaitBody reads on another goroutine, which exits when the call ends at the latest.
func (e *exchange) awaitBody(length int, single bool) (mem.BufferSlice, error) {
	var (
		frame mem.BufferSlice
		err   error
	)
	abandoned, done := e.call.Arriving(true), make(chan struct{})
	go func() {
		defer close(done)
		frame, err = e.body(length, single)
	}()
	select {
	case <-done:
		return frame, err
	case <-abandoned:
		return nil, refusedError{e.call.TooSlow()}
	}
}

func (e *exchange) body(length int, single bool) (mem.BufferSlice, error) {
	frame, err := e.stream.Read(length)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil || !single {
		return frame, readError(err)
	}
	switch err = e.stream.ReadMessageHeader(e.header[:]); {
	case errors.Is(err, io.EOF):
		return frame, nil
	case err == nil:
		err = status.Error(codes.Internal, "the call has more than one request")
	}
	frame.Free()
	return nil, readError(err)
}

func readError(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return status.Error(codes.Internal, "the request was cut short")
	}
	return err
}

// read returns a unary call's request, or sets e.refusal.
func (e *exchange) read() (mem.BufferSlice, error) {
	if e.refusal != nil {
		return nil, nil
	}
	frame, err := e.next(e.gate.FrameBytes, true)
	if refused, ok := errors.AsType[refusedError](err); ok {
		e.refusal = refused.error
	}
	return frame, err
}

// decode unmarshals a frame and frees it.
func (e *exchange) decode(frame mem.BufferSlice, request any) error {
	defer frame.Free()
	err := e.gate.Codec.Unmarshal(frame, request)
	if _, hasCode := status.FromError(err); !hasCode {
		return status.Errorf(codes.Internal, "cannot unmarshal the request: %v", err)
	}
	return err
}

// gatedStream is a stream whose messages go through a gate.
type gatedStream struct {
	grpc.ServerStream
	exchange *exchange
	single   bool
}

func (s *gatedStream) Context() context.Context { return s.exchange.call }

// RecvMsg accepts only short requests, since a stream's handler may retain a request for a
// whole long poll or client session.
func (s *gatedStream) RecvMsg(request any) error {
	frame, err := s.exchange.next(limits.StreamedBytes, s.single)
	if err != nil {
		return err
	}
	if err := s.exchange.call.Keep(); err != nil {
		frame.Free()
		return refusedError{err}
	}
	return s.exchange.decode(frame, request)
}

func (s *gatedStream) SendMsg(reply any) error {
	encoded, err := s.exchange.encode(reply)
	if err != nil {
		return err
	}
	return s.ServerStream.SendMsg(encoded)
}
