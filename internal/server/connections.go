package server

import (
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/internal/listener"
)

// Bounds on open connections.
const (
	DefaultMaxConnections = 10_000
	MaxHTTPConnections    = 1000
	// Past LastingHTTPConnections, the API keeps none open and starts no long poll.
	LastingHTTPConnections = 900
)

func newClientLimit(with promauto.Factory, limit int, logger hclog.Logger) *listener.Limit {
	refused := with.NewCounter(prometheus.CounterOpts{Name: "ferry_connections_refused_total", Help: "Connections closed for being past --max-connections."})
	warning := rate.Sometimes{Interval: time.Minute}
	clients := &listener.Limit{Max: int64(limit), Refused: func() {
		refused.Inc()
		warning.Do(func() {
			logger.Warn("closing new connections, since the client port has as many as it may; raise --max-connections, or --memory if that sets it", "limit", limit)
		})
	}}
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "ferry_connections", Help: "Open connections to the client port."},
		func() float64 { return float64(clients.Open()) })
	return clients
}
