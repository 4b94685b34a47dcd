package rocketmq

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
)

// problem is a reason why a client cannot work. It is used as a metric label.
type problem string

const (
	problemRoute       problem = "route_refused"
	problemSettings    problem = "settings_refused"
	problemPoll        problem = "poll_refused"
	problemFrame       problem = "message_too_large"
	problemAccessPoint problem = "access_point"
	problemNoStream    problem = "no_transaction_checks"
	problemUnsupported problem = "unsupported_call"
)

const (
	problemLogEvery = time.Minute
	// maxProblemSeries bounds label cardinality, since clients choose the version. Past
	// the limit, a new version counts as "other".
	maxProblemSeries = 256
)

type problemSeries struct {
	language clients.Language
	version  string
	problem  problem
}

// problemReporter logs and counts clients that cannot work. Many clients hide the reason
// from their users, or retry silently for ever.
type problemReporter struct {
	logger hclog.Logger
	// total may be nil.
	total *prometheus.CounterVec

	mu   sync.Mutex
	logs map[problemSeries]*rate.Sometimes
}

func newProblemReporter(logger hclog.Logger, total *prometheus.CounterVec) *problemReporter {
	return &problemReporter{logger: logger, total: total, logs: make(map[problemSeries]*rate.Sometimes)}
}

// report counts a problem of the client that made the call, and logs it once a minute for each library.
func (p *problemReporter) report(ctx context.Context, what problem, cause error) {
	library := libraryOf(ctx)
	series, log := p.admit(problemSeries{library.Language, library.Version, what})
	if p.total != nil {
		p.total.WithLabelValues(string(series.language), series.version, string(what)).Inc()
	}
	log.Do(func() {
		address := "unknown"
		if connection, ok := peer.FromContext(ctx); ok && connection.Addr != nil {
			address = connection.Addr.String()
		}
		id := grpcx.Header(ctx, clientIDHeader)
		p.logger.Warn("a client cannot work", "problem", what, "language", library.Language, "version", library.Version,
			"address", address, "client", hclog.Quote(id[:min(len(id), 255)]), "error", hclog.Quote(cause.Error()))
	})
}

// refused reports err, unless it is nil, transient or the server's fault.
func (p *problemReporter) refused(ctx context.Context, what problem, err error) {
	if err != nil && isClientsFault(err) {
		p.report(ctx, what, err)
	}
}

// isClientsFault relies on RocketMQ numbering its codes as HTTP does, times 100.
func isClientsFault(err error) bool {
	code := statusCode(err)
	return code < rmqpb.Code_INTERNAL_ERROR && code != rmqpb.Code_TOO_MANY_REQUESTS
}

func (p *problemReporter) admit(series problemSeries) (problemSeries, *rate.Sometimes) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.logs[series] == nil && len(p.logs) >= maxProblemSeries {
		series.version = "other"
	}
	if p.logs[series] == nil {
		p.logs[series] = &rate.Sometimes{Interval: problemLogEvery}
	}
	return series, p.logs[series]
}
