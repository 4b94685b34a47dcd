package broker

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/internal/pb/forwardpb"
)

var (
	listProducersStub = newStub(nodeMethods, forwardpb.NodeServer.ListProducers)
	askConsumerStub   = newStub(nodeMethods, forwardpb.NodeServer.AskConsumer)
)

// ClassicClients shows the classic clients that are connected to this node. It may be nil.
type ClassicClients interface {
	Producers(*forwardpb.ProducerGroupQuery) []*forwardpb.ConnectedProducer
	Ask(context.Context, *forwardpb.ReportRequest) *forwardpb.ClientReport
}

// clientCalls finds classic clients on any node. It needs no leader.
type clientCalls struct {
	router *router
}

// ProducersOf lists the members of a producer group once each, in order of client id.
func (c clientCalls) ProducersOf(ctx context.Context, query *forwardpb.ProducerGroupQuery) []*forwardpb.ConnectedProducer {
	members := c.router.catalog().Members()
	lists := make([][]*forwardpb.ConnectedProducer, len(members))
	var asking sync.WaitGroup
	for i, node := range members {
		asking.Go(func() { lists[i] = callNode(ctx, c.router.nodes, listProducersStub, node, query).GetProducers() })
	}
	asking.Wait()
	all := slices.Concat(lists...)
	slices.SortStableFunc(all, func(a, b *forwardpb.ConnectedProducer) int { return strings.Compare(a.ClientId, b.ClientId) })
	return slices.CompactFunc(all, func(a, b *forwardpb.ConnectedProducer) bool { return a.ClientId == b.ClientId })
}

// AskConsumer returns a consumer's own report, or nil if no node gets one.
func (c clientCalls) AskConsumer(ctx context.Context, request *forwardpb.ReportRequest) *forwardpb.ClientReport {
	// A client keeps a connection to each node of its route, so this node nearly always has one.
	if report, _ := c.router.nodes.local.AskConsumer(ctx, request); report.GetAnswered() {
		return report
	}
	for _, node := range c.router.catalog().Members() {
		if node.Id == c.router.nodes.selfID() {
			continue
		}
		if report := callNode(ctx, c.router.nodes, askConsumerStub, node, request); report.GetAnswered() {
			return report
		}
	}
	return nil
}

func (s *nodeService) ListProducers(_ context.Context, query *forwardpb.ProducerGroupQuery) (*forwardpb.ConnectedProducers, error) {
	if s.clients == nil {
		return &forwardpb.ConnectedProducers{}, nil
	}
	return &forwardpb.ConnectedProducers{Producers: s.clients.Producers(query)}, nil
}

func (s *nodeService) AskConsumer(ctx context.Context, request *forwardpb.ReportRequest) (*forwardpb.ClientReport, error) {
	if s.clients == nil {
		return &forwardpb.ClientReport{}, nil
	}
	return s.clients.Ask(ctx, request), nil
}
