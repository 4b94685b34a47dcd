package pop

import (
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

// Java's POP consumer never dead-letters. It acks a message that has been retried more often than its
// maxReconsumeTimes, without showing it to the listener. It also acks one that fails at that limit, if
// it was born over four hours ago, which the default delays alone add up to. Such an ack looks like any
// other, and no request carries the limit. So the node asks the client for it, and hands out nothing
// that the client would drop.

const (
	// oldestShown is an age at which the client still postpones, with an hour for its clock and its listener.
	oldestShown = 3 * time.Hour
	// askTimeout is well within the 10 s by which a client waits longer than its pop.
	askTimeout = 2 * time.Second
	// clientDefault is what Java takes for a maxReconsumeTimes of -1.
	clientDefault = 16
)

// retryLimit is a consumer's maxReconsumeTimes.
type retryLimit int64

const (
	// noLimit is for a client that leaves the limit to its group, or for messages that are safe under any.
	noLimit retryLimit = math.MaxInt64
	// unknownLimit is for a client that may have one, and did not say.
	unknownLimit retryLimit = noLimit - 1
)

// limitFor asks the caller for its limit, if some of the deliveries may be at risk. The answer is not
// kept, since a consumer with another limit may take over the connection.
func limitFor(call *serve.Call, deliveries []*apipb.Delivery) retryLimit {
	old := time.Now().Add(-oldestShown).UnixMilli()
	if !slices.ContainsFunc(deliveries, func(delivery *apipb.Delivery) bool {
		born := delivery.Message.GetBornMs()
		return delivery.Attempt > 1 || delivery.StoredMs < old || born != 0 && born < old
	}) {
		return noLimit
	}
	ctx, cancel := context.WithTimeout(call, askTimeout)
	defer cancel()
	reply, err := call.Conn.Call(ctx, remoting.NewFrame(remoting.GetRunningInfo, nil,
		"consumerGroup", call.Request.Fields.Get("consumerGroup"), "clientId", call.Conn.Client().ID, "jstackEnable", "false"))
	if err != nil {
		return unknownLimit
	}
	return limitIn(reply)
}

// limitIn reads a client's report on itself.
func limitIn(reply *remoting.Frame) retryLimit {
	var report struct {
		Properties struct {
			Limit string `json:"maxReconsumeTimes"`
		} `json:"properties"`
	}
	switch {
	case reply.Code == remoting.Unsupported || reply.Code == remoting.Success && len(reply.Body) == 0:
		return noLimit
	case reply.Code != remoting.Success || remoting.UnmarshalRequest(reply.Body, &report) != nil:
		return unknownLimit
	}
	switch limit, err := strconv.ParseInt(report.Properties.Limit, 10, 32); {
	case err != nil:
		return unknownLimit
	case limit == -1:
		return clientDefault
	default: // A lower one makes the client drop every message.
		return retryLimit(limit)
	}
}

func (l retryLimit) reachedBy(delivery *apipb.Delivery) bool {
	return int64(delivery.Attempt)-1 >= int64(l)
}
func (l retryLimit) exceededBy(delivery *apipb.Delivery) bool {
	return int64(delivery.Attempt)-1 > int64(l)
}

// protect changes a record so that the client postpones it if it fails, and does not ack it.
func (l retryLimit) protect(message *remoting.Message, now time.Time) {
	if l == unknownLimit {
		l, message.ReconsumeTimes = 0, 0
	}
	if int64(message.ReconsumeTimes) >= int64(l) {
		message.BornMs = max(message.BornMs, now.Add(-oldestShown).UnixMilli())
	}
}
