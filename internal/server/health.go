package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"
)

// healthPeriod is how soon a watcher hears of a change.
const healthPeriod = 100 * time.Millisecond

// registerHealth adds gRPC's health and reflection services. It comes after the
// others, whose names the first answers for.
func (n *Node) registerHealth(l *life) {
	service := &healthService{Server: health.NewServer(), life: l}
	for name := range l.server.GetServiceInfo() {
		service.SetServingStatus(name, healthpb.HealthCheckResponse_SERVING)
	}
	service.refresh()
	healthpb.RegisterHealthServer(l.server, service)
	reflection.Register(l.server)
	n.serving.Go(service.follow)
}

// healthService says SERVING while the node is ready.
type healthService struct {
	*health.Server
	life *life
	// refreshing keeps an older answer from overwriting a newer.
	refreshing sync.Mutex
}

func (h *healthService) refresh() {
	h.refreshing.Lock()
	defer h.refreshing.Unlock()
	if h.life.lasting.Err() == nil && h.life.cluster.Ready() == nil {
		h.Resume()
	} else {
		h.Shutdown()
	}
}

func (h *healthService) follow() {
	for ticks := time.Tick(healthPeriod); ; h.refresh() {
		select {
		case <-ticks:
		case <-h.life.lasting.Done():
			return
		}
	}
}

func (h *healthService) Check(ctx context.Context, request *healthpb.HealthCheckRequest) (*healthpb.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, request)
}

// Watch ends with the life, whose stop would otherwise wait for it.
func (h *healthService) Watch(request *healthpb.HealthCheckRequest, stream healthpb.Health_WatchServer) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(h.life.lasting, cancel)()
	return h.Server.Watch(request, &boundedWatch{stream, ctx})
}

type boundedWatch struct {
	healthpb.Health_WatchServer
	ctx context.Context
}

func (w *boundedWatch) Context() context.Context { return w.ctx }
