package server

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"
)

// Bounds on open connections.
const (
	DefaultMaxConnections = 10_000
	MaxHTTPConnections    = 1000
)

func (n *Node) limitClients() {
	with := promauto.With(n.metrics.Registry)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "ferry_connections", Help: "Open connections to the client port."},
		func() float64 { return float64(n.clients.Open()) })
	refused := with.NewCounter(prometheus.CounterOpts{Name: "ferry_connections_refused_total", Help: "Connections closed for being past --max-connections."})
	n.clients.Most = int64(cmp.Or(n.config.MaxConnections, min(DefaultMaxConnections, n.memory.Connections())))
	warning := rate.Sometimes{Interval: time.Minute}
	n.clients.Refused = func() {
		refused.Inc()
		warning.Do(func() {
			n.logger.Warn("closing new connections, since the client port has as many as it may; raise --max-connections, or --memory if that sets it", "limit", n.clients.Most)
		})
	}
}
