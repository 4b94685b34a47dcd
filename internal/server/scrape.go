package server

import (
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"

	"github.com/ferrymq/ferry/internal/security/access"
)

// healthPrefixes are the name prefixes of the metrics that reveal no topics or groups,
// which any user may read. A new metric is hidden until it is listed here.
var healthPrefixes = strings.Fields(`go_ process_
	ferry_build_info ferry_ready ferry_has_leader ferry_is_leader ferry_leader_ ferry_applied_index ferry_member_ ferry_replica_ ferry_shard_
	ferry_call ferry_connections ferry_auth_ ferry_certificate_ ferry_memory_ ferry_clock_
	ferry_fsync_ ferry_checkpoint_ ferry_disk_ ferry_compactions_ ferry_snapshot_
	ferry_corrections_ ferry_stale_requests_ ferry_divergences_ ferry_set_aside_ ferry_damage ferry_repairs_ ferry_scrubs_`)

func (n *Node) mountMetrics(mux *http.ServeMux) {
	whole, health := metricsPage(n.metrics.Registry, 0), metricsPage(prometheus.GathererFunc(n.gatherHealth), 1)
	if n.config.PublicMetrics || !n.secured() {
		mux.Handle("GET /metrics", whole)
		return
	}
	mux.Handle("GET /metrics", n.guardedBy(access.AnyUser, func(caller access.Caller) http.Handler {
		if n.latest.Load().guard.MayMonitor(caller) {
			return whole
		}
		return health
	}))
}

// metricsPage returns a handler with its own limit on concurrent scrapes, so that other
// users cannot starve a monitor.
func metricsPage(source prometheus.Gatherer, hidden float64) http.Handler {
	own := prometheus.NewRegistry()
	promauto.With(own).NewGauge(prometheus.GaugeOpts{
		Name: "ferry_metrics_hidden", Help: "1 if this page leaves out the series that need the monitor grant.",
	}).Set(hidden)
	return promhttp.HandlerFor(prometheus.Gatherers{source, own}, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

func (n *Node) gatherHealth() ([]*dto.MetricFamily, error) {
	families, err := n.metrics.Registry.Gather()
	return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool {
		return !slices.ContainsFunc(healthPrefixes, func(prefix string) bool { return strings.HasPrefix(family.GetName(), prefix) })
	}), err
}
