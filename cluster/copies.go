package cluster

import (
	"cmp"
	"context"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// checkMove refuses a copy of a data folder whose original still runs. The two could
// vote twice, and the leader would credit each with what the other had stored.
func (n *Node) checkMove(ctx context.Context, running *instance, id, address string) error {
	if id == n.self.Id {
		return errIfCopy(n.self, address)
	}
	listed, ok := running.configuration().find(id)
	if !ok {
		return nil
	}
	earlier := distinct([]string{n.recordedAddress(listed), n.addressOf(listed), n.contacts.addressOf(id)})
	refusals := make([]error, len(earlier))
	var probes sync.WaitGroup
	for i, at := range earlier {
		if at != address {
			probes.Go(func() { refusals[i] = errIfCopy(n.probePeer(ctx, n.transport.Peer(id, at)).GetMember(), address) })
		}
	}
	probes.Wait()
	if ctx.Err() != nil {
		return fault.New(apipb.Code_UNAVAILABLE, "there was no time to see whether node %q has left its old address; try again", n.nameOf(listed.ID))
	}
	return cmp.Or(refusals...)
}

// checkCandidate costs an election nothing unless the candidate has moved unannounced.
func (n *Node) checkCandidate(ctx context.Context, running *instance, candidate *peerpb.Sender) error {
	announced, _ := n.addresses.lookUp(raft.ServerID(candidate.Id))
	if candidate.PeerAddress == cmp.Or(announced, n.contacts.addressOf(candidate.Id)) {
		return nil
	}
	return n.checkMove(ctx, running, candidate.Id, candidate.PeerAddress)
}

// errIfCopy takes a nil original for one that is not running.
func errIfCopy(original *apipb.Member, address string) error {
	if original == nil || original.PeerAddress == address {
		return nil
	}
	return fault.New(apipb.Code_ALREADY_EXISTS, "node %q still runs at %s, so the one at %s must be a copy of its data folder; give that one an empty folder",
		original.Name, original.PeerAddress, fault.Quote(address))
}
