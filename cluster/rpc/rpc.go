// Package rpc defines the calls between the nodes of a cluster. Package transport/peer
// carries them over gRPC.
package rpc

import (
	"context"
	"fmt"
	"io"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Transport carries calls between nodes.
type Transport interface {
	// Attach gives the transport the node that it serves. Self returns the route
	// that incoming calls must carry; outgoing ones get it with their target's id.
	// Its cluster id is empty while the node waits, and only Adopt and Survey may then pass.
	Attach(local Peer, self func() *peerpb.Route)
	// Peer returns the node with this id at this address. It must not block. Announce
	// and Rejoin go to whichever node of the cluster is there.
	Peer(id, address string) Peer
}

// Peer is what one node offers another; proto/ferry/peer describes each call.
// Errors are those of package fault. A call that certainly did not arrive fails
// as UNAVAILABLE, and one that may have as OUTCOME_UNKNOWN.
type Peer interface {
	Heartbeat(context.Context, *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error)
	// Appends may overlap. See OnSent for their order.
	Append(context.Context, *peerpb.AppendRequest) (*peerpb.AppendResponse, error)
	Vote(context.Context, *peerpb.VoteRequest) (*peerpb.VoteResponse, error)
	Campaign(context.Context, *peerpb.CampaignRequest) (*peerpb.Done, error)
	Install(context.Context, *peerpb.InstallRequest) (*peerpb.InstallResponse, error)
	// Stage has no deadline. It fails when the bytes stop flowing.
	Stage(ctx context.Context, header *peerpb.StageRequest, rest io.Reader) error
	Probe(context.Context, *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error)

	Hash(context.Context, *peerpb.HashRequest) (*peerpb.HashResponse, error)
	Adopt(context.Context, *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error)
	Survey(context.Context, *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error)
	Admit(context.Context, *peerpb.AdmitRequest) (*peerpb.AdmitResponse, error)
	Announce(context.Context, *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error)
	Leave(context.Context, *peerpb.LeaveRequest) (*peerpb.Done, error)
	Rejoin(context.Context, *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error)
	Fetch(context.Context, *peerpb.FetchRequest) (*peerpb.FetchResponse, error)
}

// Route returns the function that Transport.Attach needs for the node of a folder.
func Route(dir *datadir.Dir) func() *peerpb.Route {
	return func() *peerpb.Route {
		clusterID, epoch := dir.Cluster()
		return &peerpb.Route{ClusterId: clusterID, Epoch: epoch, NodeId: dir.NodeID()}
	}
}

// Malformed refuses a call that no sound node would make.
func Malformed(format string, args ...any) error {
	return fault.New(apipb.Code_BAD_REQUEST, "malformed peer call: %s", fmt.Sprintf(format, args...))
}

// CheckSender refuses a call that does not come from another node.
func CheckSender(from *peerpb.Sender, selfID string) error {
	if !datadir.IsID(from.GetId()) || from.GetId() == selfID || from.GetPeerAddress() == "" {
		return Malformed("its sender is %s at %s", fault.Quote(from.GetId()), fault.Quote(from.GetPeerAddress()))
	}
	return nil
}
