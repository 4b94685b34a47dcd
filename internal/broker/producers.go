package broker

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	queriedSenders = 4096
	// senderChecks go to the sender, which is likeliest to know. Then the topic's
	// producers take turns, so that one that cannot answer blocks nothing.
	senderChecks = 3
)

// reachable is a producer, and a node that has its stream.
type reachable struct {
	clientID string
	node     *apipb.Member
	// unproven says that it may have no checker, so asking it brings parking no nearer.
	unproven bool
}

type producers struct {
	byID, byTopic map[string][]reachable
}

// findProducers asks every node, if any check is due.
func (t *tenure) findProducers() (live producers, due bool) {
	topics, senders := make(map[string]bool), make(map[string]bool)
	_, _ = t.fsm.DueChecks(t.cluster.Now(), 0, 1, func(topic, sender string) bool {
		if topics[topic] = true; sender != "" && len(senders) < queriedSenders {
			senders[sender] = true
		}
		return false
	})
	if len(topics) == 0 {
		return live, false
	}
	query := &apipb.ProducerQuery{Topics: slices.Collect(maps.Keys(topics)), ClientIds: slices.Collect(maps.Keys(senders))}
	live = producers{byID: make(map[string][]reachable), byTopic: make(map[string][]reachable)}
	var mu sync.Mutex
	t.onEveryNode(func(node *apipb.Member) {
		list := producersMethod(t.active, t.Broker, node, query)
		mu.Lock()
		defer mu.Unlock()
		for _, producer := range list.GetProducers() {
			found := reachable{clientID: producer.ClientId, node: node, unproven: producer.Unproven}
			live.byID[found.clientID] = append(live.byID[found.clientID], found)
			for _, topic := range producer.Topics {
				live.byTopic[topic] = append(live.byTopic[topic], found)
			}
		}
	})
	// Turns need an order that does not depend on which node answered first.
	for _, list := range live.byTopic {
		slices.SortFunc(list, func(a, b reachable) int {
			return cmp.Or(cmp.Compare(a.clientID, b.clientID), cmp.Compare(a.node.Id, b.node.Id))
		})
	}
	return live, true
}

// candidates lists whom to try for a transaction's next check, in order.
func (p producers) candidates(open fsm.Undecided, tries int) []reachable {
	sender, others := p.byID[open.Producer], p.byTopic[open.Topic]
	if len(others) > 0 {
		turn := (int(open.Checks) + tries) % len(others)
		others = slices.Concat(others[turn:], others[:turn])
	}
	if open.Checks < senderChecks {
		return slices.Concat(sender, others)
	}
	return slices.Concat(others, sender)
}

// counts reports whether the producer is known to have a checker. A transaction's sender has.
func (p reachable) counts(open fsm.Undecided) bool { return !p.unproven || p.clientID == open.Producer }
