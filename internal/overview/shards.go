package overview

import (
	"fmt"
	"slices"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/shardid"
	"github.com/ferrymq/ferry/internal/stopcheck"
	"github.com/ferrymq/ferry/internal/views"
)

// ofShards starts with the shards that do not serve. A node that is down has a concern of its own, so a
// replica has one only for a trouble that is the shard's.
func ofShards(shards []*apipb.Shard, missing []views.MissingShard) (concerns []Concern) {
	add := func(shard uint32, severity, format string, values ...any) {
		concerns = append(concerns, Concern{Kind: "shard", Severity: severity, Name: shardid.Label(shard), Text: fmt.Sprintf("Shard %d ", shard) + fmt.Sprintf(format, values...)})
	}
	const leftOut = "The figures leave out what it holds."
	leaderless := func(id uint32) bool {
		return slices.ContainsFunc(shards, func(shard *apipb.Shard) bool { return shard.Id == id && shard.Leader == "" })
	}
	for _, one := range missing {
		if leaderless(one.Shard) {
			add(one.Shard, critical, "has no leader. Nothing on it is sent or delivered until a majority of its replicas can reach one another. "+leftOut)
		} else {
			add(one.Shard, critical, "did not answer (%s). "+leftOut, one.Error)
		}
	}
	for _, shard := range shards {
		if shard.WaitingFor != "" && (shard.Leader != "" || !slices.ContainsFunc(missing, func(one views.MissingShard) bool { return one.Shard == shard.Id })) {
			add(shard.Id, warning, "is waiting for %s.", shard.WaitingFor)
		}
		for _, replica := range shard.Details {
			switch replica.Trouble {
			case apipb.Trouble_TROUBLE_NONE, apipb.Trouble_TROUBLE_STOPPING:
			case apipb.Trouble_TROUBLE_LAGGING: // A new replica lags until it has its copy, and with no leader all do.
				if replica.Voter && replica.Role != apipb.Role_ROLE_DOWN && shard.Leader != "" {
					add(shard.Id, warning, "has a replica on %s that %s.", replica.Name, flawOf(replica))
				}
			default:
				add(shard.Id, critical, "has a replica on %s that %s.", replica.Name, flawOf(replica))
			}
		}
	}
	return concerns
}

func flawOf(replica *apipb.ShardReplica) string {
	return stopcheck.Flaw(&apipb.NodeStatus{Role: apipb.Role_ROLE_FOLLOWER, Trouble: replica.Trouble})
}
