package cluster

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/cluster/discovery"
	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/cluster/repair"
	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// announcer keeps the cluster's record of this node true. A node that has moved gets no
// heartbeats and so knows no leader, which is why it tells every address that it has.
type announcer struct {
	*host
	shard  *Shard
	former *former
}

func (a announcer) run() {
	group, ctx := a.shard.replica, a.life.Context()
	ticker := time.NewTicker(2 * a.timeouts.Election)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		servers, err := group.RunningServers()
		if err != nil {
			continue
		}
		a.shard.savePeers()
		a.clock.NoteVoterCount(len(servers.Voters()))
		// A member that was recovered is silent, and only a probe shows its newer epoch.
		a.peers.ProbeAll(ctx, group.Silent(servers.Without(a.self.Id)))
		listed := servers.Has(a.self.Id)
		if a.dir.HasSuccessor() && (!listed || group.Removed()) {
			// A request of an earlier repair, whose answer never came, has taken effect.
			a.life.Fail(&repair.SupersededError{Reason: "the cluster has removed this node's identity"})
		}
		recorded := proto.Equal(a.directory.Record(a.self.Id), a.self)
		if listed && (!recorded || group.Leadership().LeaderID == "") {
			discovery.Announce(a.self.PeerAddress, a.shard.announceTargets(),
				func(address string) []string { return a.tell(a.peers.Transport.Peer("", address)) },
				func() { a.tell(a.peers.Local) })
		}
	}
}

// tell returns whom else to tell.
func (a announcer) tell(other rpc.Peer) (addresses []string) {
	// The peer first probes the address that this node has left.
	ctx, cancel := context.WithTimeout(a.life.Context(), 2*a.timeouts.RPC())
	defer cancel()
	answer, err := other.Announce(ctx, &peerpb.AnnounceRequest{Member: a.self})
	switch {
	case answer.GetRecorded():
		a.shard.replica.SetRemoved(false)
	case answer.GetDisplaced():
		a.former.reclaim()
	case fault.CodeOf(err) == apipb.Code_NOT_FOUND:
		switch known := a.shard.replica.SetRemoved(true); {
		case known:
		case a.shardID != shardid.Catalog && a.dir.HadCatalog():
			a.logger.Info("this node's replica has left its shard")
		default:
			a.logger.Warn("this node has been removed from its cluster")
		}
	case err != nil && !fault.Transient(err):
		a.throttled.Error("the cluster refuses this node's new address or version", "error", err)
	}
	return answer.GetPeerAddresses()
}

func (s *Shard) announceTargets() []string {
	h := s.host
	targets := h.directory.Targets(s.replica.Servers().Without(h.self.Id), s.Leadership().LeaderAddress)
	if h.peerAddressOf == nil {
		return targets
	}
	// All of a shard's nodes may have moved at once, and found only the rest of the cluster.
	for _, peer := range h.dir.Peers() {
		if address := h.peerAddressOf(peer.Name); address != "" && !slices.Contains(targets, address) {
			targets = append(targets, address)
		}
	}
	return targets
}

// Announce has a leader record the caller. Any other node answers with whom else to tell.
func (s *service) Announce(ctx context.Context, request *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	caller, group := request.Member, s.shard.replica
	if err := member.Check(caller); err != nil {
		return nil, err
	}
	if _, err := group.RunningServers(); err != nil {
		return nil, err
	}
	if err := s.membership.checkMove(ctx, caller); err != nil {
		return nil, err
	}
	s.host.directory.NoteAnnouncement(caller, group.Servers().Without(s.host.self.Id))
	err := s.membership.change(ctx, func(ctx context.Context, leader *replica.Leader) error {
		if !group.CommittedServers().Has(caller.Id) {
			return fault.New(apipb.Code_NOT_FOUND, "node %q is not a member", caller.Name)
		}
		return s.shard.putRecord(ctx, leader, caller)
	})
	switch {
	case err == nil:
		return &peerpb.AnnounceResponse{Recorded: true}, nil
	case fault.CodeOf(err) == apipb.Code_NOT_FOUND && s.membership.standIn(ctx, caller) != nil:
		return &peerpb.AnnounceResponse{Displaced: true}, nil
	case fault.Transient(err):
		return &peerpb.AnnounceResponse{PeerAddresses: s.shard.announceTargets()}, nil
	}
	return nil, err
}
