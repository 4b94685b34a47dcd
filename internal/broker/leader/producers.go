package leader

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

const (
	maxQueriedSenders = 4096
	// SenderChecks is how many go first to the sender, which is likeliest to know. Then the topic's
	// producers take turns, so that one which cannot answer blocks nothing.
	SenderChecks = 3
)

// groupPrefix marks a sender that stands for a classic producer group.
const groupPrefix = "group:"

// GroupSender names the sender of a classic client's transaction, so that the name is stored with it.
// Only members of the group are asked about such a transaction. clientID may be empty.
func GroupSender(group, clientID string) string { return groupPrefix + group + " " + clientID }

// CutGroupSender undoes GroupSender.
func CutGroupSender(sender string) (group, clientID string, isGroup bool) {
	if rest, marked := strings.CutPrefix(sender, groupPrefix); marked {
		return strings.Cut(rest, " ")
	}
	return "", "", false
}

// IsGroupSender reports whether a sender's name is one of GroupSender's.
func IsGroupSender(sender string) bool {
	_, _, isGroup := CutGroupSender(sender)
	return isGroup
}

// producer is a connected producer, and a node that has its stream.
type producer struct {
	clientID string
	node     *apipb.Member
	// unproven says that the producer may have no checker.
	unproven bool
}

// hasChecker reports whether the producer is known to have a checker. A transaction's sender has one.
func (p producer) hasChecker(open txn.Undecided) bool {
	return !p.unproven || p.clientID == open.Producer
}

type producers struct {
	byID, byTopic map[string][]producer
}

// findProducers asks every node for its producers, if any check is due.
func (c *transactionChecker) findProducers() (live producers, due bool) {
	topics, senders := make(map[string]bool), make(map[string]bool)
	_, _ = c.fsm.Plan().DueChecks(c.shard.Now(), 0, 1, func(topic, sender string) bool {
		if topics[topic] = true; sender != "" && len(senders) < maxQueriedSenders {
			senders[sender] = true
		}
		return false
	})
	if len(topics) == 0 {
		return live, false
	}
	asked := &apipb.ProducerQuery{Topics: slices.Collect(maps.Keys(topics)), ClientIds: slices.Collect(maps.Keys(senders))}
	live = producers{byID: make(map[string][]producer), byTopic: make(map[string][]producer)}
	var mu sync.Mutex
	c.onEveryNode(func(node *apipb.Member) {
		answer := c.nodes.Producers(c.active, node, asked)
		mu.Lock()
		defer mu.Unlock()
		for _, listed := range answer.GetProducers() {
			found := producer{clientID: listed.ClientId, node: node, unproven: listed.Unproven}
			live.byID[found.clientID] = append(live.byID[found.clientID], found)
			for _, topic := range listed.Topics {
				live.byTopic[topic] = append(live.byTopic[topic], found)
			}
		}
	})
	// Taking turns needs an order that does not depend on which node answered first.
	for _, list := range live.byTopic {
		slices.SortFunc(list, func(a, b producer) int {
			return cmp.Or(cmp.Compare(a.clientID, b.clientID), cmp.Compare(a.node.Id, b.node.Id))
		})
	}
	return live, true
}

func (p producers) canAsk(topic, sender string) bool {
	if IsGroupSender(sender) {
		return len(p.byID[sender]) > 0
	}
	return len(p.byID[sender])+len(p.byTopic[topic]) > 0
}

// candidates lists the producers to try for a transaction's next check, in order.
func (p producers) candidates(open txn.Undecided, tries int) []producer {
	sender, others := p.byID[open.Producer], p.byTopic[open.Topic]
	if IsGroupSender(open.Producer) {
		// Each entry is a node that has members of the group, and is proven if the sender is one.
		others = slices.SortedFunc(slices.Values(sender), func(a, b producer) int { return cmp.Compare(a.node.Id, b.node.Id) })
		sender = slices.DeleteFunc(slices.Clone(others), func(node producer) bool { return node.unproven })
	}
	if len(others) > 0 {
		turn := (int(open.Checks) + tries) % len(others)
		others = slices.Concat(others[turn:], others[:turn])
	}
	if open.Checks < SenderChecks {
		return slices.Concat(sender, others)
	}
	return slices.Concat(others, sender)
}
