package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/lifecycle"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// hashTimeout lets a replica read all of a large state.
const hashTimeout = 30 * time.Minute

// Verify has every replica hash its state at one log index, and compares the hashes. A replica
// that is down does not count; a replica that is up and gives no hash fails the check. Only the
// leader can do this.
func (s *Shard) Verify(ctx context.Context) (*apipb.VerifyResponse, error) {
	result, err := s.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Verify{Verify: &statepb.Verify{}}})
	if err != nil {
		return nil, err
	}
	timeout, life := hashTimeout, s.host.life
	if deadline, ok := ctx.Deadline(); ok {
		// Stop early enough to report which replica was too slow.
		timeout = min(timeout, time.Until(deadline)*9/10)
	}
	hashing, cancel := lifecycle.Within(ctx, life.Context(), timeout)
	defer cancel()

	servers := s.replica.CommittedServers()
	response := &apipb.VerifyResponse{Ok: true, Index: result.Index, Replicas: make([]*apipb.ReplicaHash, len(servers))}
	var calls sync.WaitGroup
	for i, server := range servers {
		calls.Go(func() { response.Replicas[i] = hashOf(hashing, s.host.peers, server, result.Index) })
	}
	calls.Wait()
	if life.Context().Err() != nil {
		return nil, life.ErrClosed()
	}

	var agreed string
	for _, answer := range response.Replicas {
		if answer.Reachable {
			agreed = cmp.Or(agreed, answer.Hash)
			response.Ok = response.Ok && answer.Hash != "" && answer.Hash == agreed
		}
	}
	response.Ok = response.Ok && agreed != ""
	slices.SortFunc(response.Replicas, func(a, b *apipb.ReplicaHash) int { return cmp.Compare(a.Name, b.Name) })
	return response, nil
}

func hashOf(ctx context.Context, peers *rpc.Client, server member.Server, index uint64) *apipb.ReplicaHash {
	status := peers.Ask(ctx, peers.Peer(server), &peerpb.ProbeRequest{ForStatus: true})
	err := status.Err
	hashed := &apipb.ReplicaHash{Name: peers.NameOf(server.ID), Reachable: err == nil, SetAside: status.GetSetAside()}
	if status.GetTrouble() == apipb.Trouble_TROUBLE_DIVERGED {
		err = errors.New("its history differs from the leader's, or went back in time; it mends that by itself")
	} else if hashed.Reachable {
		var answer *peerpb.HashResponse
		answer, err = peers.Peer(server).Hash(ctx, &peerpb.HashRequest{Index: index})
		hashed.Hash = answer.GetHash()
	}
	if err != nil {
		hashed.Error = err.Error()
	}
	return hashed
}
