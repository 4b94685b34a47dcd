package workload

import (
	"fmt"
	"math"
	"time"
)

// A Report is what a run measured, in the order in which to show it.
type Report []Metric

// A Metric is a number, a flag or a Latency, under its name in JSON.
type Metric struct {
	Name  string
	Value any
}

func (r *Report) add(name string, value any) { *r = append(*r, Metric{name, value}) }

func (r *Report) addThroughput(count int64, elapsed time.Duration) {
	r.add("seconds", seconds(elapsed))
	r.add("per_second", perSecond(count, elapsed))
}

// addComparison adds the rate of a workload, that of its baseline, and their ratio. A ratio of 1
// means no slowdown.
func (r *Report) addComparison(prefix string, count int64, baseline, elapsed time.Duration) {
	r.add(prefix+"baseline_per_second", perSecond(count, baseline))
	r.add(prefix+"per_second", perSecond(count, elapsed))
	r.add(prefix+"ratio", math.Round(100*baseline.Seconds()/max(elapsed, time.Microsecond).Seconds())/100)
}

func perSecond(count int64, elapsed time.Duration) int64 {
	return int64(math.Round(float64(count) / max(elapsed, time.Microsecond).Seconds()))
}

func seconds(duration time.Duration) float64 { return float64(duration.Milliseconds()) / 1000 }

// Latency sums up a distribution, in milliseconds.
type Latency struct {
	P50  float64 `json:"p50"`
	P90  float64 `json:"p90"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p999"`
	Max  float64 `json:"max"`
}

func (l Latency) String() string {
	return fmt.Sprintf("p50 %.2f  p90 %.2f  p99 %.2f  p99.9 %.2f  max %.2f", l.P50, l.P90, l.P99, l.P999, l.Max)
}

func (h *histogram) summary() Latency {
	ms := func(q float64) float64 { return float64(h.quantile(q).Microseconds()) / 1000 }
	return Latency{P50: ms(0.5), P90: ms(0.9), P99: ms(0.99), P999: ms(0.999), Max: ms(1)}
}
