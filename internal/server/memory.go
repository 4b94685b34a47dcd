package server

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/internal/memory"
)

func (n *Node) budgetMemory() {
	with := promauto.With(n.metrics.Registry)
	refusals := with.NewCounter(prometheus.CounterOpts{Name: "ferry_memory_refusals_total", Help: "Calls refused or cut off to keep within the memory budget."})
	warning := rate.Sometimes{Interval: time.Minute}
	n.memory = memory.New(memory.Config{Bytes: n.config.Tuning.MemoryBytes, Refused: func(reason error) {
		refusals.Inc()
		warning.Do(func() {
			n.logger.Warn("calls want more memory than they may have; ferry_memory_refusals_total counts them", "reason", reason)
		})
	}})
	with.NewGauge(prometheus.GaugeOpts{Name: "ferry_memory_budget_bytes", Help: "This node's memory budget."}).Set(float64(n.memory.Bytes()))
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "ferry_memory_in_flight_bytes", Help: "Bytes of open calls, arriving requests and unwritten replies."},
		func() float64 { return float64(n.memory.InFlight()) })
}
