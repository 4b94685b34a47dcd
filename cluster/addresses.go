package cluster

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/ferrymq/ferry/internal/disk/datadir"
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
	return n.transport.Peer(string(server.ID), n.addressOf(server))
}

func (n *Node) addressOf(server raft.Server) string {
	if address, announced := n.addresses.lookUp(server.ID); announced {
		return address
	}
	return n.recordedAddress(server)
}

func (n *Node) recordedAddress(server raft.Server) string {
	if member := n.record(string(server.ID)); member != nil {
		return member.PeerAddress
	}
	return string(decodePeer([]byte(server.Address)))
}

// knownAddresses returns every address that the node has for another, stale or not.
func (n *Node) knownAddresses(running *instance) []string {
	known := n.contacts.addresses()
	for _, server := range running.configuration().without(n.self.Id) {
		known = append(known, n.addressOf(server))
	}
	return distinct(append(known, n.Leadership().LeaderAddress))
}

// distinct also drops the empty address.
func distinct(addresses []string) []string {
	slices.Sort(addresses)
	return slices.DeleteFunc(slices.Compact(addresses), func(address string) bool { return address == "" })
}

// notePeers brings the contacts into line with the state. A crash takes the state
// back to a checkpoint, so its addresses count only once it has caught up.
func (n *Node) notePeers() {
	n.contacts.writing.hold()
	defer n.contacts.writing.release()
	// A joiner's state starts from a past in which it is no member.
	if n.record(n.self.Id) == nil || n.failed() != nil {
		return
	}
	behind := n.caughtUp() != nil
	peers := peersOf(n.fsm.Members(), n.self.Id)
	for i, peer := range peers {
		if address, announced := n.addresses.lookUp(raft.ServerID(peer.ID)); announced {
			peers[i].Address = address
		} else if behind {
			peers[i].Address = cmp.Or(n.contacts.addressOf(peer.ID), peer.Address)
		}
	}
	if leader := n.Leadership(); leader.LeaderID != "" && leader.LeaderID != n.self.Id {
		peers = withPeer(peers, leader.LeaderID, leader.LeaderAddress)
	}
	n.contacts.save(peers)
}

// noteAdopter adds a leader that the state may not know of. One of a newer epoch
// stops the node, before notePeers can drop it again.
func (n *Node) noteAdopter(leader *peerpb.Sender, epoch uint64) {
	n.contacts.writing.hold()
	defer n.contacts.writing.release()
	n.contacts.save(withPeer(n.dir.Peers(), leader.Id, leader.PeerAddress))
	n.noticeEpoch(epoch)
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
