package clients

import (
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
)

const (
	problemLogEvery = time.Minute
	// MaxProblemSeries bounds label cardinality, since clients choose the version. Past
	// the limit, a new version counts as "other".
	MaxProblemSeries = 256
)

// Problem is a call that shows that a client cannot work.
type Problem struct {
	// Language, Version and Kind are the metric's labels.
	Language          Language
	Version, Kind     string
	Address, ClientID string
	Cause             error
}

type problemSeries struct {
	language      Language
	version, kind string
}

// Problems logs and counts clients that cannot work. Many clients hide the reason
// from their users, or retry silently for ever. It is safe for concurrent use.
type Problems struct {
	logger hclog.Logger
	total  *prometheus.CounterVec

	mu   sync.Mutex
	logs map[problemSeries]*rate.Sometimes
}

// NewProblems takes a counter that may be nil.
func NewProblems(logger hclog.Logger, total *prometheus.CounterVec) *Problems {
	return &Problems{logger: logger, total: total, logs: make(map[problemSeries]*rate.Sometimes)}
}

// Report counts a problem, and logs it once a minute for each library.
func (p *Problems) Report(problem Problem) {
	series, log := p.admit(problemSeries{problem.Language, problem.Version, problem.Kind})
	if p.total != nil {
		p.total.WithLabelValues(string(series.language), series.version, series.kind).Inc()
	}
	log.Do(func() {
		id := problem.ClientID
		p.logger.Warn("a client cannot work", "problem", problem.Kind, "language", problem.Language, "version", problem.Version,
			"address", problem.Address, "client", hclog.Quote(id[:min(len(id), 255)]), "error", hclog.Quote(problem.Cause.Error()))
	})
}

func (p *Problems) admit(series problemSeries) (problemSeries, *rate.Sometimes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.logs[series] == nil && len(p.logs) >= MaxProblemSeries {
		series.version = "other"
	}
	if p.logs[series] == nil {
		p.logs[series] = &rate.Sometimes{Interval: problemLogEvery}
	}
	return series, p.logs[series]
}
