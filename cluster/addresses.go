package cluster

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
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
	known := addressesOf(n.dir.Peers())
	for _, server := range running.configuration().without(n.self.Id) {
		known = append(known, n.addressOf(server))
	}
	if leader := n.Leadership().LeaderAddress; leader != "" {
		known = append(known, leader)
	}
	slices.Sort(known)
	return slices.Compact(known)
}

// notePeers keeps the other members beside the node's identity, where they are found
// whatever has become of the state. A crash takes the state back to a checkpoint, so
// its addresses replace the noted ones only once it has caught up.
func (n *Node) notePeers() {
	n.notingPeers.Lock()
	defer n.notingPeers.Unlock()
	// A joiner's state starts from a past in which it is no member.
	if n.record(n.self.Id) == nil || n.failed() != nil {
		return
	}
	behind := n.caughtUp() != nil
	peers, noted := peersOf(n.fsm.Members(), n.self.Id), n.dir.Peers()
	for i, peer := range peers {
		if address, announced := n.addresses.lookUp(raft.ServerID(peer.ID)); announced {
			peers[i].Address = address
		} else if at := indexOfPeer(noted, peer.ID); behind && at >= 0 {
			peers[i].Address = noted[at].Address
		}
	}
	if leader := n.Leadership(); leader.LeaderID != "" && leader.LeaderID != n.self.Id {
		peers = withPeer(peers, leader.LeaderID, leader.LeaderAddress)
	}
	savePeers(n.dir, n.complaints, peers)
}

// keepLeaderNoted runs before an append is acknowledged. A node that moved and then
// won an election has had no need to announce itself.
func (n *Node) keepLeaderNoted(leader *peerpb.Sender) {
	noted := n.dir.Peers()
	if at := indexOfPeer(noted, leader.Id); at < 0 || noted[at].Address != leader.PeerAddress {
		n.noteLeader(leader, 0)
	}
}

// noteLeader adds a leader that the state may not know of. One of a newer epoch stops
// the node, before notePeers can drop it again.
func (n *Node) noteLeader(leader *peerpb.Sender, epoch uint64) {
	n.notingPeers.Lock()
	defer n.notingPeers.Unlock()
	savePeers(n.dir, n.complaints, withPeer(n.dir.Peers(), leader.Id, leader.PeerAddress))
	n.noticeEpoch(epoch)
}

func savePeers(dir *datadir.Dir, complaints hclog.Logger, peers []datadir.Peer) {
	if err := dir.NotePeers(peers); err != nil {
		complaints.Error("cannot note the other members", "error", err)
	}
}

// withPeer returns a copy of peers in which this node has this address.
func withPeer(peers []datadir.Peer, id, address string) []datadir.Peer {
	at := indexOfPeer(peers, id)
	if at < 0 {
		return append([]datadir.Peer{{ID: id, Name: id, Address: address}}, peers[:min(len(peers), maxMembers)]...)
	}
	peers = slices.Clone(peers)
	peers[at].Address = address
	return peers
}

func indexOfPeer(peers []datadir.Peer, id string) int {
	return slices.IndexFunc(peers, func(peer datadir.Peer) bool { return peer.ID == id })
}

func addressesOf(peers []datadir.Peer) (addresses []string) {
	for _, peer := range peers {
		addresses = append(addresses, peer.Address)
	}
	return addresses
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
