package state

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// IsCatalog reports whether this is the catalog of a split cluster, which holds no message.
func (v *View) IsCatalog() bool { return v.Root.Sharding.GetShard() == shardid.Catalog }

// IsShard reports whether this is a shard of a split cluster, whose topics, groups and settings
// are copies of the catalog's.
func (v *View) IsShard() bool { return v.Root.Sharding != nil && !v.IsCatalog() }

// ChangeSharding changes a copy of Root.Sharding, and publishes that.
func (s *State) ChangeSharding(change func(*statepb.Sharding)) {
	next := &statepb.Sharding{}
	if s.Root.Sharding != nil {
		next = s.Root.Sharding.CloneVT()
	}
	change(next)
	s.Root.Sharding = next
	s.PublishCluster()
}

// ShardingChanged is closed when another Sharding is published. It is lock-free.
func (s *State) ShardingChanged() <-chan struct{} { return *s.shardingChanged.Load() }

func (s *State) signalSharding() {
	if old := s.shardingChanged.Swap(new(make(chan struct{}))); old != nil {
		close(*old)
	}
}

// PlacedShards lists every shard, whether or not it serves yet.
func (v *View) PlacedShards() (shards []uint32) {
	for _, placement := range v.Root.Sharding.GetPlacements() {
		shards = append(shards, placement.Shard)
	}
	return shards
}

// ServingShards lists the shards that may hold topics. Before the split that is shard 0.
func (v *View) ServingShards() (shards []uint32) {
	if v.Root.Sharding == nil {
		return []uint32{0}
	}
	for _, placement := range v.Root.Sharding.Placements {
		if placement.Serving {
			shards = append(shards, placement.Shard)
		}
	}
	return shards
}

func claimKey(name string) kv.Key { return kv.TableScheduleClaims.Key().Text(name) }

// Claim returns the catalog's claim on a schedule's name, or nil.
func (v *View) Claim(name string) *statepb.ScheduleClaim {
	claim := &statepb.ScheduleClaim{Name: name}
	if !v.kv.Read(claimKey(name), claim) {
		return nil
	}
	return claim
}

// Claims returns up to limit claims that follow a name.
func (v *View) Claims(after string, limit int) (claims []*statepb.ScheduleClaim) {
	table := kv.TableScheduleClaims.Key()
	v.kv.Scan(claimKey(after).End(), table.End(), func(key kv.Key, value []byte) bool {
		claim := &statepb.ScheduleClaim{}
		v.kv.Fail(claim.UnmarshalVT(value))
		claim.Name, _ = key[len(table):].CutText()
		claims = append(claims, claim)
		return len(claims) < limit
	})
	return claims
}

// PutClaim adds or replaces a claim. The caller counts it in Sharding.Claims.
func (s *State) PutClaim(claim *statepb.ScheduleClaim) {
	s.KV.Write(claimKey(claim.Name), &statepb.ScheduleClaim{Shard: claim.Shard, Generation: claim.Generation})
}

// DeleteClaim undoes PutClaim.
func (s *State) DeleteClaim(name string) { s.KV.Delete(claimKey(name)) }
