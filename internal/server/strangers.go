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
	// MaxStrangers bounds the calls under way on a secured node that show no sound
	// credential. Health checks have as many again.
	MaxStrangers = 32
	strangerTime = 10 * time.Second
)

// boundStrangers looks at a call's headers, before its request is read. A stranger is
// not refused outright, since RocketMQ's clients look for the reason inside a reply,
// and its user may only be new to this node.
func boundStrangers(guard *access.Guard) tap.ServerInHandle {
	callers, checkers := make(chan struct{}, MaxStrangers), make(chan struct{}, MaxStrangers)
	return func(ctx context.Context, info *tap.Info) (context.Context, error) {
		if guard.StillMay(ctx, access.AnyUser) {
			return ctx, nil
		}
		places := callers
		if strings.HasPrefix(info.FullMethodName, "/"+healthName+"/") {
			places = checkers
		}
		select {
		case places <- struct{}{}:
		default:
			return ctx, status.Errorf(codes.Unavailable, "%d calls with no sound credential are under way, which is the limit; show one, or try again", MaxStrangers)
		}
		cancel := func() {}
		if info.FullMethodName != "/"+healthName+"/Watch" {
			ctx, cancel = context.WithTimeout(ctx, strangerTime)
		}
		context.AfterFunc(ctx, func() {
			cancel()
			<-places
		})
		return memory.AsStranger(ctx), nil
	}
}
