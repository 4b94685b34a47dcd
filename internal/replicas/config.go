package replicas

import (
	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/rpc"
	"github.com/ferrymq/ferry/internal/disk/datadir"
	"github.com/ferrymq/ferry/internal/logs"
	"github.com/ferrymq/ferry/internal/shardid"
)

// Config is what Open needs. All of it is required.
type Config struct {
	// Replica is what each replica's config is made from. Its Dir is the folder's root, and its Fatal is
	// called only if the root fails. Its Logger must be set.
	Replica cluster.Config
	// Transport and SetRoot are as Group and SetRoot of peer.Transport.
	Transport func(shard uint32) Transport
	SetRoot   func(shard uint32)
	// Serve starts a service from a root that has just opened. It must not make or delete a replica
	// before it returns.
	Serve func(root *cluster.Node) (Service, error)
}

// Transport carries the calls of one Raft group.
type Transport interface {
	rpc.Transport
	Detach()
}

// configFor is the one place where a replica's config is made.
func (s *Set) configFor(dir *datadir.Dir) cluster.Config {
	config, shard := s.config.Replica, dir.Shard()
	config.Dir, config.ShardID, config.Transport = dir, shard, s.config.Transport(shard)
	config.Logger = logs.WithWhen(config.Logger, dir.HadCatalog, "shard", shardid.Label(shard))
	switch {
	case shard == shardid.Catalog:
		config.ShardZero = func() *cluster.Node { return s.Get(0) }
		return config
	case dir.HadCatalog():
		config.Forming = cluster.Forming{}
	default:
		config.Forming.EnterCatalog = s.split.invite
	}
	config.PeerAddressOf = s.peerAddressOf
	return config
}

// peerAddressOf returns "" unless the catalog knows the node.
func (s *Set) peerAddressOf(name string) string {
	if catalog := s.Get(shardid.Catalog); catalog != nil {
		for _, member := range catalog.FSM().Members() {
			if member.Name == name {
				return member.PeerAddress
			}
		}
	}
	return ""
}
