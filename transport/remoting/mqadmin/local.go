package mqadmin

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/security/access"
	"github.com/ferrymq/ferry/transport/remoting/serve"
)

const (
	// reportTimeout leaves time to try other nodes, as tools wait 5 s.
	reportTimeout = 2 * time.Second
	// languageBytes is more than any language's name has.
	languageBytes = 16
)

// Clients implements broker.ClassicClients on one node's connections.
type Clients struct{ Conns *serve.Registry }

// Producers lists the newest connections of a producer group.
func (c Clients) Producers(query *forwardpb.ProducerGroupQuery) (producers []*forwardpb.ConnectedProducer) {
	for _, conn := range c.Conns.OfProducers(query.Group) {
		if library := conn.Library(); len(producers) < limits.Batch && (query.User == nil || *query.User == conn.User()) {
			producers = append(producers, &forwardpb.ConnectedProducer{
				ClientId: conn.Client().ID, Address: conn.RemoteAddr().String(),
				Language: library.Language[:min(len(library.Language), languageBytes)], Version: int32(library.Version),
			})
		}
	}
	return producers
}

// Ask asks a member of a group for its report, on its newest connection.
func (c Clients) Ask(ctx context.Context, request *forwardpb.ReportRequest) *forwardpb.ClientReport {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	for _, conn := range c.Conns.OfClient(request.ClientId) {
		if !slices.Contains(conn.Client().Consumers, request.Group) || !conn.May(access.Consume().Group(request.Group)) {
			continue
		}
		group, _ := conn.Namespace().ShownGroup(request.Group)
		reply, err := conn.Call(ctx, remoting.NewFrame(remoting.GetRunningInfo, nil,
			"consumerGroup", group, "clientId", request.ClientId, "jstackEnable", strconv.FormatBool(request.Stacks)))
		if err == nil && len(reply.Body) <= limits.ReplyBytes {
			return &forwardpb.ClientReport{Answered: true, Code: int32(reply.Code), Remark: reply.Remark, Body: reply.Body}
		}
	}
	return &forwardpb.ClientReport{}
}
