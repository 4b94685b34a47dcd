package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/internal/shardid"
)

// placementHandler keeps the catalog's records of where replicas are. Package placement makes the
// plans, so a later version may plan otherwise and still replay the same log.
type placementHandler struct {
	state *state.State
}

func (h *placementHandler) place(plan *statepb.Place, result *statepb.Result) error {
	current := h.state.Root.Sharding
	if !current.GetFilled() {
		return refusal.NotACatalog()
	} else if plan.Layout == nil || plan.Layout.Version != current.Layout.GetVersion() {
		return nil
	}
	for _, shard := range plan.Placements {
		nodes := slices.Compact(slices.Sorted(slices.Values(shard.Goal)))
		if shard.Shard >= shardid.Limit || len(nodes) == 0 || len(nodes) < len(shard.Goal) {
			return refusal.UnsoundPlacement(shard.Shard, shard.Goal)
		}
	}
	h.state.ChangeSharding(func(next *statepb.Sharding) {
		next.Layout = plan.Layout.CloneVT()
		next.Layout.Version++
		for _, planned := range plan.Placements {
			at, exists := findPlacement(next, planned.Shard)
			if !exists {
				next.Placements = slices.Insert(next.Placements, at, &statepb.ShardPlacement{Shard: planned.Shard})
			}
			shard, planned := next.Placements[at], planned.CloneVT()
			shard.Goal, shard.Token, shard.MovedFrom, shard.MovedTo = planned.Goal, planned.Token, planned.MovedFrom, planned.MovedTo
			if !shard.Serving && len(shard.Founders) == 0 {
				// From here on, nodes know whom to ask for the shard's leader.
				shard.Founders, shard.Replicas = planned.Founders, planned.Goal[:min(len(planned.Founders), len(planned.Goal))]
			}
		}
	})
	result.Count = 1
	return nil
}

// report stores a shard's configuration. The first one shows that the shard has been formed.
func (h *placementHandler) report(report *statepb.ReportShard) error {
	current := h.state.Root.Sharding
	if !current.GetFilled() {
		return refusal.NotACatalog()
	}
	if at, exists := findPlacement(current, report.Shard); exists && current.Placements[at].Reports == report.Reports {
		h.state.ChangeSharding(func(next *statepb.Sharding) {
			shard, report := next.Placements[at], report.CloneVT()
			shard.Replicas, shard.Voters, shard.Serving = report.Replicas, report.Voters, true
			shard.Reports++
		})
	}
	return nil
}

// endDraining frees the name of a member that leaves, so that a node which takes it may stay.
func (h *placementHandler) endDraining(id string) {
	for _, member := range h.state.Root.Members {
		if at := slices.Index(h.state.Root.Sharding.GetLayout().GetDraining(), member.Name); member.Id == id && at >= 0 {
			h.state.ChangeSharding(func(next *statepb.Sharding) {
				next.Layout.Draining = slices.Delete(next.Layout.Draining, at, at+1)
				next.Layout.Version++
			})
		}
	}
}

// fork unnames the founders of new shards. Some may have founded theirs in the catalog's last epoch, and the
// rest would do so in the next. A shard that did form still reports itself.
func (h *placementHandler) fork() {
	if !h.state.IsCatalog() {
		return
	}
	h.state.ChangeSharding(func(next *statepb.Sharding) {
		for _, shard := range next.Placements {
			if !shard.Serving {
				shard.Founders, shard.Replicas = nil, nil
			}
		}
	})
}

func findPlacement(sharding *statepb.Sharding, id uint32) (at int, exists bool) {
	return slices.BinarySearchFunc(sharding.Placements, id, func(shard *statepb.ShardPlacement, id uint32) int { return cmp.Compare(shard.Shard, id) })
}
