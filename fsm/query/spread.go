package query

import (
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// HasStrayKeys reports whether a key that belongs on this shard may be on a topic's timer in another.
func (r *Reader) HasStrayKeys(topicName string) (bool, error) {
	return state.Read(r.state, func(v *state.View) (bool, error) {
		topic, err := v.Catalog.Topic(topicName)
		return topic.GetStrayKeys(), err
	})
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
