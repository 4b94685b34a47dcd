package rpc

import (
	"context"
	"io"

	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Refuser is a Peer that answers every call with one error. A node that takes only some
// calls embeds it.
type Refuser struct{ Err error }

var _ Peer = Refuser{}

// Heartbeat implements Peer.
func (r Refuser) Heartbeat(context.Context, *peerpb.HeartbeatRequest) (*peerpb.HeartbeatResponse, error) {
	return nil, r.Err
}

// Append implements Peer.
func (r Refuser) Append(context.Context, *peerpb.AppendRequest) (*peerpb.AppendResponse, error) {
	return nil, r.Err
}

// Vote implements Peer.
func (r Refuser) Vote(context.Context, *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	return nil, r.Err
}

// Campaign implements Peer.
func (r Refuser) Campaign(context.Context, *peerpb.CampaignRequest) (*peerpb.Done, error) {
	return nil, r.Err
}

// Install implements Peer.
func (r Refuser) Install(context.Context, *peerpb.InstallRequest) (*peerpb.InstallResponse, error) {
	return nil, r.Err
}

// Stage implements Peer.
func (r Refuser) Stage(context.Context, *peerpb.StageRequest, io.Reader) error { return r.Err }

// Probe implements Peer.
func (r Refuser) Probe(context.Context, *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	return nil, r.Err
}

// Hash implements Peer.
func (r Refuser) Hash(context.Context, *peerpb.HashRequest) (*peerpb.HashResponse, error) {
	return nil, r.Err
}

// Adopt implements Peer.
func (r Refuser) Adopt(context.Context, *peerpb.AdoptRequest) (*peerpb.AdoptResponse, error) {
	return nil, r.Err
}

// Survey implements Peer.
func (r Refuser) Survey(context.Context, *peerpb.SurveyRequest) (*peerpb.SurveyResponse, error) {
	return nil, r.Err
}

// Admit implements Peer.
func (r Refuser) Admit(context.Context, *peerpb.AdmitRequest) (*peerpb.AdmitResponse, error) {
	return nil, r.Err
}

// Announce implements Peer.
func (r Refuser) Announce(context.Context, *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	return nil, r.Err
}

// Leave implements Peer.
func (r Refuser) Leave(context.Context, *peerpb.LeaveRequest) (*peerpb.Done, error) {
	return nil, r.Err
}

// Rejoin implements Peer.
func (r Refuser) Rejoin(context.Context, *peerpb.RejoinRequest) (*peerpb.RejoinResponse, error) {
	return nil, r.Err
}

// Fetch implements Peer.
func (r Refuser) Fetch(context.Context, *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	return nil, r.Err
}
