package clientport

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// panicGuard turns a handler's panic into a failed call. Clients retry on the other nodes,
// so a request that crashed one node would crash them all.
type panicGuard struct {
	logger hclog.Logger
}

func (g panicGuard) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
	defer g.recoverPanic(info.FullMethod, &err)
	return handler(ctx, request)
}

func (g panicGuard) stream(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	defer g.recoverPanic(info.FullMethod, &err)
	return handler(server, stream)
}

func (g panicGuard) recoverPanic(method string, err *error) {
	if cause := recover(); cause != nil {
		g.logger.Error("a handler panicked", "method", method, "panic", hclog.Quote(fmt.Sprint(cause)), "stack", string(debug.Stack()))
		*err = status.Error(codes.Internal, "the call hit a bug in Ferry; the node's log has the details")
	}
}
