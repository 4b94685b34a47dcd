package peer

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// watchAfter is how long an append runs before the callee checks whether its caller has left.
const watchAfter = 100 * time.Millisecond

// directServer serves the direct connections to the peer port.
type directServer struct {
	service *server
	// ctx ends at close, which must follow the last handshake.
	ctx     context.Context
	cancel  context.CancelFunc
	serving sync.WaitGroup
}

func newDirectServer(service *server) *directServer {
	d := &directServer{service: service}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	return d
}

func (d *directServer) close() {
	d.cancel()
	d.serving.Wait()
}

// dispatching takes each direct connection away from gRPC, once its TLS handshake has passed.
type dispatching struct {
	credentials.TransportCredentials
	to *directServer
}

func (c dispatching) Clone() credentials.TransportCredentials {
	return dispatching{c.TransportCredentials.Clone(), c.to}
}

func (c dispatching) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := c.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	preface := make([]byte, len(directPreface))
	if _, err := io.ReadFull(conn, preface); err != nil {
		return nil, nil, err
	}
	if string(preface) != directPreface {
		return replayed{conn, io.MultiReader(strings.NewReader(string(preface)), conn)}, info, nil
	}
	if _, err := conn.Write(preface[:1]); err != nil {
		return nil, nil, err
	}
	c.to.serving.Go(func() { c.to.serve(newDirectConn(conn), raw) })
	// gRPC then lifts the handshake's deadline, and leaves the connection open.
	return nil, nil, credentials.ErrConnDispatched
}

// replayed is a connection whose first bytes are read again.
type replayed struct {
	net.Conn
	reader io.Reader
}

func (r replayed) Read(buffer []byte) (int, error) { return r.reader.Read(buffer) }

// serve answers appends until the first failure or refusal.
func (d *directServer) serve(conn directConn, raw net.Conn) {
	ctx, cancel := context.WithCancel(d.ctx)
	closed := make(chan struct{})
	context.AfterFunc(ctx, func() {
		_ = raw.Close() // The caller learns of it either way.
		close(closed)
	})
	for d.answer(ctx, cancel, conn) == nil {
	}
	cancel()
	<-closed
}

func (d *directServer) answer(ctx context.Context, cancel context.CancelFunc, conn directConn) error {
	message, err := conn.read()
	if err != nil {
		return err
	}
	request := new(peerpb.AppendRequest)
	if err := request.UnmarshalVTUnsafe(message); err != nil {
		return conn.reply(nil, toStatus(rpc.Malformed("an append of %d bytes: %v", len(message), err)))
	}
	// A caller that gives up hangs up. Without the watch, a stuck node would keep an append for each try.
	watched := make(chan struct{})
	watch := time.AfterFunc(watchAfter, func() {
		defer close(watched)
		if _, err := conn.in.Peek(1); err != nil {
			cancel()
		}
	})
	if err = conn.reply(serve(ctx, d.service, request, rpc.Peer.Append)); err != nil {
		cancel()
	}
	if !watch.Stop() {
		<-watched
	}
	return err
}

// reply returns the refusal, if there is one.
func (c directConn) reply(response *peerpb.AppendResponse, refusal error) error {
	kind, marshal := byte(messageFrame), response.MarshalVT
	if refusal != nil {
		kind, marshal = refusalFrame, func() ([]byte, error) { return proto.Marshal(status.Convert(refusal).Proto()) }
	}
	message, err := marshal()
	if err == nil {
		err = c.write(kind, mem.SliceBuffer(message))
	}
	return errors.Join(refusal, err)
}
