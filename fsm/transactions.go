package fsm

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// transactionHandler commits and rolls back half messages.
type transactionHandler struct {
	state    *state.State
	messages *messageWriter
}

// end removes the transaction in the step that decides it, so only the first decision finds
// it. A repeat of that decision succeeds for as long as it is remembered.
func (h *transactionHandler) end(command *statepb.EndTransaction, result *statepb.Result) error {
	s := h.state
	topicID, position, found := command.TopicId, command.Position, true
	if command.MessageId != "" {
		var err error
		if topicID, position, found, err = h.findByMessageID(command); err != nil {
			return err
		}
	}
	topic, open := s.Catalog.TopicsByID[topicID], s.Transactions.Get(position)
	decision, decided := s.Recent.Get(state.DecisionKey(position))
	if !found || topic == nil || open == nil && !decided {
		return refusal.TransactionNotFound(command.MessageId)
	}
	outcome := apipb.TransactionState_TRANSACTION_STATE_ROLLED_BACK
	if command.Commit {
		outcome = apipb.TransactionState_TRANSACTION_STATE_COMMITTED
	}
	result.TopicId, result.Position = topic.Id, position
	if open != nil {
		result.Transaction = s.DescribeTransaction(open).Transaction
		result.Transaction.State = outcome
		return h.decide(open, command)
	}
	committed, messageID := decision[0] == 1, string(decision[1:])
	if committed != command.Commit {
		return refusal.TransactionDecided(messageID, committed)
	}
	result.Transaction = &apipb.Transaction{MessageId: messageID, Topic: topic.Name, State: outcome}
	return nil
}

// findByMessageID returns the undecided transaction whose message has the command's id, or
// else the transaction that was last decided by that id.
func (h *transactionHandler) findByMessageID(command *statepb.EndTransaction) (topic, position uint64, found bool, _ error) {
	var matches []*statepb.Transaction
	h.state.Transactions.Each(0, func(open *statepb.Transaction) bool {
		if open.MessageId == command.MessageId && (command.TopicId == 0 || command.TopicId == open.TopicId) {
			matches = append(matches, open)
		}
		return true
	})
	if len(matches) > 1 && h.state.Root.FeatureLevel >= 3 {
		return 0, 0, false, refusal.AmbiguousTransaction(len(matches), command.MessageId)
	} else if len(matches) > 0 {
		return matches[0].TopicId, matches[0].Position, true, nil
	}
	value, decided := h.state.Recent.Get(state.DecisionByIDKey(command.TopicId, command.MessageId))
	if decided {
		var rest kv.Key
		topic, rest = kv.Key(value).CutUint()
		position, _ = rest.CutUint()
	}
	return topic, position, decided, nil
}

func (h *transactionHandler) decide(open *statepb.Transaction, command *statepb.EndTransaction) error {
	s, decision := h.state, append([]byte{0}, open.MessageId...)
	if command.Commit {
		stored, err := record.ReadLive(s.Log(), open.Position)
		if err != nil {
			return err
		}
		decision[0], stored.Half, stored.Committed = 1, false, true
		if _, err := h.messages.publish(stored, queue.Entry{Tag: open.TagHash}); err != nil {
			return err
		}
	} else {
		s.NoteRemoval(open.Position, apipb.Removal_REMOVAL_ROLLED_BACK)
	}
	s.Transactions.Remove(open)
	h.messages.addGarbage(open.Position, open.Length)
	s.Recent.Put(state.DecisionKey(open.Position), decision, s.Root.Clock)
	if command.MessageId != "" {
		s.Recent.Put(state.DecisionByIDKey(command.TopicId, command.MessageId), kv.Key(nil).Uint(open.TopicId, open.Position), s.Root.Clock)
	}
	return nil
}

// checked counts a check-back of each transaction.
func (h *transactionHandler) checked(command *statepb.Checked) error {
	for _, position := range command.Positions {
		h.state.Transactions.Checked(position, h.state.Root.Clock)
	}
	return nil
}
