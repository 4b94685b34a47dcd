package serve

import (
	"errors"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/clients"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// Problem is a reason why a client cannot work. It is a metric's label.
type Problem string

// The problems that this package reports by itself.
const (
	problemUnsupported Problem = "unsupported_call"
	problemRoute       Problem = "route_refused"
	problemHeartbeat   Problem = "heartbeat_refused"
	problemPoll        Problem = "poll_refused"
	problemOneway      Problem = "oneway_refused"
	problemFrame       Problem = "malformed_frame"
)

// problemOf has the requests whose refusals clients hide from their applications.
var problemOf = map[int]Problem{
	remoting.GetRoute: problemRoute, remoting.Heartbeat: problemHeartbeat,
	remoting.PullMessage: problemPoll, remoting.LitePullMessage: problemPoll, remoting.PopMessage: problemPoll,
}

// observer counts calls, and logs what their clients would not show.
type observer struct {
	metrics  *metrics.Set
	logger   hclog.Logger
	problems *clients.Problems
}

func (o *observer) ended(call *Call, err error) {
	_, label := classify(err)
	o.metrics.CountCall("Remoting", call.handler.Name, time.Since(call.Arrived()), label)
	if err == nil {
		return
	}
	code := call.Request.Code
	switch problem, hidden := problemOf[code]; {
	case label == apipb.Code_INTERNAL.String() || label == apipb.Code_DAMAGED.String():
		o.logger.Error("a classic client's call failed; ferry_calls_total counts them all", "method", call.handler.Name, "error", hclog.Quote(err.Error()))
	case call.handler == unknownHandler && fault.CodeOf(err) == apipb.Code_UNSUPPORTED:
		call.Conn.Report(problemUnsupported, err)
	case call.Request.IsOneway():
		call.Conn.Report(problemOneway, errors.New(call.handler.Name+": "+err.Error()))
	case hidden && !mayPass(err):
		call.Conn.Report(problem, err)
	}
}

// unreadable reports why a connection ended, if that is its client's bytes.
func (o *observer) unreadable(conn *Conn, err error) {
	if code := fault.CodeOf(err); code == apipb.Code_BAD_REQUEST || code == apipb.Code_REQUEST_TOO_LARGE {
		conn.Report(problemFrame, err)
	}
}

// Report counts a client that cannot work in ferry_client_problems_total, and logs it once a minute for each library.
func (c *Conn) Report(problem Problem, cause error) {
	language, release := c.Library().identify()
	version := "classic"
	if release != "" {
		version += "-" + release
	}
	c.server.observer.problems.Report(clients.Problem{
		Language: language, Version: version, Kind: string(problem),
		Address: c.RemoteAddr().String(), ClientID: c.Client().ID, Cause: cause,
	})
}
