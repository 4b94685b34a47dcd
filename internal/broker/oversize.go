package broker

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Some clients cannot receive the largest messages, and would lose a whole reply that held one.
// So such a message is withheld. If the group has a consumer that can take it, it goes back with
// no attempt spent, and the client's limit becomes part of its filter, which parks the message
// for the others. If not, the attempt has failed, so the message ends as a dead letter.
//
// No such message is stored before feature level 3: see forOlderNodes.

// excessive returns the size of a leased message that is too large for a receive, and else 0.
func (t *tenure) excessive(request *apipb.ReceiveRequest, leased *statepb.Leased) (bytes uint32) {
	if request.MaxMessageBytes > 0 {
		if bytes = uint32(t.fsm.LeasedBytes([]*statepb.Leased{leased})); bytes > request.MaxMessageBytes {
			return bytes
		}
	}
	return 0
}

// sized adds a client's limit to its filter, for as long as it yields to another consumer.
func (t *tenure) sized(request *apipb.ReceiveRequest, selection *statepb.Filter) *statepb.Filter {
	if request.MaxMessageBytes == 0 || !t.clients.yields(request, selection, false) {
		return selection
	}
	selection = cmp.Or(selection, &statepb.Filter{})
	selection.MaxBytes = request.MaxMessageBytes
	return selection
}

// withhold gives back a message that is too large, and reports whether that has cost it an attempt.
// If the command fails, the lease runs out.
func (t *tenure) withhold(ctx context.Context, request *apipb.ReceiveRequest, selection *statepb.Filter, claim *statepb.Claim) (failed bool) {
	// A sized filter is handed only what no other can take.
	failed = selection.GetMaxBytes() != 0 || !t.sharesMessages(request.Group) || !t.clients.yields(request, selection, true)
	// A push consumer's failure starts the group's back-off. A simple one's is to let its lease run out.
	if !failed || request.Push {
		_, _ = t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_ChangeInvisible{
			ChangeInvisible: &statepb.ChangeInvisible{Claim: claim, Suspend: !failed},
		}})
	}
	return failed
}

// sharesMessages reports whether any consumer of a group may be given any of its messages.
// In a lite group the one that could take a message may never subscribe to it, and in a
// broadcast group each has a copy of its own.
func (t *tenure) sharesMessages(group string) bool {
	config, err := t.fsm.GroupConfig(group)
	return err == nil && config.GetLiteParent() == "" && !config.GetBroadcast() && t.fsm.ClusterLevel() >= 3
}

// yields reports whether a client leaves large messages to another that polls the topic with the same
// filter, or none. For any other they would wait in vain, under the client's own filter of before.
// It starts to only if start is set, and stops when there is no such other.
func (c *clients) yields(request *apipb.ReceiveRequest, selection *statepb.Filter, start bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := c.byGroup[request.Group][request.ClientId]
	if who == nil || !who.yields && !start {
		return false
	}
	who.yields = false
	covering := []uint64{filter.Key(selection), filter.Key(nil)}
	for _, other := range c.byGroup[request.Group] {
		key, polls := other.filters[request.Topic]
		if polls && slices.Contains(covering, key) && other.maxMessageBytes == 0 && other.heardWithin(listedFor) && !other.lapsed() {
			who.yields = true
			break
		}
	}
	return who.yields
}
