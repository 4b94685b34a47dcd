package peer

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	grpcpeer "google.golang.org/grpc/peer"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// client is a remote node as a rpc.Peer. It fills in each request's route.
type client struct {
	transport   *Transport
	group       *Group
	id, address string
}

func (c client) route() *peerpb.Route {
	route := &peerpb.Route{NodeId: c.id, Shard: c.group.shard}
	if node := c.group.node.Load(); node != nil {
		self := node.self()
		route.ClusterId, route.Epoch = self.ClusterId, self.Epoch
	}
	return route
}

// connect returns a connection that the caller must release. After a failure gRPC fails
// calls until its next dial, so connect waits for that dial, in case the peer has just
// come back. A forwarded call does not wait, since its caller can look for another leader.
func (c client) connect(ctx context.Context, lane lane) (*connection, error) {
	conn, err := c.transport.pool.acquire(c.address, lane)
	if err == nil && lane != forwardLane && conn.GetState() == connectivity.TransientFailure {
		conn.awaitRedial(ctx)
	}
	return conn, err
}

func call[Response any](ctx context.Context, c client, lane lane, method string, request any) (*Response, error) {
	conn, err := c.connect(ctx, lane)
	if err != nil {
		return nil, err
	}
	defer c.transport.pool.release(conn)
	// gRPC fills this in only if the call got as far as a connection.
	var reached grpcpeer.Peer
	response := new(Response)
	if err := conn.Invoke(ctx, method, request, response, grpc.Peer(&reached)); err != nil {
		return nil, fromStatus(err, c.address, reached.Addr != nil)
	}
	return response, nil
}

func (c client) Heartbeat(ctx context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	request.Route = c.route()
	return c.transport.beats.send(ctx, c, request)
}

func (c client) Vote(ctx context.Context, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	request.Route = c.route()
	return call[peerpb.VoteResponse](ctx, c, controlLane, peerpb.Peer_Vote_FullMethodName, request)
}

func (c client) Campaign(ctx context.Context, request *peerpb.CampaignRequest) (*peerpb.Done, error) {
	request.Route = c.route()
	return call[peerpb.Done](ctx, c, controlLane, peerpb.Peer_Campaign_FullMethodName, request)
}

func (c client) Install(ctx context.Context, request *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	request.Route = c.route()
	return call[peerpb.InstallResponse](ctx, c, bulkLane, peerpb.Peer_Install_FullMethodName, request)
}

func (c client) Probe(ctx context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	request.Route = c.route()
	return call[peerpb.ProbeResponse](ctx, c, controlLane, peerpb.Peer_Probe_FullMethodName, request)
}

func (c client) Hash(ctx context.Context, request *peerpb.HashRequest) (*peerpb.HashResponse, error) {
	request.Route = c.route()
	return call[peerpb.HashResponse](ctx, c, controlLane, peerpb.Peer_Hash_FullMethodName, request)
}

func (c client) Adopt(ctx context.Context, request *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	request.Route = c.route()
	return call[peerpb.AdoptResponse](ctx, c, controlLane, peerpb.Peer_Adopt_FullMethodName, request)
}

func (c client) Survey(ctx context.Context, request *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	request.Route = c.route()
	return call[peerpb.SurveyResponse](ctx, c, controlLane, peerpb.Peer_Survey_FullMethodName, request)
}

func (c client) Admit(ctx context.Context, request *peerpb.AdmitRequest) (*peerpb.AdmitResponse, error) {
	request.Route = c.route()
	return call[peerpb.AdmitResponse](ctx, c, controlLane, peerpb.Peer_Admit_FullMethodName, request)
}

func (c client) Announce(ctx context.Context, request *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	request.Route = c.route()
	return call[peerpb.AnnounceResponse](ctx, c, controlLane, peerpb.Peer_Announce_FullMethodName, request)
}

func (c client) Leave(ctx context.Context, request *peerpb.LeaveRequest) (*peerpb.Done, error) {
	request.Route = c.route()
	return call[peerpb.Done](ctx, c, controlLane, peerpb.Peer_Leave_FullMethodName, request)
}

func (c client) Rejoin(ctx context.Context, request *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	request.Route = c.route()
	return call[peerpb.RejoinResponse](ctx, c, controlLane, peerpb.Peer_Rejoin_FullMethodName, request)
}

func (c client) Fetch(ctx context.Context, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	request.Route = c.route()
	return call[peerpb.FetchResponse](ctx, c, bulkLane, peerpb.Peer_Fetch_FullMethodName, request)
}
