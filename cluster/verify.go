package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// hashTimeout lets a replica read all of a large state.
const hashTimeout = 30 * time.Minute

// Verify has every replica hash its state at one log index, and compares the hashes.
// A replica that is down does not count; one that is up and gives no hash fails the
// check. Only the leader can do this.
func (n *Node) Verify(ctx context.Context) (*apipb.VerifyResponse, error) {
	result, err := n.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Verify{Verify: &statepb.Verify{}}})
	if err != nil {
		return nil, err
	}
	timeout := hashTimeout
	if deadline, ok := ctx.Deadline(); ok {
		// Stop early enough to report which replica was too slow.
		timeout = min(timeout, time.Until(deadline)*9/10)
	}
	hashing, cancel := within(ctx, n.ctx, timeout)
	defer cancel()

	configuration, _ := n.committed()
	response := &apipb.VerifyResponse{Ok: true, Index: result.Index, Replicas: make([]*apipb.ReplicaHash, len(configuration))}
	var calls sync.WaitGroup
	for i, server := range configuration {
		calls.Go(func() { response.Replicas[i] = n.hashOf(hashing, server, result.Index) })
	}
	calls.Wait()
	if n.ctx.Err() != nil {
		return nil, n.errClosed()
	}

	var agreed string
	for _, replica := range response.Replicas {
		if replica.Reachable {
			agreed = cmp.Or(agreed, replica.Hash)
			response.Ok = response.Ok && replica.Hash != "" && replica.Hash == agreed
		}
	}
	response.Ok = response.Ok && agreed != ""
	slices.SortFunc(response.Replicas, func(a, b *apipb.ReplicaHash) int { return cmp.Compare(a.Name, b.Name) })
	return response, nil
}

func (n *Node) hashOf(ctx context.Context, server raft.Server, index uint64) *apipb.ReplicaHash {
	replica := &apipb.ReplicaHash{Name: n.nameOf(server.ID)}
	status := n.askPeer(ctx, n.peer(server), &peerpb.ProbeRequest{ForStatus: true})
	err := status.err
	replica.Reachable, replica.SetAside = err == nil, status.GetSetAside()
	if status.GetTrouble() == apipb.Trouble_TROUBLE_DIVERGED {
		err = errors.New("its history differs from the leader's, or went back in time; it mends that by itself")
	} else if replica.Reachable {
		var answer *peerpb.HashResponse
		answer, err = n.peer(server).Hash(ctx, &peerpb.HashRequest{Index: index})
		replica.Hash = answer.GetHash()
	}
	if err != nil {
		replica.Error = err.Error()
	}
	return replica
}

func (s service) Hash(ctx context.Context, request *peerpb.HashRequest) (*peerpb.HashResponse, error) {
	ctx, cancel := within(ctx, s.ctx, hashTimeout)
	defer cancel()
	hash, err := s.fsm.Hash(ctx, request.Index)
	return &peerpb.HashResponse{Hash: hash}, err
}
