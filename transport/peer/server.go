package peer

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/grpcx"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// ErrStarting refuses a call that comes before the node can serve it.
var ErrStarting = fault.New(apipb.Code_UNAVAILABLE, "the peer is still starting")

// server implements the Peer service. It checks each call's route, and passes the call to its group's replica.
type server struct {
	groups    *groups
	gate      *grpcx.Gate
	forwarded ForwardHandler
	archives  ArchiveHandler
	// answerWithin is how long one group may hold up the answer to a batch of heartbeats.
	answerWithin time.Duration
	// forwarding counts the forwarded calls in flight.
	forwarding atomic.Int64
	// stall is how long a file's transfer may make no progress.
	stall      time.Duration
	logger     hclog.Logger
	refusalLog rate.Sometimes
	lastCaller atomic.Pointer[caller]
}

// admit checks a call's route. It is the only check that keeps Raft from accepting entries
// or votes from another cluster, or meant for a previous node at this address.
func (s *server) admit(request routed) (rpc.Peer, error) {
	route := request.GetRoute()
	_, adopting := request.(*peerpb.AdoptRequest)
	_, probing := request.(*peerpb.ProbeRequest)
	// A node that has been offline may not know which node has an address now.
	_, rejoining := request.(*peerpb.RejoinRequest)
	_, announcing := request.(*peerpb.AnnounceRequest)
	_, surveying := request.(*peerpb.SurveyRequest)
	_, entering := request.(*peerpb.AdmitRequest)
	// A shard's leader is known by its address, and any other node refuses to lead.
	_, forwarded := request.(*peerpb.ForwardRequest)
	_, batched := request.(*peerpb.CallBatch)
	root, node := s.groups.root.Load().node.Load(), s.groups.attached(route.GetShard())
	// These are for the node as a whole, whose root may not be the caller's.
	if (surveying || entering) && route.GetClusterId() == "" || (forwarded || batched) && node == nil {
		node = root
	}
	if node == nil && root == nil {
		return nil, ErrStarting
	}
	self := cmp.Or(node, root).self()
	if self.ClusterId == "" && !surveying && datadir.IsID(route.GetClusterId()) {
		s.lastCaller.Store(&caller{route.ClusterId, time.Now()})
	}
	reason, level := "", hclog.Warn
	switch {
	case node == nil:
		// This is routine while a replica is made, moved or reopened.
		reason, level = fmt.Sprintf("the call is for %s, of which this node has no open replica", shardid.Name(route.GetShard())), hclog.Debug
	case route == nil || route.NodeId != self.NodeId && !rejoining && !announcing && (!probing && !forwarded && !batched || route.NodeId != ""):
		reason = fmt.Sprintf("the call is for node %s, but this is node %s", fault.Quote(route.GetNodeId()), self.NodeId)
	case surveying, self.ClusterId == "" && adopting, self.ClusterId != "" && entering && route.ClusterId == "":
		return node.local, nil
	case self.ClusterId == "":
		// This is routine while a cluster forms.
		reason, level = "this node is not part of a cluster yet", hclog.Info
	case route.ClusterId != self.ClusterId:
		reason = fmt.Sprintf("the call is from cluster %s, but this node belongs to cluster %s", fault.Quote(route.ClusterId), self.ClusterId)
	// These three calls carry no log entries, and are how a node moves to a newer epoch.
	case route.Epoch != self.Epoch && !probing && !rejoining && !adopting:
		reason = fmt.Sprintf("the call is from history epoch %d, but this node is in epoch %d", route.Epoch, self.Epoch)
	default:
		return node.local, nil
	}
	if level != hclog.Debug {
		s.refusalLog.Do(func() { s.logger.Log(level, "refused a peer's call", "reason", reason) })
	}
	if adopting && node != nil {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION, "%s; check its peer address, or start it on an empty data folder", reason)
	}
	// UNAVAILABLE, because the node that the caller wants is not at this address.
	return nil, fault.New(apipb.Code_UNAVAILABLE, "the peer refused: %s", reason)
}

type routed interface{ GetRoute() *peerpb.Route }

func serve[Request routed, Response any](
	ctx context.Context, s *server, request Request, handle func(rpc.Peer, context.Context, Request) (*Response, error),
) (*Response, error) {
	local, err := s.admit(request)
	if err != nil {
		return nil, toStatus(err)
	}
	response, err := handle(local, ctx, request)
	return response, toStatus(err)
}

func (s *server) Heartbeat(ctx context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Heartbeat)
}

func (s *server) Vote(ctx context.Context, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Vote)
}

func (s *server) Campaign(ctx context.Context, request *peerpb.CampaignRequest) (*peerpb.Done, error) {
	return serve(ctx, s, request, rpc.Peer.Campaign)
}

func (s *server) Install(ctx context.Context, request *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Install)
}

func (s *server) Probe(ctx context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Probe)
}

func (s *server) Hash(ctx context.Context, request *peerpb.HashRequest) (*peerpb.HashResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Hash)
}

func (s *server) Adopt(ctx context.Context, request *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Adopt)
}

func (s *server) Survey(ctx context.Context, request *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Survey)
}

func (s *server) Admit(ctx context.Context, request *peerpb.AdmitRequest) (*peerpb.AdmitResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Admit)
}

func (s *server) Announce(ctx context.Context, request *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Announce)
}

func (s *server) Leave(ctx context.Context, request *peerpb.LeaveRequest) (*peerpb.Done, error) {
	return serve(ctx, s, request, rpc.Peer.Leave)
}

func (s *server) Rejoin(ctx context.Context, request *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Rejoin)
}

func (s *server) Fetch(ctx context.Context, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	return serve(ctx, s, request, rpc.Peer.Fetch)
}
