package rocketmq

import (
	"context"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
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

// problemReporter reports the problems of gRPC clients.
type problemReporter struct{ problems *clients.Problems }

func newProblemReporter(logger hclog.Logger, total *prometheus.CounterVec) *problemReporter {
	return &problemReporter{clients.NewProblems(logger, total)}
}

// report counts a problem of the client that made the call, and logs it once a minute for each library.
func (p *problemReporter) report(ctx context.Context, what problem, cause error) {
	library, address := libraryOf(ctx), "unknown"
	if connection, ok := peer.FromContext(ctx); ok && connection.Addr != nil {
		address = connection.Addr.String()
	}
	p.problems.Report(clients.Problem{
		Language: library.Language, Version: library.Version, Kind: string(what), Address: address, ClientID: grpcx.Header(ctx, clientIDHeader), Cause: cause,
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
