package nodecheck

import (
	"errors"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// oneShard lists a settled shard 1 on n1 and n2, after a change.
func oneShard(change func(*apipb.Shard)) *apipb.ShardList {
	shard := &apipb.Shard{Id: 1, Leader: "n1", Replicas: []string{"n2", "n1"}, Settled: true, Details: []*apipb.ShardReplica{
		{Name: "n1", Voter: true, Role: apipb.Role_ROLE_LEADER}, {Name: "n2", Voter: true, Role: apipb.Role_ROLE_FOLLOWER},
	}}
	change(shard)
	return &apipb.ShardList{Replicas: 2, Shards: []*apipb.Shard{shard}}
}

func TestShardChecks(t *testing.T) {
	list := oneShard(func(*apipb.Shard) {})
	stored := func(names ...string) map[uint32][]string { return map[uint32][]string{1: names} }
	verified := func(shard uint32, second string) Verification {
		replicas := []Replica{{Name: "n1", Reachable: true, Hash: "a"}, {Name: "n2", Reachable: true, Hash: second}}
		return Verification{Shards: []ShardVerification{{Shard: shard, Verification: Verification{OK: true, Replicas: replicas}}}}
	}
	move := func(deleted bool, copied uint64, voters ...string) []history.Anomaly {
		return MovedSafely(Move{From: "old", To: "new", Applied: 9, Samples: []MoveSample{{Voters: []string{"old"}}, {deleted, voters, copied}}})
	}
	named, stalled := errors.New("shard 1: no leader"), errors.New("shard 2 took no send")
	for name, test := range map[string]struct {
		got  []history.Anomaly
		want string
	}{
		"placed":            {Placed(list, stored("n1", "n2")), ""},
		"replica left over": {Placed(list, stored("n1", "n2", "n3")), "[n1 n2 n3] store it"},
		"replica missing":   {Placed(list, stored("n1")), "[n1] store it"},
		"too few replicas":  {Placed(oneShard(func(s *apipb.Shard) { s.Replicas = s.Replicas[:1] }), stored("n2")), "should have 2"},

		"shard agrees":     {ShardReplicas(list, verified(1, "a")), ""},
		"shard differs":    {ShardReplicas(list, verified(1, "b")), "shard 1: the replicas' hashes differ"},
		"voter unverified": {ShardReplicas(list, verified(1, "")), "n2 gave no hash"},
		"shard unverified": {ShardReplicas(list, verified(2, "a")), "leaves it out"},
		"any shard counts": {Replicas(nil, verified(1, "b")), "differ"},

		"both vote":          {move(false, 9, "old", "new"), ""},
		"moved":              {move(true, 9, "new"), ""},
		"deleted too early":  {move(true, 9, "old", "new"), "deleted while it voted"},
		"removed too early":  {move(false, 0), "lost its vote before"},
		"promoted too early": {move(false, 8, "old", "new"), "8 of the 9"},

		"contained":         {Contained(Outage{Group: "shard 1", Refusals: []error{named}}), ""},
		"another stalled":   {Contained(Outage{Group: "shard 1", Refusals: []error{named}, Stalled: []error{stalled}}), "shard 2 took no send"},
		"not named":         {Contained(Outage{Group: "shard 1", Refusals: []error{named, errors.New("no leader")}}), "does not name it"},
		"wrote as minority": {Contained(Outage{Group: "shard 1", Refusals: []error{nil}}), "acknowledged"},
	} {
		if test.want == "" && len(test.got) > 0 || test.want != "" && (len(test.got) != 1 || !strings.Contains(test.got[0].Message, test.want)) {
			t.Errorf("%s: got %+v, want %q", name, test.got, test.want)
		}
	}
}

func TestAMovingShardIsHealthyAndNotSettled(t *testing.T) {
	moving := oneShard(func(s *apipb.Shard) {
		s.Settled, s.Details = false, append(s.Details, &apipb.ShardReplica{Name: "n3", Role: apipb.Role_ROLE_LEARNER})
	})
	if err := ShardsHealthy(moving, 1); err != nil || Settled(moving) == nil || ShardsHealthy(moving, 2) == nil {
		t.Errorf("healthy: %v; settled: %v; as one of two: %v", err, Settled(moving), ShardsHealthy(moving, 2))
	}
	for name, spoil := range map[string]func(*apipb.Shard){
		"no leader":     func(s *apipb.Shard) { s.Leader = "" },
		"a voter short": func(s *apipb.Shard) { s.Replicas = s.Replicas[:1] },
		"a voter down":  func(s *apipb.Shard) { s.Details[1].Role = apipb.Role_ROLE_DOWN },
	} {
		if ShardsHealthy(oneShard(spoil), 1) == nil {
			t.Errorf("%s: passed", name)
		}
	}
}
