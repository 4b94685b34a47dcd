package peer

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// appendStream carries one append at a time. Reusing the stream saves each append its
// headers and a goroutine. Any failure ends the stream.
type appendStream struct {
	peerpb.Peer_AppendClient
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
	if idle := conn.idleAppends.Swap(nil); idle != nil {
		// The stream may have broken while it was idle.
		if response, sent, err := conn.append(ctx, idle, request); sent {
			return response, fromStatus(err, c.address, true)
		}
	}
	fresh, err := conn.openAppends(ctx)
	if err != nil {
		return nil, fromStatus(err, c.address, false)
	}
	response, _, err := conn.append(ctx, fresh, request)
	return response, fromStatus(err, c.address, true)
}

func (c *connection) openAppends(ctx context.Context) (*appendStream, error) {
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	stream, err := peerpb.NewPeerClient(c).Append(lasting, sharingEntries)
	if err != nil {
		end()
		return nil, err
	}
	return &appendStream{stream, end}, nil
}

func (c *connection) append(ctx context.Context, stream *appendStream, request *peerpb.AppendRequest) (response *peerpb.AppendResponse, sent bool, err error) {
	keep := context.AfterFunc(ctx, stream.end)
	if err = stream.Send(request); err == nil {
		sent = true
		response, err = stream.Recv()
	}
	if !keep() || err != nil || !c.idleAppends.CompareAndSwap(nil, stream) {
		stream.end()
	}
	return response, sent, err
}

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
