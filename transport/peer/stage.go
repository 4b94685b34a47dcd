package peer

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

const chunkBytes = 256 << 10

func errStalled(stall time.Duration) error {
	return fault.New(apipb.Code_UNAVAILABLE, "a file's transfer made no progress for %s", stall)
}

// Stage has no overall deadline, since file sizes and link speeds vary. Instead each
// chunk, and then the answer, has a timeout.
func (c client) Stage(ctx context.Context, header *peerpb.StageRequest, rest io.Reader) error {
	conn, err := c.connect(ctx, bulkLane)
	if err != nil {
		return err
	}
	defer c.transport.pool.release(conn)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := errStalled(c.transport.stall)
	watchdog := time.AfterFunc(c.transport.stall, func() { cancel(stalled) })
	defer watchdog.Stop()
	failure := func(err error, sent bool) error {
		if errors.Is(context.Cause(ctx), stalled) {
			return stalled
		}
		return fromStatus(err, c.address, sent)
	}

	stream, err := peerpb.NewPeerClient(conn).Stage(ctx)
	if err != nil {
		return failure(err, false)
	}
	header.Route = c.route()
	// The codec has copied a message by the time Send returns, so one buffer will do.
	chunk := make([]byte, chunkBytes)
	// A failed Send says only that the stream has ended. CloseAndRecv says why.
	for open := stream.Send(header) == nil; open; {
		watchdog.Reset(c.transport.stall)
		length, err := rest.Read(chunk)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		open = (length == 0 || stream.Send(&peerpb.StageRequest{Data: chunk[:length]}) == nil) && err == nil
	}
	watchdog.Reset(c.transport.stall)
	if _, err = stream.CloseAndRecv(); err != nil {
		return failure(err, true)
	}
	return nil
}

func (s *server) Stage(stream peerpb.Peer_StageServer) error {
	header, err := stream.Recv()
	if err != nil {
		return err
	}
	local, err := s.admit(header)
	if err != nil {
		return toStatus(err)
	}
	// Recv cannot be interrupted, so it runs in its own goroutine, which exits when the
	// handler returns.
	rest, pipe := io.Pipe()
	defer func() { _ = rest.Close() }()
	go func() { pipe.CloseWithError(s.receive(stream, pipe)) }()
	if err := local.Stage(stream.Context(), header, rest); err != nil {
		return toStatus(err)
	}
	return stream.SendAndClose(&peerpb.Done{})
}

func (s *server) receive(stream peerpb.Peer_StageServer, pipe *io.PipeWriter) error {
	for {
		watchdog := time.AfterFunc(s.stall, func() { pipe.CloseWithError(errStalled(s.stall)) })
		chunk, err := stream.Recv()
		watchdog.Stop()
		if err != nil {
			return err
		}
		if _, err := pipe.Write(chunk.Data); err != nil {
			return err
		}
	}
}
