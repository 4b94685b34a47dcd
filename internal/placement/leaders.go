package placement

import (
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Transfer is a hand-over of one shard's leadership.
type Transfer struct {
	Shard    uint32
	From, To string
}

// SpreadLeaders returns the fewest hand-overs that spread the leaders as evenly as they can be. Only a
// replica with no trouble is given a shard, and only a shard that has settled changes its leader.
func SpreadLeaders(shards []*apipb.Shard) (transfers []Transfer) {
	shards = slices.DeleteFunc(slices.Clone(shards), func(shard *apipb.Shard) bool { return shard.Leader == "" })
	var nodes []string
	for _, shard := range shards {
		nodes = with(without(nodes, shard.Leader), shard.Leader)
		nodes = with(nodes, without(shard.Replicas, nodes...)...)
	}
	var demands []demand
	for _, shard := range shards {
		costs := slices.Repeat([]int64{forbidden}, len(nodes))
		for _, replica := range shard.Details {
			if shard.Settled && replica.Role == apipb.Role_ROLE_FOLLOWER && replica.Trouble == apipb.Trouble_TROUBLE_NONE {
				costs[slices.Index(nodes, replica.Name)] = 1
			}
		}
		costs[slices.Index(nodes, shard.Leader)] = 0
		demands = append(demands, demand{1, costs})
	}
	for i, seats := range assign(demands, make([]int, len(nodes))) {
		if to := namesOf(nodes, seats)[0]; to != shards[i].Leader {
			transfers = append(transfers, Transfer{shards[i].Id, shards[i].Leader, to})
		}
	}
	return transfers
}

// BestLeader is the node that should lead a shard if the others keep their leaders.
func BestLeader(shard *apipb.Shard, others []*apipb.Shard) string {
	shards := []*apipb.Shard{shard}
	for _, other := range others {
		shards = append(shards, &apipb.Shard{Leader: other.Leader})
	}
	if transfers := SpreadLeaders(shards); len(transfers) > 0 {
		return transfers[0].To
	}
	return shard.Leader
}

const (
	lookPeriod = 3 * time.Second
	// calmTime is how long the same hand-overs must have been right before they are made.
	calmTime = 2 * lookPeriod
	// retryTime is how long a node that was given a shard, and lost it, is not given it again.
	retryTime = 2 * time.Minute
)

// Spreader is SpreadLeaders over time. It acts only on a cluster that is calm, and does not keep
// handing a shard to a node that cannot hold it. Its zero value is ready.
type Spreader struct {
	looked, since time.Time
	wanted        []Transfer
	given         map[Transfer]time.Time
}

// Due reports whether it is time for a Look.
func (s *Spreader) Due(now time.Time) bool { return now.Sub(s.looked) >= lookPeriod }

// Look returns the hand-overs to make now.
func (s *Spreader) Look(now time.Time, shards []*apipb.Shard) []Transfer {
	maps.DeleteFunc(s.given, func(_ Transfer, at time.Time) bool { return now.Sub(at) >= retryTime })
	wanted := slices.DeleteFunc(SpreadLeaders(shards), func(transfer Transfer) bool {
		_, tried := s.given[Transfer{Shard: transfer.Shard, To: transfer.To}]
		return tried
	})
	if !slices.Equal(wanted, s.wanted) || now.Sub(s.looked) > calmTime {
		s.wanted, s.since = wanted, now
	}
	if s.looked = now; now.Sub(s.since) < calmTime {
		return nil
	} else if s.given == nil {
		s.given = map[Transfer]time.Time{}
	}
	for _, transfer := range wanted {
		s.given[Transfer{Shard: transfer.Shard, To: transfer.To}] = now
	}
	return wanted
}
