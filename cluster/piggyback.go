package cluster

import (
	"context"
	"slices"

	"github.com/ferrymq/ferry/cluster/replica"
	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// A send of more than piggybackBytes takes no lease along, since its polls must find memory
// for their replies before their leases begin.
const piggybackBytes = 256 << 10

// PiggybackLease is a lease command that has no entry of its own. It goes at the end of the
// next entry that brings its topic a message, which saves the long poll a round of Raft.
// A nil PiggybackLease is never taken.
type PiggybackLease struct{ offer *replica.Piggyback }

// Piggyback offers a lease command for a topic. It returns nil unless the node leads.
func (s *Shard) Piggyback(topicID uint64, lease *statepb.Command) *PiggybackLease {
	leader, err := s.replica.Leader()
	if err != nil {
		return nil
	}
	encoded, err := fsm.Encode(lease)
	if err != nil {
		return nil
	}
	// A produce names its topic, and a fire gives the topic's id.
	return &PiggybackLease{leader.Piggyback(encoded, [2]replica.Trigger{{Name: lease.GetLease().GetTopic()}, {ID: topicID}})}
}

// Taken is closed once the command is in an entry.
func (p *PiggybackLease) Taken() <-chan struct{} {
	if p == nil {
		return nil
	}
	return p.offer.Taken()
}

// Withdraw takes the offer back. If it is too late for that, it reports false, and
// Wait has the result.
func (p *PiggybackLease) Withdraw() bool { return p == nil || p.offer.Withdraw() }

// Wait answers as Propose does.
func (p *PiggybackLease) Wait(ctx context.Context) (*statepb.Result, error) {
	return asResult(p.offer.Wait(ctx))
}

// triggersOf returns the topics in which a command is likely to make a message visible.
func triggersOf(command *statepb.Command, bytes int) (topics []replica.Trigger) {
	for _, share := range command.GetFire().GetShares() {
		topics = append(topics, replica.Trigger{ID: share.TopicId})
	}
	if produce := command.GetProduce(); bytes <= piggybackBytes && slices.ContainsFunc(produce.GetMessages(), isVisibleAtOnce) {
		topics = append(topics, replica.Trigger{Name: produce.Topic})
	}
	return topics
}

func isVisibleAtOnce(message *statepb.Produced) bool {
	return message.DueMs == nil && message.Type != apipb.TopicType_TOPIC_TYPE_TRANSACTION
}
