package discovery

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/cluster/member"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Progress is what SaveAll needs to know of the replica.
type Progress struct {
	// Behind says that the state may be from the past, as it is after a crash.
	Behind                  bool
	LeaderID, LeaderAddress string
}

// SaveAll brings the folder's peers into line with the records. It calls progress under its
// lock, and saves nothing if that reports false.
func (d *Directory) SaveAll(progress func() (Progress, bool)) {
	d.saving.Lock()
	defer d.saving.Unlock()
	selfID := d.config.Dir.NodeID()
	// A joiner's state starts from a past in which it is no member.
	if d.Record(selfID) == nil {
		return
	}
	replica, running := progress()
	if !running {
		return
	}
	peers := PeersOf(d.config.Records(), selfID)
	for i, peer := range peers {
		if announced := d.announcedAddress(peer.ID); announced != "" {
			peers[i].Address = announced
		} else if replica.Behind {
			peers[i].Address = cmp.Or(d.savedAddress(peer.ID), peer.Address)
		}
	}
	if replica.LeaderID != "" && replica.LeaderID != selfID {
		peers = withPeer(peers, replica.LeaderID, replica.LeaderAddress)
	}
	d.save(peers)
}

// SavePeer gives up behind a write that hangs, since its callers come again.
func (d *Directory) SavePeer(id, address string) {
	if d.savedAddress(id) == address {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), d.config.Timeouts.Election)
	defer cancel()
	if d.saving.LockWithin(ctx) {
		defer d.saving.Unlock()
		d.save(withPeer(d.config.Dir.Peers(), id, address))
	}
}

// SaveLeader saves a leader that the state may not know of. It calls then before SaveAll
// can drop that leader again.
func (d *Directory) SaveLeader(leader *peerpb.Sender, then func()) {
	d.saving.Lock()
	defer d.saving.Unlock()
	d.save(withPeer(d.config.Dir.Peers(), leader.Id, leader.PeerAddress))
	then()
}

// PeersOf returns the members other than selfID, as a data folder lists them.
func PeersOf(records []*apipb.Member, selfID string) (peers []datadir.Peer) {
	for _, record := range records {
		if record.Id != selfID {
			peers = append(peers, datadir.Peer{ID: record.Id, Name: record.Name, Address: record.PeerAddress})
		}
	}
	return peers
}

// savedAddress returns "" for a node that is not among the folder's peers.
func (d *Directory) savedAddress(id string) string {
	peers := d.config.Dir.Peers()
	if at := indexOfPeer(peers, id); at >= 0 {
		return peers[at].Address
	}
	return ""
}

// save needs the saving lock.
func (d *Directory) save(peers []datadir.Peer) {
	if err := d.config.Dir.NotePeers(peers); err != nil {
		d.config.Throttled.Error("cannot note the other members", "error", err)
	}
}

// withPeer returns a copy of peers in which this id has this address.
func withPeer(peers []datadir.Peer, id, address string) []datadir.Peer {
	at := indexOfPeer(peers, id)
	if at < 0 {
		return append([]datadir.Peer{{ID: id, Name: id, Address: address}}, peers[:min(len(peers), member.MaxSplitNodes)]...)
	}
	peers = slices.Clone(peers)
	peers[at].Address = address
	return peers
}

func indexOfPeer(peers []datadir.Peer, id string) int {
	return slices.IndexFunc(peers, func(peer datadir.Peer) bool { return peer.ID == id })
}
