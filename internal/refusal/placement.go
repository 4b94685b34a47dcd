package refusal

import (
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
)

// NotACatalog refuses a change of placement in any group but a catalog that has been filled.
func NotACatalog() error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "only the catalog of a cluster of shards keeps their placement; run `ferry shard add` first")
}

// UnsoundPlacement refuses a goal that no plan may have.
func UnsoundPlacement(shard uint32, nodes []string) error {
	return fault.New(apipb.Code_BAD_REQUEST, "shard %d cannot be placed on %q: its id must be below %d, and it needs at least 1 replica, each on a node of its own", shard, nodes, shardid.Limit)
}
