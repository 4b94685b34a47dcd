package roster

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func TestEachQueueHasOneReaderAtMostWhileAGroupChangesAndOneAtLeastAfter(t *testing.T) {
	const queues = 8
	topics := []string{"t", "u", "v", "w"}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var members []*statepb.Consumer
		sets := make(map[string]bool)
		for id := range 1 + random.IntN(6) {
			member := &statepb.Consumer{ClientId: fmt.Sprint(id), Kind: statepb.ConsumerKind(random.IntN(3))}
			chosen := slices.DeleteFunc(slices.Clone(topics), func(string) bool { return random.IntN(2) == 0 })
			for _, topic := range chosen {
				member.Subscriptions = append(member.Subscriptions, &statepb.Subscription{Topic: topic})
			}
			if members = append(members, member); Shares(member) && len(chosen) > 0 {
				sets[fmt.Sprint(chosen)] = true
			}
		}
		differ := slices.ContainsFunc(Conflicts(members), func(c *apipb.Conflict) bool { return c.Kind == apipb.ConflictKind_CONFLICT_KIND_TOPICS })
		if differ != (len(sets) > 1) {
			t.Fatalf("seed %d: the sets of topics are %v, and a conflict is %t", seed, sets, differ)
		}
		for _, settled := range []bool{false, true} {
			readers := make(map[string]*[queues]int)
			for _, member := range slices.DeleteFunc(slices.Clone(members), func(m *statepb.Consumer) bool { return !Shares(m) }) {
				peers := Peers(members, member, settled)
				for _, subscription := range member.Subscriptions {
					if readers[subscription.Topic] == nil {
						readers[subscription.Topic] = new([queues]int)
					}
					for queue := slices.Index(peers, member.ClientId); queue < queues; queue += len(peers) {
						readers[subscription.Topic][queue]++
					}
				}
			}
			for topic, counts := range readers {
				if (settled || !differ) && slices.Min(counts[:]) == 0 || (!settled || !differ) && slices.Max(counts[:]) > 1 {
					t.Fatalf("seed %d, settled %t: the queues of %s have %v readers among %v", seed, settled, topic, *counts, members)
				}
			}
		}
	}
}
