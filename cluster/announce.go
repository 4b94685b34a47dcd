package cluster

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// announceWhenNeeded keeps the cluster's idea of this node true. A node that has
// moved gets no heartbeats and so knows no leader, which is why it tells everyone.
func (n *Node) announceWhenNeeded() {
	ticker := time.NewTicker(2 * n.tuning.ElectionTimeout)
	defer ticker.Stop()
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-ticker.C:
		}
		running, err := n.running()
		if err != nil {
			continue
		}
		configuration := running.configuration()
		n.notePeers()
		n.clock.noteSeats(len(configuration.voters()))
		n.lookForNewerEpoch(configuration)
		_, member := configuration.find(n.self.Id)
		if n.dir.HasSuccessor() && (!member || n.disowned.Load()) {
			// A request of an earlier repair, whose answer never came, has taken effect.
			n.fail(&supersededError{reason: "the cluster has removed this node's identity"})
		}
		current := proto.Equal(n.record(n.self.Id), n.self)
		if member && (!current || n.Leadership().LeaderID == "") {
			n.announce(configuration)
		}
	}
}

func (n *Node) announce(configuration servers) {
	ctx, cancel := context.WithTimeout(n.ctx, 2*n.tuning.answerTimeout())
	defer cancel()
	var calls sync.WaitGroup
	for _, server := range configuration {
		calls.Go(func() {
			_, err := n.peer(server).Announce(ctx, &peerpb.AnnounceRequest{Member: n.self})
			switch {
			case err == nil:
				n.disowned.Store(false)
			case fault.CodeOf(err) == apipb.Code_NOT_FOUND:
				if !n.disowned.Swap(true) {
					n.logger.Warn("this node has been removed from its cluster")
				}
			case !fault.Transient(err):
				n.complaints.Error("the cluster refuses this node's new address or version", "error", err)
			}
		})
	}
	calls.Wait()
}

func (s service) Announce(ctx context.Context, request *peerpb.AnnounceRequest) (*peerpb.Done, error) {
	member := request.Member
	if err := checkMember(member); err != nil {
		return nil, err
	}
	running, err := s.running()
	if err != nil {
		return nil, err
	}
	if listed, ok := running.configuration().find(member.Id); ok && member.Id != s.self.Id {
		if err := s.checkMove(ctx, listed, member); err != nil {
			return nil, err
		}
		s.addresses.note(listed.ID, member.PeerAddress, time.Now().Add(8*s.tuning.answerTimeout()))
	}
	return &peerpb.Done{}, s.changeMembers(ctx, func(ctx context.Context, t *tenure) error {
		configuration, _ := t.committed()
		if _, listed := configuration.find(member.Id); !listed {
			return fault.New(apipb.Code_NOT_FOUND, "node %q is not a member", member.Name)
		}
		return t.putMember(ctx, member)
	})
}

// checkMove refuses a copy of a data folder whose original still runs. The leader
// would credit each with what the other had stored.
func (n *Node) checkMove(ctx context.Context, listed raft.Server, member *apipb.Member) error {
	recorded := n.recordedAddress(listed)
	if recorded == member.PeerAddress {
		return nil
	}
	answer := n.probePeer(ctx, n.transport.Peer(member.Id, recorded))
	if answer.err == nil && answer.Member.GetPeerAddress() != member.PeerAddress {
		return fault.New(apipb.Code_ALREADY_EXISTS, "node %q still runs at %s, so the one at %s must be a copy of its data folder; give that one an empty folder",
			member.Name, recorded, member.PeerAddress)
	}
	return nil
}
