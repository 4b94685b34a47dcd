package cluster

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// contacts is where the other nodes are, as far as this one can tell with no state.
// Members are kept beside its identity, so they outlast a crash and a repair.
type contacts struct {
	dir        *datadir.Dir
	complaints hclog.Logger
	tuning     Tuning
	// writing covers reading and replacing the folder's peers.
	writing semaphore

	mu sync.Mutex
	// callers holds when each address was last announced, by a member or not: this
	// node may be too far behind to know.
	callers map[string]time.Time
}

func newContacts(dir *datadir.Dir, complaints hclog.Logger, tuning Tuning) *contacts {
	return &contacts{dir: dir, complaints: complaints, tuning: tuning, writing: newSemaphore(), callers: map[string]time.Time{}}
}

// addressOf returns "" for a node that is not among the folder's peers.
func (c *contacts) addressOf(id string) string {
	peers := c.dir.Peers()
	if at := indexOfPeer(peers, id); at >= 0 {
		return peers[at].Address
	}
	return ""
}

func (c *contacts) addresses() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetCallers()
	addresses := slices.Collect(maps.Keys(c.callers))
	for _, peer := range c.dir.Peers() {
		addresses = append(addresses, peer.Address)
	}
	return addresses
}

func (c *contacts) forgetCallers() {
	maps.DeleteFunc(c.callers, func(_ string, called time.Time) bool { return time.Since(called) > c.tuning.announcementLasts() })
}

// noteCaller takes an announcement. It adds no peer, since a removed node makes them too.
func (c *contacts) noteCaller(caller *apipb.Member) {
	c.mu.Lock()
	if c.forgetCallers(); len(c.callers) < mostAnnouncements {
		c.callers[caller.PeerAddress] = time.Now()
	}
	c.mu.Unlock()
	if c.addressOf(caller.Id) != "" {
		c.notePeer(caller.Id, caller.PeerAddress)
	}
}

// notePeer gives up behind a write that hangs. Its callers come again.
func (c *contacts) notePeer(id, address string) {
	if c.addressOf(id) == address {
		return
	}
	select {
	case c.writing <- struct{}{}:
		defer c.writing.release()
		c.save(withPeer(c.dir.Peers(), id, address))
	case <-time.After(c.tuning.ElectionTimeout):
	}
}

// save needs the writing lock.
func (c *contacts) save(peers []datadir.Peer) {
	if err := c.dir.NotePeers(peers); err != nil {
		c.complaints.Error("cannot note the other members", "error", err)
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
