package peer

import (
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/pb/peerpb"
)

// Group is a Transport as the replica of one Raft group uses it.
type Group struct {
	transport *Transport
	shard     uint32
	// node is nil while no replica is attached.
	node atomic.Pointer[attachment]
}

type attachment struct {
	local rpc.Peer
	self  func() *peerpb.Route
}

var _ rpc.Transport = (*Group)(nil)

// Attach implements rpc.Transport.
func (g *Group) Attach(local rpc.Peer, self func() *peerpb.Route) {
	g.node.Store(&attachment{local: local, self: self})
}

// Detach has the group's calls refused. Those that have been admitted go on.
func (g *Group) Detach() { g.node.Store(nil) }

// Peer implements rpc.Transport.
func (g *Group) Peer(id, address string) rpc.Peer {
	return client{transport: g.transport, group: g, id: id, address: address}
}

// groups is shared by a Transport and its service.
type groups struct {
	// byShard maps a uint32 to its *Group.
	byShard sync.Map
	root    atomic.Pointer[Group]
}

// attached returns nil unless the group has a replica here.
func (g *groups) attached(shard uint32) *attachment {
	if root := g.root.Load(); root.shard == shard {
		return root.node.Load()
	}
	if group, found := g.byShard.Load(shard); found {
		return group.(*Group).node.Load()
	}
	return nil
}

// Group returns the same value each time for one shard, which may be shardid.Catalog.
func (t *Transport) Group(shard uint32) *Group {
	group, _ := t.groups.byShard.LoadOrStore(shard, &Group{transport: t, shard: shard})
	return group.(*Group)
}

// SetRoot names the group that speaks for the whole node. It is shard 0 at first.
func (t *Transport) SetRoot(shard uint32) { t.groups.root.Store(t.Group(shard)) }

// Attach implements rpc.Transport, for the root group.
func (t *Transport) Attach(local rpc.Peer, self func() *peerpb.Route) {
	t.groups.root.Load().Attach(local, self)
}

// Peer implements rpc.Transport, for the root group.
func (t *Transport) Peer(id, address string) rpc.Peer { return t.groups.root.Load().Peer(id, address) }
