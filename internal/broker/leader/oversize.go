package leader

import (
	"cmp"
	"context"
	"slices"

	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Some clients cannot receive the largest messages, and would lose a whole reply that held one.
// So such a message is withheld. If the group has a consumer that can take it, the message goes
// back with no attempt spent, and the client's limit becomes part of its filter, which parks the
// message for the others. If not, the attempt has failed, so the message ends as a dead letter.
//
// No such message is stored before feature level 3: see fitLevel2 in package broker.

// addSizeLimit adds a client's limit to its filter, while it yields to another consumer.
func (r *receiver) addSizeLimit(request *apipb.ReceiveRequest, selection *statepb.Filter) *statepb.Filter {
	if request.MaxMessageBytes == 0 || !r.sessions.yields(request, selection, false) {
		return selection
	}
	selection = cmp.Or(selection, &statepb.Filter{})
	selection.MaxBytes = request.MaxMessageBytes
	return selection
}

// withhold gives back a message that is too large, and reports whether that cost it an attempt.
// If the command fails, the lease expires.
func (r *receiver) withhold(ctx context.Context, request *apipb.ReceiveRequest, selection *statepb.Filter, claim *statepb.Claim) (failed bool) {
	// A filter with a size limit gets a larger message only if no other filter can take it.
	failed = selection.GetMaxBytes() != 0 || !r.sharesMessages(request.Group) || !r.sessions.yields(request, selection, true)
	// A push consumer's failure starts the group's back-off. A simple consumer fails by letting its lease expire.
	if !failed || request.Push {
		_, _ = r.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_ChangeInvisible{
			ChangeInvisible: &statepb.ChangeInvisible{Claim: claim, Suspend: !failed},
		}})
	}
	return failed
}

// sharesMessages reports whether any consumer of a group may be given any of its messages.
// In a lite group the consumer that could take a message may never subscribe to it, and in a
// broadcast group each consumer has its own copy.
func (r *receiver) sharesMessages(group string) bool {
	config, err := r.fsm.Query().GroupConfig(group)
	return err == nil && config.GetLiteParent() == "" && !config.GetBroadcast() && r.fsm.ClusterLevel() >= 3
}

// yields reports whether a client leaves large messages to a consumer that has no size limit, and
// polls the topic with the same filter or none. A consumer with another filter would never take them.
// The client begins to yield only if start is set, and stops when no such consumer is left.
func (s *sessions) yields(request *apipb.ReceiveRequest, selection *statepb.Filter, start bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	client := s.byGroup[request.Group][request.ClientId]
	if client == nil || !client.yields && !start {
		return false
	}
	client.yields = false
	covering := []uint64{filter.Key(selection), filter.Key(nil)}
	for _, other := range s.byGroup[request.Group] {
		last := other.polls[request.Topic]
		if last != nil && slices.Contains(covering, last.filterKey) && other.maxMessageBytes == 0 && other.live() {
			client.yields = true
			break
		}
	}
	return client.yields
}
