package peer

import (
	"context"
	"errors"
	"io"
	"sync"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// appendStream carries appends in order, and their answers in the same order. Reusing the stream
// saves each append its headers. Any failure ends the stream, and fails the appends behind it.
type appendStream struct {
	peerpb.Peer_AppendClient
	lasting context.Context
	end     context.CancelFunc
	// newest is closed once the last append that was sent has stopped reading.
	newest <-chan struct{}
	// broken belongs to the append whose turn it is to read.
	broken error
}

// appenders has a connection's appender for each Raft group. The receiver serves a stream in order,
// so on a shared one a group with a slow disk would hold up the others.
type appenders struct{ byShard sync.Map }

func (a *appenders) of(shard uint32) *appender {
	found, ok := a.byShard.Load(shard)
	if !ok {
		found, _ = a.byShard.LoadOrStore(shard, new(appender))
	}
	return found.(*appender)
}

// appender is one group's current appendStream.
type appender struct {
	// sending is held while an append is written. The end of that append's context frees it.
	sending sync.Mutex
	stream  *appendStream
}

// sentAppend is an append that awaits its answer.
type sentAppend struct {
	stream *appendStream
	ahead  <-chan struct{}
	read   chan struct{}
	// keep stops the caller's context from ending the stream, unless it is too late.
	keep func() bool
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
	sent, reached, err := conn.appends.of(request.Route.Shard).send(ctx, conn, request)
	if err != nil {
		return nil, fromStatus(err, c.address, reached)
	}
	rpc.NoteSent(ctx)
	response, err := sent.await()
	return response, fromStatus(err, c.address, true)
}

func (a *appender) send(ctx context.Context, conn grpc.ClientConnInterface, request *peerpb.AppendRequest) (_ sentAppend, reached bool, err error) {
	a.sending.Lock()
	defer a.sending.Unlock()
	if a.stream != nil && a.stream.lasting.Err() == nil {
		// The stream may have broken while it was idle.
		if sent, err := a.stream.send(ctx, request); err == nil {
			return sent, true, nil
		}
	}
	if a.stream, err = openAppends(ctx, conn); err != nil {
		return sentAppend{}, false, err
	}
	sent, err := a.stream.send(ctx, request)
	return sent, true, err
}

func openAppends(ctx context.Context, conn grpc.ClientConnInterface) (*appendStream, error) {
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	stream, err := peerpb.NewPeerClient(conn).Append(lasting, sharingEntries)
	if err != nil {
		end()
		return nil, err
	}
	return &appendStream{Peer_AppendClient: stream, lasting: lasting, end: end}, nil
}

func (s *appendStream) send(ctx context.Context, request *peerpb.AppendRequest) (sentAppend, error) {
	keep := context.AfterFunc(ctx, s.end)
	if err := s.Send(request); err != nil {
		keep()
		s.end()
		return sentAppend{}, err
	}
	sent := sentAppend{s, s.newest, make(chan struct{}), keep}
	s.newest = sent.read
	return sent, nil
}

// await reads nothing after a failed read, so that no append can get another's answer.
func (a sentAppend) await() (response *peerpb.AppendResponse, err error) {
	defer close(a.read)
	if a.ahead != nil {
		<-a.ahead
	}
	if a.stream.broken == nil {
		response, a.stream.broken = a.stream.Recv()
	}
	if !a.keep() || a.stream.broken != nil {
		a.stream.end()
	}
	return response, a.stream.broken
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
