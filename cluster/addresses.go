package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// serverFor returns a member as Raft's configuration lists it. The address there is
// never updated, because Raft changes one without the lock that its readers need.
// It serves only until the member's record is applied. The id makes it unique, so
// that another node can have the address later.
func serverFor(member *apipb.Member, suffrage raft.ServerSuffrage) raft.Server {
	return raft.Server{Suffrage: suffrage, ID: raft.ServerID(member.Id), Address: raft.ServerAddress(encodePeer(member.Id, member.PeerAddress))}
}

// peer returns the way to a server, which may be this node.
func (n *Node) peer(server raft.Server) Peer {
	if string(server.ID) == n.self.Id {
		return service{n}
	}
	address, announced := n.addresses.lookUp(server.ID)
	if !announced {
		address = n.recordedAddress(server)
	}
	return n.transport.Peer(string(server.ID), address)
}

func (n *Node) recordedAddress(server raft.Server) string {
	if member := n.record(string(server.ID)); member != nil {
		return member.PeerAddress
	}
	return string(decodePeer([]byte(server.Address)))
}

// notePeers keeps the other members beside the node's identity, where Repair finds
// them whatever has become of the state.
func (n *Node) notePeers() {
	members := n.fsm.Members()
	// A joiner's state starts from a past in which it is no member.
	if n.record(n.self.Id) != nil && n.failed() == nil {
		n.savePeers(peersOf(members, n.self.Id))
	}
}

// notePeer adds a leader that the state may not know of.
func (n *Node) notePeer(leader *peerpb.Sender) {
	known := n.dir.Peers()
	if !slices.ContainsFunc(known, func(peer datadir.Peer) bool { return peer.ID == leader.Id && peer.Address == leader.PeerAddress }) {
		n.savePeers(append([]datadir.Peer{{ID: leader.Id, Name: leader.Id, Address: leader.PeerAddress}}, known[:min(len(known), maxMembers)]...))
	}
}

func (n *Node) savePeers(peers []datadir.Peer) {
	if err := n.dir.NotePeers(peers); err != nil {
		n.complaints.Error("cannot note the other members", "error", err)
	}
}

func peersOf(members []*apipb.Member, selfID string) (peers []datadir.Peer) {
	for _, member := range members {
		if member.Id != selfID {
			peers = append(peers, datadir.Peer{ID: member.Id, Name: member.Name, Address: member.PeerAddress})
		}
	}
	return peers
}

// addressBook holds announced addresses for a little while. Changing a record takes
// a majority, which may need the very node that has moved.
type addressBook struct {
	mu    sync.Mutex
	notes map[raft.ServerID]addressNote
}

type addressNote struct {
	address string
	expires time.Time
}

func (b *addressBook) note(id raft.ServerID, address string, expires time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notes == nil {
		b.notes = map[raft.ServerID]addressNote{}
	}
	b.notes[id] = addressNote{address, expires}
}

func (b *addressBook) lookUp(id raft.ServerID) (address string, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if note, ok := b.notes[id]; ok && time.Now().Before(note.expires) {
		return note.address, true
	}
	delete(b.notes, id)
	return "", false
}
