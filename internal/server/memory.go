package server

import (
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/internal/memory"
)

func newMemoryBudget(with promauto.Factory, bytes int64, logger hclog.Logger) *memory.Budget {
	refusals := with.NewCounter(prometheus.CounterOpts{Name: "ferry_memory_refusals_total", Help: "Calls refused or cut off to keep within the memory budget."})
	warning := rate.Sometimes{Interval: time.Minute}
	budget := memory.New(memory.Config{Bytes: bytes, Refused: func(reason error) {
		refusals.Inc()
		warning.Do(func() {
			logger.Warn("calls want more memory than they may have; ferry_memory_refusals_total counts them", "reason", reason)
		})
	}})
	with.NewGauge(prometheus.GaugeOpts{Name: "ferry_memory_budget_bytes", Help: "This node's memory budget."}).Set(float64(budget.Bytes()))
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "ferry_memory_in_flight_bytes", Help: "Bytes of open calls, arriving requests and unwritten replies."},
		func() float64 { return float64(budget.InFlight()) })
	return budget
}
