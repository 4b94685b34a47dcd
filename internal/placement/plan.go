// Package placement decides where a cluster's replicas and leaders go, and what a shard's leader does
// next to get there. It is pure: it works on a copy of the catalog's records and on what the nodes
// have reported, and its callers do the rest. Nodes go by name.
package placement

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// DefaultReplicas is how many replicas a shard has, if there are that many nodes.
	DefaultReplicas = 3
	// MostReplicas is the most that a shard may be given.
	MostReplicas = 15
	// DefaultMoveRate is in bytes a second, for all that one node sends.
	DefaultMoveRate = 32 << 20
	// LeastMoveRate is the lowest that an operator may choose.
	LeastMoveRate = 1 << 20
)

// Plan is the catalog's placement at one version. Only a Clone may be changed.
type Plan struct {
	// Nodes is the members, in order.
	Nodes  []string
	Layout *statepb.Layout
	// Shards is in order of id.
	Shards []*statepb.ShardPlacement
	// Split is false while shard 0 is the only group, and is on every node.
	Split bool
}

// Of returns the plan in a catalog. A cluster that has not been split has no sharding.
func Of(members []*apipb.Member, catalog *statepb.Sharding) *Plan {
	p := &Plan{Layout: cmp.Or(catalog.GetLayout(), &statepb.Layout{}), Shards: catalog.GetPlacements(), Split: catalog.GetFilled()}
	for _, member := range members {
		p.Nodes = append(p.Nodes, member.Name)
	}
	slices.Sort(p.Nodes)
	if !p.Split {
		p.Shards = []*statepb.ShardPlacement{{Replicas: p.Nodes, Goal: p.Nodes, Serving: true}}
	}
	return p
}

// Clone returns a deep copy.
func (p *Plan) Clone() *Plan {
	clone := &Plan{Nodes: slices.Clone(p.Nodes), Layout: p.Layout.CloneVT(), Split: p.Split}
	for _, shard := range p.Shards {
		clone.Shards = append(clone.Shards, shard.CloneVT())
	}
	return clone
}

// Equal reports whether two plans store the same.
func (p *Plan) Equal(other *Plan) bool {
	return proto.Equal(p.Command(), other.Command())
}

// Command stores the plan, unless another has been stored since its version.
func (p *Plan) Command() *statepb.Command {
	return &statepb.Command{Kind: &statepb.Command_Place{Place: &statepb.Place{Layout: p.Layout.CloneVT(), Placements: p.Shards}}}
}

// Shard returns nil for an id that no shard has.
func (p *Plan) Shard(id uint32) *statepb.ShardPlacement {
	if at := slices.IndexFunc(p.Shards, func(shard *statepb.ShardPlacement) bool { return shard.Shard == id }); at >= 0 {
		return p.Shards[at]
	}
	return nil
}

// Find is Shard, for an id that a user gave.
func (p *Plan) Find(id uint32) (*statepb.ShardPlacement, error) {
	if shard := p.Shard(id); shard != nil {
		return shard, nil
	}
	return nil, fault.New(apipb.Code_NOT_FOUND, "the cluster has no shard %d; see `ferry shard list`", id)
}

// Replicas is how many replicas a shard should have.
func (p *Plan) Replicas() int {
	return cmp.Or(int(p.Layout.Replicas), min(DefaultReplicas, len(p.staying())))
}

// MoveRate is the bytes a second at which a node sends replicas that are moving.
func (p *Plan) MoveRate() uint64 { return cmp.Or(p.Layout.MoveRate, DefaultMoveRate) }

// SetMoveRate changes MoveRate, unless rate is nil.
func (p *Plan) SetMoveRate(rate *uint64) error {
	if rate == nil || *rate == p.MoveRate() {
		return nil
	} else if *rate < LeastMoveRate {
		return fault.New(apipb.Code_BAD_REQUEST, "the rate is %d bytes a second, and the least is 1 MiB; give a higher one", *rate)
	}
	p.Layout.MoveRate = *rate
	return nil
}

// Holds lists the shards that have a replica on a node, or should have one.
func (p *Plan) Holds(node string) (shards []uint32) {
	for _, shard := range p.Shards {
		if slices.Contains(shard.Goal, node) || slices.Contains(shard.Replicas, node) {
			shards = append(shards, shard.Shard)
		}
	}
	return shards
}

// Draining reports whether a node leaves the cluster once it has no replica.
func (p *Plan) Draining(node string) bool { return slices.Contains(p.Layout.Draining, node) }

// staying lists the members that are not draining.
func (p *Plan) staying() []string { return without(p.Nodes, p.Layout.Draining...) }

func (p *Plan) errNoNode(name string) error {
	return fault.New(apipb.Code_NOT_FOUND, "the cluster has no node named %s; its nodes are %s", fault.Quote(name), list(p.Nodes))
}

// VotersOf lists the nodes that vote in a shard, as its leader last reported.
func VotersOf(shard *statepb.ShardPlacement) []string {
	if shard.Reports == 0 {
		return shard.Replicas
	}
	return shard.Voters
}

func without(names []string, unwanted ...string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(unwanted, name) })
}

func with(names []string, more ...string) []string {
	return slices.Sorted(slices.Values(slices.Concat(names, more)))
}

func list(names []string) string { return strings.Join(names, ", ") }
