package fsm

import (
	"fmt"

	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The steps that check and end transactions.

const checkAfter, checkEvery = 1000, 300

// half is a transaction. Its message is gone once it is decided.
type half struct {
	*messageCopy
	topicID, position uint64
	checks            uint32
	// since is when it was stored, last checked or decided.
	since                      int64
	committed, byID, forgotten bool
}

func (s *consumers) stored(p *messageCopy) bool {
	return !p.gone && s.world.topicModels[p.topicModel.name] == p.topicModel
}

func (s *consumers) endTransaction() {
	if len(s.halves) == 0 {
		return
	}
	h, byID := pick(s, latest(s.halves, 6)...), s.intN(3) == 0
	command := &statepb.EndTransaction{TopicId: h.topicID, Position: h.position, Commit: s.intN(3) > 0}
	if byID {
		command = &statepb.EndTransaction{MessageId: h.Id, Commit: command.Commit}
	}
	result, err := s.attempt(&statepb.Command{Kind: &statepb.Command_EndTransaction{EndTransaction: command}})
	switch {
	case s.stored(h.messageCopy):
		h.gone, h.committed, h.byID, h.since = true, command.Commit, byID, s.world.clock
		if h.committed {
			s.world.publish(h.topicModel, &messageCopy{Message: h.Message})
		} else {
			h.removal = &removal{s.world.stamp, s.world.clock}
		}
		s.count("committed", h.committed)
		s.count("rolled back", !h.committed)
		s.count("parked one ended", h.checks == txn.MaxChecks)
	case s.world.topicModels[h.topicModel.name] != h.topicModel || h.forgotten || byID && !h.byID:
		s.same("ending an unknown transaction", fault.CodeOf(err), apipb.Code_INVALID_TRANSACTION)
		s.count("no such transaction", true)
		return
	case h.committed != command.Commit:
		s.same("the opposite decision", fault.CodeOf(err), apipb.Code_FAILED_PRECONDITION)
		s.count("decision refused", true)
		return
	default:
		s.count("decision repeated", true)
	}
	s.must(err)
	s.same("the decision", []any{result.Transaction.MessageId, result.Transaction.State == apipb.TransactionState_TRANSACTION_STATE_COMMITTED},
		[]any{h.Id, h.committed})
}

// check reports checks of some transactions, due or not, as a slow leader might.
func (s *consumers) check() {
	if len(s.halves) == 0 {
		return
	}
	var chosen []*half
	command := &statepb.Checked{}
	for range pick(s, 1, 3, 30) {
		h := pick(s, latest(s.halves, 4)...)
		chosen, command.Positions = append(chosen, h), append(command.Positions, h.position)
	}
	s.propose(&statepb.Command{Kind: &statepb.Command_Checked{Checked: command}})
	for _, h := range chosen {
		if s.stored(h.messageCopy) && h.checks < txn.MaxChecks {
			h.checks, h.since = h.checks+1, s.world.clock
			s.count("checked", true)
			s.count("parked", h.checks == txn.MaxChecks)
		}
	}
}

func (s *consumers) compareTransactions() {
	var got, want, gotDue, wantDue []string
	parked := 0
	for _, h := range s.halves {
		if !s.stored(h.messageCopy) {
			continue
		}
		want = append(want, fmt.Sprint(h.Id, " ", h.checks, h.checks == txn.MaxChecks))
		wait := int64(checkAfter)
		if h.checks > 0 {
			wait = checkEvery
		} else if h.CheckAfterMs != nil {
			wait = *h.CheckAfterMs
		}
		if h.checks == txn.MaxChecks {
			parked++
		} else if s.world.clock-h.since >= wait {
			wantDue = append(wantDue, h.Id)
		}
	}
	for request := (&apipb.TransactionsRequest{Limit: 7}); ; {
		page, next, err := s.Query().Transactions(request, func(string) bool { return true })
		s.must(err)
		for _, open := range page {
			got = append(got, fmt.Sprint(open.MessageId, " ", open.Checks, open.State == apipb.TransactionState_TRANSACTION_STATE_PARKED))
		}
		if request.Page = next; next == "" {
			break
		}
	}
	due, err := s.Plan().DueChecks(s.now, 0, len(s.halves)+1, func(string, string) bool { return true })
	s.must(err)
	for _, open := range due {
		message, err := s.Query().ReadHalf(open.Position)
		s.must(err)
		gotDue = append(gotDue, message.GetMessage().GetId())
	}
	s.same("the undecided transactions", got, want)
	s.same("the checks that are due", gotDue, wantDue)
	s.same("the count of parked transactions", s.gauges().Parked, parked)
}
