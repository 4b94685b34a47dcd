// Package admin serves Ferry's own API, to gRPC callers and inside the process.
// Either way a call of the Admin service reaches the backend only once its caller has
// been admitted, and lists hold only what that caller has a grant on. The package has
// no state, so calls run as concurrently as the backend allows.
package admin

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// Config is what Register and Local need.
type Config struct {
	// Backend refuses a call by returning an error of package fault.
	Backend apipb.AdminServer
	// Guard is nil on a node that is not secured.
	Guard *access.Guard
	// Clients may be nil.
	Clients *clienttable.Table
}

// Register adds the Admin service to server. Each failure reaches the caller as a
// gRPC status that fits it, with the Fault as a detail.
func Register(server grpc.ServiceRegistrar, config Config) {
	// Wrapping the descriptor covers every method, including any that is added later.
	service := apipb.Admin_ServiceDesc
	service.Methods = slices.Clone(service.Methods)
	for i := range service.Methods {
		service.Methods[i].Handler = config.wrap(service.Methods[i].Handler)
	}
	server.RegisterService(&service, config.Backend)
}

// KeepsNothingOf reports whether a request's handler retains none of its strings and bytes, so
// that they may share one buffer.
func KeepsNothingOf(request any) bool {
	switch request.(type) {
	case *apipb.SendRequest, *apipb.AckRequest:
		return true
	}
	return false
}

// wrap runs inside the server's interceptors, so that they see the same status code as the caller.
func (c Config) wrap(method grpc.MethodHandler) grpc.MethodHandler {
	return func(backend any, ctx context.Context, decode func(any) error, outer grpc.UnaryServerInterceptor) (any, error) {
		return method(backend, ctx, decode, func(ctx context.Context, request any, info *grpc.UnaryServerInfo, call grpc.UnaryHandler) (any, error) {
			converted := func(ctx context.Context, request any) (any, error) {
				reply, err := c.guarded(ctx, request, info, call)
				if err != nil {
					return nil, grpcx.Status(err).Err()
				}
				return reply, nil
			}
			if outer == nil {
				return converted(ctx, request)
			}
			return outer(ctx, request, info, converted)
		})
	}
}
