package nodecheck

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// ShardsHealthy returns nil if there are count shards, each with a leader and enough voters, all of them well.
// A move may be under way.
func ShardsHealthy(list *apipb.ShardList, count int) error {
	if len(list.Shards) != count {
		return fmt.Errorf("there are %d shards, not %d", len(list.Shards), count)
	}
	for _, shard := range list.Shards {
		unwell := slices.ContainsFunc(shard.Details, func(replica *apipb.ShardReplica) bool {
			return replica.Voter && replica.Role != apipb.Role_ROLE_LEADER && replica.Role != apipb.Role_ROLE_FOLLOWER
		})
		if shard.Leader == "" || len(shard.Replicas) < int(list.Replicas) || unwell {
			return fmt.Errorf("shard %d lacks a leader, or one of %d voters: %v", shard.Id, list.Replicas, shard)
		}
	}
	return nil
}

// Settled returns nil if no replica is moving.
func Settled(list *apipb.ShardList) error {
	for _, shard := range list.Shards {
		if !shard.Settled {
			return fmt.Errorf("shard %d has not settled: %v", shard.Id, shard)
		}
	}
	return nil
}

// Placed fails unless each shard of a settled cluster has the right number of replicas, and the nodes that
// store it are exactly those that vote.
func Placed(list *apipb.ShardList, stored map[uint32][]string) (anomalies []history.Anomaly) {
	for _, shard := range list.GetShards() {
		voters, holders := slices.Sorted(slices.Values(shard.Replicas)), slices.Sorted(slices.Values(stored[shard.Id]))
		if len(voters) != int(list.Replicas) || !slices.Equal(voters, holders) {
			anomalies = append(anomalies, Failed("replicas-placed", "shard %d should have %d replicas; %v vote, and %v store it", shard.Id, list.Replicas, voters, holders)...)
		}
	}
	return anomalies
}

// ShardVerification is one shard's part of a Verification.
type ShardVerification struct {
	Verification
	Shard uint32 `json:"id"`
	Error string `json:"error"`
}

// ShardReplicas is Replicas for each shard and its voters.
func ShardReplicas(list *apipb.ShardList, v Verification) (anomalies []history.Anomaly) {
	for _, shard := range list.GetShards() {
		verdict := ShardVerification{Error: "the result leaves it out"}
		if at := slices.IndexFunc(v.Shards, func(other ShardVerification) bool { return other.Shard == shard.Id }); at >= 0 {
			verdict = v.Shards[at]
		}
		found := Replicas(shard.Replicas, verdict.Verification)
		if verdict.Error != "" && !verdict.Diverged() {
			found = Failed("replicas-agree", "%s", verdict.Error)
		}
		for _, anomaly := range found {
			anomaly.Message = fmt.Sprintf("shard %d: %s", shard.Id, anomaly.Message)
			anomalies = append(anomalies, anomaly)
		}
	}
	return anomalies
}

// Move is one replica's move in a calm cluster.
type Move struct {
	Shard    uint32
	From, To string
	// Applied is an index that the shard had applied before the move.
	Applied uint64
	Samples []MoveSample
}

// MoveSample is one look at a move. Its fields are read in their order.
type MoveSample struct {
	// Deleted means that the old node's folder lacked the replica.
	Deleted bool
	// Voters are as the shard's leader gave them.
	Voters []string
	// Copied is the last index that the new replica had applied.
	Copied uint64
}

// MovedSafely fails if a move ever left its shard a copy short: the new replica must catch up before it votes,
// and vote before the old one loses its vote, which the old one must before it is deleted.
func MovedSafely(move Move) []history.Anomaly {
	for _, seen := range move.Samples {
		var wrong string
		switch oldVotes, newVotes := slices.Contains(seen.Voters, move.From), slices.Contains(seen.Voters, move.To); {
		case seen.Deleted && oldVotes:
			wrong = "the old replica was deleted while it voted"
		case !oldVotes && !newVotes:
			wrong = "the old replica lost its vote before the new one had one"
		case newVotes && seen.Copied < move.Applied:
			wrong = fmt.Sprintf("the new replica voted with %d of the %d entries from before the move", seen.Copied, move.Applied)
		default:
			continue
		}
		return Failed("move-safe", "as shard %d moved from %s to %s, %s; the voters were %v", move.Shard, move.From, move.To, wrong, seen.Voters)
	}
	return nil
}

// Outage is what calls found while one group had lost its majority.
type Outage struct {
	// Group is its name, such as "shard 2".
	Group string
	// Refusals are the errors of calls to it, one for each node that was up. A nil means success.
	Refusals []error
	// Stalled are the errors of calls to other groups, which had their majorities.
	Stalled []error
}

// Contained fails unless only the group's own calls failed, and each error names it.
func Contained(outage Outage) (anomalies []history.Anomaly) {
	if len(outage.Stalled) > 0 {
		anomalies = Failed("outage-contained", "while %s had no majority, %v", outage.Group, outage.Stalled[0])
	}
	for _, err := range outage.Refusals {
		if err == nil {
			return append(anomalies, Failed("outage-contained", "%s had no majority, and acknowledged a write", outage.Group)...)
		} else if !strings.Contains(err.Error(), outage.Group) {
			return append(anomalies, Failed("outage-named", "%s had no majority, and this error does not name it: %v", outage.Group, err)...)
		}
	}
	return anomalies
}
