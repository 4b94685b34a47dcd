package server

import (
	"context"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/ferrymq/ferry/internal/memory"
	"github.com/ferrymq/ferry/internal/security/access"
)

const (
	healthName = "grpc.health.v1.Health"
	// MaxUnauthenticatedCalls bounds the calls in flight on a secured node that show no valid
	// credential. Health checks have a separate limit of the same size.
	MaxUnauthenticatedCalls = 32
	unauthenticatedTimeout  = 10 * time.Second
)

// limitUnauthenticated bounds unauthenticated calls by their headers, before the request
// is read. Such a call is not rejected outright: RocketMQ's clients look for the reason
// inside a reply, and the user may not have been replicated to this node yet.
func limitUnauthenticated(guard *access.Guard) tap.ServerInHandle {
	callers, checkers := make(chan struct{}, MaxUnauthenticatedCalls), make(chan struct{}, MaxUnauthenticatedCalls)
	return func(ctx context.Context, info *tap.Info) (context.Context, error) {
		if guard.StillMay(ctx, access.AnyUser) {
			return ctx, nil
		}
		slots := callers
		if strings.HasPrefix(info.FullMethodName, "/"+healthName+"/") {
			slots = checkers
		}
		select {
		case slots <- struct{}{}:
		default:
			return ctx, status.Errorf(codes.Unavailable, "%d calls with no sound credential are under way, which is the limit; show one, or try again", MaxUnauthenticatedCalls)
		}
		cancel := func() {}
		if info.FullMethodName != "/"+healthName+"/Watch" {
			ctx, cancel = context.WithTimeout(ctx, unauthenticatedTimeout)
		}
		context.AfterFunc(ctx, func() {
			cancel()
			<-slots
		})
		return memory.AsUnauthenticated(ctx), nil
	}
}
