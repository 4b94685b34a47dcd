package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/ferrymq/ferry/transport/clientport"
)

// healthPeriod is how often the health status is refreshed for watchers.
const healthPeriod = 100 * time.Millisecond

// registerHealth adds gRPC's health and reflection services. Call it last: the health
// service answers for the services that are registered by then.
func registerHealth(running context.Context, server *clientport.Server, ready func() error) *healthService {
	service := &healthService{Server: health.NewServer(), running: running, ready: ready}
	for name := range server.GetServiceInfo() {
		service.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	service.refresh()
	healthpb.RegisterHealthServer(server, service)
	reflection.Register(server)
	return service
}

// healthService says SERVING while the node is ready.
type healthService struct {
	*health.Server
	// running ends as the instance begins to stop.
	running context.Context
	ready   func() error
	// refreshing keeps an older answer from overwriting a newer.
	refreshing sync.Mutex
}

func (h *healthService) refresh() {
	h.refreshing.Lock()
	defer h.refreshing.Unlock()
	if h.running.Err() == nil && h.ready() == nil {
		h.Resume()
	} else {
		h.Shutdown()
	}
}

func (h *healthService) follow() {
	for ticks := time.Tick(healthPeriod); ; h.refresh() {
		select {
		case <-ticks:
		case <-h.running.Done():
			return
		}
	}
}

func (h *healthService) Check(ctx context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, request)
}

// Watch ends when the instance stops, so that it does not block the stop.
func (h *healthService) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.running, cancel)()
	return h.Server.Watch(request, &boundedWatch{stream, ctx})
}

type boundedWatch struct {
	healthpb.Health_WatchServer
	ctx context.Context
}

func (w *boundedWatch) Context() context.Context { return w.ctx }
