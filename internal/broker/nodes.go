package broker

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/clienttable"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// nodeTimeout bounds the leader's wait for another node, which may be down.
const nodeTimeout = time.Second

var (
	notifyStub    = newStub(nodeMethods, forwardpb.NodeServer.Notify)
	producersStub = newStub(nodeMethods, forwardpb.NodeServer.Producers)
	arrivalStub   = newStub(nodeMethods, forwardpb.NodeServer.Arrival)

	shardArrivalStub = newStub(nodeMethods, forwardpb.NodeServer.ShardArrival)
)

// nodeService implements the Node service: what a leader asks this node about its clients.
type nodeService struct {
	nodeHistory
	leaderHints
	replicaReports
	retryHints
	streams   Streams
	producers ClassicProducers
	consumers ClassicConsumers
	clients   ClassicClients
	seen      *clienttable.Table
	arrivals  *arrivals
	checks    checkPolls
}

func (s *nodeService) Arrival(_ context.Context, client *apipb.Name) (*statepb.Join, error) {
	return &statepb.Join{Since: s.arrivals.since(client.Name)[0]}, nil
}

func (s *nodeService) ShardArrival(_ context.Context, client *forwardpb.ClientOnShard) (*statepb.Join, error) {
	return &statepb.Join{Since: s.arrivals.since(client.ClientId)[client.Shard]}, nil
}

// nodeClient implements leader.Nodes.
type nodeClient struct {
	selfID    func() string
	local     forwardpb.NodeServer
	forwarder Forwarder
}

func (c *nodeClient) Notify(ctx context.Context, node *apipb.Member, notice *apipb.Notice) *apipb.NoticeOutcome {
	return callNode(ctx, c, notifyStub, node, notice)
}

func (c *nodeClient) Producers(ctx context.Context, node *apipb.Member, query *apipb.ProducerQuery) *apipb.ProducerList {
	return callNode(ctx, c, producersStub, node, query)
}

func (c *nodeClient) Arrival(ctx context.Context, node *apipb.Member, client *forwardpb.ClientOnShard) *statepb.Join {
	if client.Shard == 0 { // An older node knows only this call.
		return callNode(ctx, c, arrivalStub, node, &apipb.Name{Name: client.ClientId})
	}
	return callNode(ctx, c, shardArrivalStub, node, client)
}

// callNode returns nil if the node does not answer.
func callNode[Request, Response message](
	ctx context.Context, c *nodeClient, rpc stub[forwardpb.NodeServer, Request, Response], node *apipb.Member, request Request,
) (none Response) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	if node.Id == c.selfID() {
		response, _ := rpc.run(c.local, ctx, request) // nodeService returns no errors.
		return response
	}
	encoded, err := request.MarshalVT()
	if err == nil {
		encoded, err = c.forwarder.Forward(ctx, node.Id, node.PeerAddress, rpc.options.Name, encoded)
	}
	if response := rpc.newResponse(); err == nil && response.UnmarshalVTUnsafe(encoded) == nil {
		return response
	}
	return none
}
