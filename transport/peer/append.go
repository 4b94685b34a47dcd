package peer

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// appendCalls is a direct connection, or a gRPC stream to an older node.
type appendCalls interface {
	Send(*peerpb.AppendRequest) error
	Recv() (*peerpb.AppendResponse, error)
}

// appendStream carries one append at a time. Any failure ends the stream.
type appendStream struct {
	appendCalls
	end context.CancelFunc
}

func (c client) Append(ctx context.Context, request *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, fromStatus(err, c.address, false)
	}
	request.Route = c.route()
	conn, err := c.connect(ctx, appendLane)
	if err != nil {
		return nil, err
	}
	defer c.transport.pool.release(conn)
	idle := conn.idleAppends.Swap(nil)
	if idle != nil {
		// The stream may have broken while it was idle. Raft takes a repeated append as it is.
		response, err := conn.append(ctx, idle, request)
		if err == nil || ctx.Err() != nil || grpcx.FaultIn(status.Convert(err)) != nil {
			return response, fromStatus(err, c.address, true)
		}
	}
	fresh, err := c.openAppends(ctx, conn)
	if err != nil {
		return nil, fromStatus(err, c.address, idle != nil)
	}
	response, err := conn.append(ctx, fresh, request)
	return response, fromStatus(err, c.address, true)
}

func (c client) openAppends(ctx context.Context, conn *connection) (*appendStream, error) {
	lasting, end := context.WithCancel(conn.open)
	defer context.AfterFunc(ctx, end)()
	calls, err := c.transport.pool.openDirect(lasting, c.address)
	if calls == nil && err == nil {
		calls, err = peerpb.NewPeerClient(conn).Append(lasting)
	}
	if err != nil {
		end()
		return nil, err
	}
	return &appendStream{calls, end}, nil
}

func (c *connection) append(ctx context.Context, stream *appendStream, request *peerpb.AppendRequest) (response *peerpb.AppendResponse, err error) {
	keep := context.AfterFunc(ctx, stream.end)
	if err = stream.Send(request); err == nil {
		response, err = stream.Recv()
	}
	if !keep() || err != nil || !c.idleAppends.CompareAndSwap(nil, stream) {
		stream.end()
	}
	if err != nil && ctx.Err() != nil {
		err = ctx.Err() // The stream's own error says only that it was closed.
	}
	return response, err
}

// Append serves a leader that is too old to open a direct connection.
func (s *server) Append(stream grpc.BidiStreamingServer[peerpb.AppendRequest, peerpb.AppendResponse]) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		response, err := serve(stream.Context(), s, request, rpc.Peer.Append)
		if err == nil {
			err = stream.Send(response)
		}
		if err != nil {
			return err
		}
	}
}
