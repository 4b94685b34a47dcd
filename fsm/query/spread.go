package query

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// HasStrayKeys reports whether a key that belongs on this shard may be on a topic's timer in another.
// It may in any topic that is older than this shard's history, since a restore or a recovery can lose the note.
func (r *Reader) HasStrayKeys(topicName string) (bool, error) {
	return state.Read(r.state, func(v *state.View) (bool, error) {
		topic, err := v.Catalog.Topic(topicName)
		sharding := v.Root.Sharding
		return topic.GetStrayKeys() || sharding.GetHistory() == 0 || topic.GetCreatedMs() < sharding.GetBeganMs(), err
	})
}

// CheckCreatedBy refuses a topic that was made after a revision of the catalog.
func (r *Reader) CheckCreatedBy(topicName string, revision uint64) error {
	_, err := state.Read(r.state, func(v *state.View) (*statepb.Topic, error) {
		topic, err := v.Catalog.Topic(topicName)
		if topic.GetCreatedRevision() > revision {
			err = refusal.TopicReplaced(topicName)
		}
		return nil, err
	})
	return err
}

// CountUndecided counts the undecided transactions that have a request's message id, in its topic if it names one.
func (r *Reader) CountUndecided(request *apipb.EndTransactionRequest) (uint64, error) {
	return state.Read(r.state, func(v *state.View) (count uint64, _ error) {
		topic, err := v.Catalog.Topic(request.Topic)
		if err != nil && request.Topic != "" {
			return 0, err
		}
		v.Transactions.Each(0, func(open *statepb.Transaction) bool {
			if open.MessageId == request.MessageId && (topic == nil || topic.Id == open.TopicId) {
				count++
			}
			return true
		})
		return count, nil
	})
}
