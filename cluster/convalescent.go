package cluster

import (
	"context"
	"io"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// convalescent is a node under repair, as a Peer. It lends its files, so that nodes
// with different damage can mend each other. And it notes where its callers are: its
// repair may need them, and they may need it to find each other.
type convalescent struct {
	dir      *datadir.Dir
	contacts *contacts
}

func (c convalescent) Fetch(_ context.Context, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	return supply(c.dir, request)
}

func (c convalescent) refusal() error {
	return fault.New(apipb.Code_UNAVAILABLE, "node %q is being repaired", c.dir.Name())
}

func (c convalescent) Stage(context.Context, *peerpb.StageRequest, io.Reader) error {
	return c.refusal()
}

func (c convalescent) Heartbeat(_ context.Context, request *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	if err := checkSender(request.Leader, c.dir.NodeID()); err != nil {
		return nil, err
	}
	c.contacts.notePeer(request.Leader.Id, request.Leader.PeerAddress)
	return nil, c.refusal()
}

func (c convalescent) Append(context.Context, *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	return nil, c.refusal()
}

func (c convalescent) Vote(context.Context, *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	return nil, c.refusal()
}

func (c convalescent) Campaign(context.Context, *peerpb.CampaignRequest) (*peerpb.Done, error) {
	return nil, c.refusal()
}

func (c convalescent) Install(context.Context, *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	return nil, c.refusal()
}

func (c convalescent) Probe(_ context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	return probeStopped(c.dir, c.contacts.tuning, request, c.refusal())
}

func (c convalescent) Hash(context.Context, *peerpb.HashRequest) (*peerpb.HashResponse, error) {
	return nil, c.refusal()
}

func (c convalescent) Adopt(context.Context, *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	return nil, c.refusal()
}

func (c convalescent) Announce(_ context.Context, request *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	if err := checkMember(request.Member); err != nil {
		return nil, err
	}
	c.contacts.noteCaller(request.Member)
	return &peerpb.AnnounceResponse{PeerAddresses: c.contacts.addresses()}, nil
}

func (c convalescent) Leave(context.Context, *peerpb.LeaveRequest) (*peerpb.Done, error) {
	return nil, c.refusal()
}

func (c convalescent) Rejoin(context.Context, *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	return nil, c.refusal()
}
