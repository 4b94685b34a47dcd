package grpcx

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/memory"
)

// ReplyBytesHeader tells a peer the size of a medium or large reply before the reply is sent.
const ReplyBytesHeader = "ferry-reply-bytes"

// A Gate keeps a server's calls within a memory budget. It reads each request itself, once
// there is memory for the length that the request begins with, and follows each reply until
// it is written. The server needs the gate's Credentials, a codec of this package, Unary
// around each unary method, and Stream as its first interceptor of streams.
type Gate struct {
	Budget *memory.Budget
	// Codec decodes the requests.
	Codec encoding.CodecV2
	// Window is the server's window for a stream, and FrameBytes its largest request.
	Window, FrameBytes int
	// Peers is true if the callers are other nodes.
	Peers bool
	// Refusal, if set, returns the reply that refuses a call of a method, or nil for a gRPC status.
	Refusal func(method string, reason error) any

	// connections maps each remote address, by pointer identity, to its *memory.Connection.
	connections sync.Map
}

// Credentials wraps a server's transport credentials, so that the gate sees each connection.
func (g *Gate) Credentials(inner credentials.TransportCredentials) credentials.TransportCredentials {
	return gateCredentials{inner, g}
}

type gateCredentials struct {
	credentials.TransportCredentials
	gate *Gate
}

func (c gateCredentials) Clone() credentials.TransportCredentials {
	return gateCredentials{c.TransportCredentials.Clone(), c.gate}
}

func (c gateCredentials) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// gRPC shows a call only the address of its connection, so the address is the key.
	address := raw.RemoteAddr()
	if _, unique := address.(*net.TCPAddr); !unique {
		address = &struct{ net.Addr }{address}
	}
	watched := c.gate.Budget.Watch(addressed{raw, address}, c.gate.Peers, func() { c.gate.connections.Delete(address) })
	c.gate.connections.Store(address, watched)
	conn, info, err := c.TransportCredentials.ServerHandshake(watched)
	if err != nil && !errors.Is(err, credentials.ErrConnDispatched) {
		_ = watched.Close() // The handshake's error says more.
	}
	return conn, info, err
}

type addressed struct {
	net.Conn
	remote net.Addr
}

func (a addressed) RemoteAddr() net.Addr { return a.remote }
func (a addressed) NetConn() net.Conn    { return a.Conn }

// ConnectionOf returns the connection that a call came on. It fails if that has closed.
func (g *Gate) ConnectionOf(ctx context.Context) (*memory.Connection, error) {
	caller, _ := peer.FromContext(ctx)
	connection, open := g.connections.Load(caller.Addr)
	if !open {
		return nil, context.Canceled
	}
	return connection.(*memory.Connection), nil
}

// begin returns no exchange if the call cannot be answered.
func (g *Gate) begin(ctx context.Context) (*exchange, error) {
	stream, ok := grpc.ServerTransportStreamFromContext(ctx).(transportStream)
	if !ok {
		return nil, errors.New("this version of gRPC does not let Ferry read a request's length first")
	}
	connection, err := g.ConnectionOf(ctx)
	if err != nil {
		return nil, err
	}
	e := &exchange{gate: g, stream: stream}
	e.call, e.refusal = g.Budget.Begin(ctx, connection, stream.HeaderWireLength())
	return e, nil
}

// refuse returns a reply or an error.
func (e *exchange) refuse(method string, reason error) (any, error) {
	if e.gate.Refusal != nil {
		if reply := e.gate.Refusal(method, reason); reply != nil && e.call.MayRefuseInReply() {
			return reply, nil
		}
	}
	return nil, Status(reason).Err()
}

// Unary returns a copy of service in which the named unary methods, or all if none is
// named, go through the gate. An interceptor would run too late, after the request is
// read.
func (g *Gate) Unary(service *grpc.ServiceDesc, names ...string) *grpc.ServiceDesc {
	gated := *service
	gated.Methods = slices.Clone(service.Methods)
	for i, method := range gated.Methods {
		if len(names) == 0 || slices.Contains(names, method.MethodName) {
			gated.Methods[i].Handler = g.unary(method.Handler)
		}
	}
	return &gated
}

func (g *Gate) unary(handle grpc.MethodHandler) grpc.MethodHandler {
	return func(service any, ctx context.Context, _ func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		e, err := g.begin(ctx)
		if err != nil {
			return nil, err
		}
		defer e.call.End()
		frame, err := e.read()
		if e.refusal != nil {
			intercept = e.refusing(intercept)
		} else if err != nil {
			return nil, err
		}
		defer func() { frame.Free() }()
		reply, err := handle(service, e.call, func(request any) error {
			defer func() { frame = nil }()
			return e.decode(frame, request)
		}, intercept)
		if err != nil {
			return nil, err
		}
		encoded, err := e.encode(reply)
		if err == nil && g.Peers && encoded.Len() > memory.SmallBytes {
			_ = grpc.SetHeader(ctx, metadata.Pairs(ReplyBytesHeader, strconv.Itoa(encoded.Len()))) // If the call is over, so is its reply.
		}
		return encoded, err
	}
}

// refusing answers in the handler's place, so that the server's interceptors see the refusal.
func (e *exchange) refusing(intercept grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
		refuse := func(context.Context, any) (any, error) { return e.refuse(info.FullMethod, e.refusal) }
		if intercept == nil {
			return refuse(ctx, request)
		}
		return intercept(ctx, request, info, refuse)
	}
}

// Stream is a grpc.StreamServerInterceptor.
func (g *Gate) Stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
	e, err := g.begin(stream.Context())
	if err != nil {
		return err
	}
	defer e.call.End()
	gated := &gatedStream{ServerStream: stream, exchange: e, single: !info.IsClientStream}
	if err = e.refusal; err == nil {
		err = handle(service, gated)
	}
	if _, refused := errors.AsType[refusedError](err); !refused && e.refusal == nil {
		return err
	}
	reply, err := e.refuse(info.FullMethod, err)
	if err != nil {
		return err
	}
	return gated.SendMsg(reply)
}
