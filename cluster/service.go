package cluster

import (
	"context"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// service is the node as its peers call it. The replica's handler takes Raft's own calls. The
// calls that change members are in the files of their subjects.
type service struct {
	*replica.Handler
	host       *host
	shard      *Shard
	membership *membership
	health     *health
	former     *former
}

// Vote first makes sure that the candidate is not a copy of a running node.
func (s *service) Vote(ctx context.Context, request *peerpb.VoteRequest) (*peerpb.VoteResponse, error) {
	if err := rpc.CheckSender(request.Candidate, s.host.self.Id); err != nil {
		return nil, err
	}
	servers, err := s.shard.replica.RunningServers()
	if err != nil {
		return nil, err
	}
	if err := s.host.copies.CheckCandidate(ctx, servers, request.Candidate); err != nil {
		return nil, err
	}
	return s.Handler.Vote(ctx, request)
}

func (s *service) Probe(ctx context.Context, request *peerpb.ProbeRequest) (*peerpb.ProbeResponse, error) {
	return s.health.probe(ctx, request)
}

func (s *service) Hash(ctx context.Context, request *peerpb.HashRequest) (*peerpb.HashResponse, error) {
	ctx, cancel := lifecycle.Within(ctx, s.host.life.Context(), hashTimeout)
	defer cancel()
	hash, err := s.shard.fsm.Hash(ctx, request.Index)
	return &peerpb.HashResponse{Hash: hash}, err
}

func (s *service) Fetch(ctx context.Context, request *peerpb.FetchRequest) (*peerpb.FetchResponse, error) {
	answer, err := repair.ServeFetch(s.host.dir, request)
	// An index reaches its file only at a checkpoint, and the caller's checkpoint may be newer.
	if fault.CodeOf(err) == apipb.Code_NOT_FOUND && request.Offset == 0 && s.shard.Checkpoint(ctx) == nil {
		answer, err = repair.ServeFetch(s.host.dir, request)
	}
	return answer, err
}
