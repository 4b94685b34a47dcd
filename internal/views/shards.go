package views

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/units"
)

// ShardDown follows the name in a row whose figures lack a shard's part.
const ShardDown = " (shard down)"

// LacksShard tells a shard that did not answer from a group's other fault, which is damage.
func LacksShard(group *apipb.Group) bool { return group.Fault.GetCode() == apipb.Code_UNAVAILABLE }

// ShardPlace says where a shard is.
type ShardPlace struct {
	ID          uint32         `json:"id"`
	Leader      string         `json:"leader" doc:"Empty if it has none."`
	Replicas    []string       `json:"replicas" doc:"The nodes that vote."`
	Goal        []string       `json:"goal" doc:"The nodes that should have a replica."`
	State       string         `json:"state" enum:"forming,leaderless,moving,degraded,ok"`
	Settled     bool           `json:"settled" doc:"Its replicas are those of the goal."`
	WaitingFor  string         `json:"waiting_for,omitempty" doc:"What keeps it from its goal."`
	Members     []ShardReplica `json:"members" doc:"Its replicas, with any that have no vote yet."`
	CopiedBytes uint64         `json:"copied_bytes" doc:"How much of copy_bytes has been sent."`
	CopyBytes   uint64         `json:"copy_bytes" doc:"About how much its new replicas need."`
}

// ShardReplica is one replica of a shard.
type ShardReplica struct {
	Name         string `json:"name"`
	Role         string `json:"role"`
	Voter        bool   `json:"voter"`
	Trouble      string `json:"trouble"`
	AppliedIndex uint64 `json:"applied_index"`
}

// Shard is a ShardPlace with what the shard holds.
type Shard struct {
	ShardPlace
	Messages uint64 `json:"messages" doc:"Pending timers count too."`
	Bytes    uint64 `json:"bytes"`
}

// NewShard converts from the admin API.
func NewShard(shard *apipb.Shard) Shard {
	return Shard{NewShardPlace(shard), shard.Messages, shard.Bytes}
}

// NewShardPlace converts from the admin API.
func NewShardPlace(shard *apipb.Shard) ShardPlace {
	view := ShardPlace{
		ID: shard.Id, Leader: shard.Leader, Replicas: append([]string{}, shard.Replicas...), Goal: append([]string{}, shard.Goal...),
		Settled: shard.Settled, WaitingFor: shard.WaitingFor, CopiedBytes: shard.CopiedBytes, CopyBytes: shard.CopyBytes,
		Members: Each(shard.Details, func(replica *apipb.ShardReplica) ShardReplica {
			return ShardReplica{replica.Name, EnumName(replica.Role, "ROLE_"), replica.Voter, troubleName(replica.Trouble), replica.AppliedIndex}
		}),
	}
	switch {
	case !shard.Serving:
		view.State = "forming"
	case shard.Leader == "":
		view.State = "leaderless"
	case !shard.Settled:
		view.State = "moving"
	case slices.ContainsFunc(view.Members, func(replica ShardReplica) bool { return replica.Role == "down" || replica.Trouble != "" }):
		view.State = "degraded"
	default:
		view.State = "ok"
	}
	return view
}

// Cells returns its row in a table.
func (s ShardPlace) Cells() []any {
	return []any{s.ID, cmp.Or(s.Leader, "none"), strings.Join(s.Replicas, ","), s.stateText()}
}

// Cells returns its row in a table.
func (s Shard) Cells() []any {
	if !slices.ContainsFunc(s.Members, func(replica ShardReplica) bool { return replica.Role != "down" }) {
		return slices.Insert(s.ShardPlace.Cells(), 3, "unknown", "unknown")
	}
	return slices.Insert(s.ShardPlace.Cells(), 3, any(s.Messages), any(units.FormatSize(s.Bytes)))
}

func (s ShardPlace) stateText() string {
	switch {
	case s.State == "leaderless":
		return "no leader"
	case s.State == "moving" && s.CopiedBytes > 0 && s.CopyBytes > 0:
		return fmt.Sprintf("moving to %s (%d%%)", strings.Join(s.Goal, ","), 100*s.CopiedBytes/s.CopyBytes)
	case s.State == "moving":
		return "moving to " + strings.Join(s.Goal, ",")
	}
	return s.State
}
