package cluster

import (
	"context"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// A node dials a member only where the cluster has recorded it, or where the member
// itself has just said that it is. Hearsay decides only whom a node tells of itself.
// So nodes that have moved find each other through any one that they can all reach.

// mostAnnouncements bounds a round. A member has at most a few addresses in circulation.
const mostAnnouncements = 4 * maxMembers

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
			n.announce(running)
		}
	}
}

// announce calls each address that this node has, and each that the answers name.
func (n *Node) announce(running *instance) {
	var (
		calls  sync.WaitGroup
		mu     sync.Mutex
		called = map[string]bool{n.self.PeerAddress: true}
		tell   func(addresses []string)
	)
	tell = func(addresses []string) {
		mu.Lock()
		defer mu.Unlock()
		for _, address := range addresses {
			if !called[address] && len(called) <= mostAnnouncements {
				called[address] = true
				calls.Go(func() { tell(n.announceTo(n.transport.Peer("", address))) })
			}
		}
	}
	tell(n.knownAddresses(running))
	n.announceTo(service{n})
	calls.Wait()
}

// announceTo returns whom else to tell.
func (n *Node) announceTo(peer Peer) (addresses []string) {
	// The peer first probes the address that this node has left.
	ctx, cancel := context.WithTimeout(n.ctx, 2*n.tuning.answerTimeout())
	defer cancel()
	answer, err := peer.Announce(ctx, &peerpb.AnnounceRequest{Member: n.self})
	switch {
	case answer.GetRecorded():
		n.disowned.Store(false)
	case fault.CodeOf(err) == apipb.Code_NOT_FOUND:
		if !n.disowned.Swap(true) {
			n.logger.Warn("this node has been removed from its cluster")
		}
	case err != nil && !fault.Transient(err):
		n.complaints.Error("the cluster refuses this node's new address or version", "error", err)
	}
	return answer.GetPeerAddresses()
}

func (s service) Announce(ctx context.Context, request *peerpb.AnnounceRequest) (*peerpb.AnnounceResponse, error) {
	member := request.Member
	if err := checkMember(member); err != nil {
		return nil, err
	}
	running, err := s.running()
	if err != nil {
		return nil, err
	}
	if err := s.checkMove(ctx, running, member.Id, member.PeerAddress); err != nil {
		return nil, err
	}
	if listed, ok := running.configuration().without(s.self.Id).find(member.Id); ok {
		s.addresses.note(listed.ID, member.PeerAddress, time.Now().Add(s.tuning.announcementLasts()))
	}
	s.contacts.noteCaller(member)
	err = s.changeMembers(ctx, func(ctx context.Context, t *tenure) error {
		configuration, _ := t.committed()
		if _, listed := configuration.find(member.Id); !listed {
			return fault.New(apipb.Code_NOT_FOUND, "node %q is not a member", member.Name)
		}
		return t.putMember(ctx, member)
	})
	switch {
	case err == nil:
		return &peerpb.AnnounceResponse{Recorded: true}, nil
	case fault.Transient(err):
		return &peerpb.AnnounceResponse{PeerAddresses: s.knownAddresses(running)}, nil
	}
	return nil, err
}
