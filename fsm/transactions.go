package fsm

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/txn"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

func (f *FSM) checkRoomForTransactions(messages []*statepb.Produced) error {
	undecided, _ := f.transactions.Counts()
	room := limits.Transactions - undecided
	for _, message := range messages {
		if message.Type != apipb.TopicType_TOPIC_TYPE_TRANSACTION {
			continue
		}
		if room--; room < 0 {
			return fault.New(apipb.Code_LIMIT_REACHED,
				"%d transactions are undecided, and the limit is %d; end some, see `ferry txn list`", undecided, limits.Transactions)
		}
	}
	return nil
}

func (f *FSM) openTransaction(topic uint64, producer string, message *statepb.Produced, position uint64, length uint32) {
	// The texts share the memory of the entry.
	f.transactions.Add(&statepb.Transaction{
		Position: position, Length: length, TopicId: topic, MessageId: strings.Clone(message.Id), TagHash: message.TagHash,
		Producer: strings.Clone(producer), StoredMs: f.root.StampMs, Clock: f.root.Clock, CheckAfterMs: message.CheckAfterMs,
	})
}

func decisionKey(position uint64) kv.Key { return kv.Key("X").Uint(position) }

func decidedByIDKey(command *statepb.EndTransaction) kv.Key {
	return kv.Key("x").Uint(command.TopicId).Text(command.MessageId)
}

// endTransaction removes the transaction in the step that commits it, so only
// the first decision finds it.
func (f *FSM) endTransaction(command *statepb.EndTransaction, result *statepb.Result) error {
	topicID, position, named := command.TopicId, command.Position, true
	if command.MessageId != "" {
		open := f.undecidedOf(command)
		if len(open) > 1 && f.root.FeatureLevel >= 3 {
			return fault.New(apipb.Code_FAILED_PRECONDITION, "%d undecided transactions have a message with the id %s; give a transaction id from `ferry txn list`",
				len(open), fault.Quote(command.MessageId))
		}
		topicID, position, named = f.transactionOf(command, open)
	}
	topic, open := f.catalog.topicsByID[topicID], f.transactions.Get(position)
	decision, decided := f.recent.Get(decisionKey(position))
	if !named || topic == nil || open == nil && !decided {
		if command.MessageId != "" {
			return fault.New(apipb.Code_INVALID_TRANSACTION,
				"%s is the id of no undecided transaction or of its message, in the topic if one was given; see `ferry txn list`", fault.Quote(command.MessageId))
		}
		return fault.New(apipb.Code_INVALID_TRANSACTION,
			"no such transaction is undecided, so nothing was done: it has ended already, or its topic was deleted; see `ferry txn list`")
	}
	state := map[bool]apipb.TransactionState{
		true: apipb.TransactionState_TRANSACTION_STATE_COMMITTED, false: apipb.TransactionState_TRANSACTION_STATE_ROLLED_BACK,
	}[command.Commit]
	result.TopicId, result.Position = topic.Id, position
	if open != nil {
		f.decide(open, command)
		result.Transaction = f.describeTransaction(open)
		result.Transaction.State = state
		return nil
	}
	if committed := decision[0] == 1; committed != command.Commit {
		return fault.New(apipb.Code_FAILED_PRECONDITION, "the transaction of message %s was already %s, and the first decision stands",
			fault.Quote(string(decision[1:])), map[bool]string{true: "committed", false: "rolled back"}[committed])
	}
	result.Transaction = &apipb.Transaction{MessageId: string(decision[1:]), Topic: topic.Name, State: state}
	return nil
}

// undecidedOf finds the undecided transactions whose message has an id.
func (f *FSM) undecidedOf(command *statepb.EndTransaction) (found []*statepb.Transaction) {
	f.transactions.Each(0, func(open *statepb.Transaction) bool {
		if open.MessageId == command.MessageId && (command.TopicId == 0 || command.TopicId == open.TopicId) {
			found = append(found, open)
		}
		return true
	})
	return found
}

// transactionOf is the first of those, or else the one that was last decided by that id.
func (f *FSM) transactionOf(command *statepb.EndTransaction, open []*statepb.Transaction) (topic, position uint64, found bool) {
	if len(open) > 0 {
		return open[0].TopicId, open[0].Position, true
	}
	value, decided := f.recent.Get(decidedByIDKey(command))
	if decided {
		var rest kv.Key
		topic, rest = kv.Key(value).CutUint()
		position, _ = rest.CutUint()
	}
	return topic, position, decided
}

func (f *FSM) decide(open *statepb.Transaction, command *statepb.EndTransaction) {
	decision := append([]byte{0}, open.MessageId...)
	if command.Commit {
		record := f.mustRead(open.Position)
		if record == nil {
			return
		}
		decision[0], record.Half, record.Committed = 1, false, true
		_, err := f.publish(record, queue.Entry{Tag: open.TagHash})
		f.keyed.Fail(err)
	}
	f.transactions.Remove(open)
	f.addGarbage(open.Position, open.Length)
	f.recent.Put(decisionKey(open.Position), decision, f.root.Clock)
	if command.MessageId != "" {
		f.recent.Put(decidedByIDKey(command), kv.Key(nil).Uint(open.TopicId, open.Position), f.root.Clock)
	}
}

func (f *FSM) checked(command *statepb.Checked) {
	for _, position := range command.Positions {
		f.transactions.Checked(position, f.root.Clock)
	}
}

func (f *FSM) describeTransaction(open *statepb.Transaction) *apipb.Transaction {
	described := &apipb.Transaction{
		MessageId: open.MessageId, Topic: f.catalog.topicsByID[open.TopicId].Name,
		Checks: open.Checks, StoredMs: open.StoredMs, Producer: open.Producer,
	}
	if txn.Parked(open) {
		described.State = apipb.TransactionState_TRANSACTION_STATE_PARKED
	}
	return described
}

// Undecided is a transaction, with what makes its id.
type Undecided struct {
	*apipb.Transaction
	TopicID, Position uint64
}

func (f *FSM) undecided(open *statepb.Transaction) Undecided {
	return Undecided{Transaction: f.describeTransaction(open), TopicID: open.TopicId, Position: open.Position}
}

// Transactions returns a page of the undecided transactions, and names the next.
func (f *FSM) Transactions(request *apipb.TransactionsRequest) (page []Undecided, nextPage string, err error) {
	from, err := strconv.ParseUint(cmp.Or(request.Page, "0"), 10, 64)
	if err != nil {
		return nil, "", fault.BadPage(request.Page, "this list")
	}
	page, err = query(f, func() (page []Undecided, err error) {
		topic, err := f.catalog.topic(request.Topic)
		if err != nil && request.Topic != "" {
			return nil, err
		}
		f.transactions.Each(from, func(open *statepb.Transaction) bool {
			if len(page) == pageSize(request.Limit) {
				nextPage = strconv.FormatUint(open.Position, 10)
			} else if topic == nil || topic.Id == open.TopicId {
				page = append(page, f.undecided(open))
			}
			return nextPage == ""
		})
		return page, nil
	})
	return page, nextPage, err
}

// DueChecks returns, from a position on, up to limit of the transactions that a
// producer should be asked about at a cluster time, of those that wanted takes.
func (f *FSM) DueChecks(now int64, from uint64, limit int, wanted func(topic, producer string) bool) ([]Undecided, error) {
	return query(f, func() (due []Undecided, _ error) {
		clock, settings := f.clockAt(now), f.root.Settings
		f.transactions.Each(from, func(open *statepb.Transaction) bool {
			wait := settings.GetTxnCheckAfterMs()
			if open.Checks > 0 {
				wait = settings.GetTxnCheckEveryMs()
			} else if open.CheckAfterMs != nil {
				wait = *open.CheckAfterMs
			}
			if !txn.Parked(open) && clock-open.Clock >= wait && wanted(f.catalog.topicsByID[open.TopicId].Name, open.Producer) {
				due = append(due, f.undecided(open))
			}
			return len(due) < limit
		})
		return due, nil
	})
}

// ReadHalf returns a transaction's message, or nil if it has ended and compaction
// has taken it.
func (f *FSM) ReadHalf(position uint64) (*apipb.Delivery, error) {
	record, message, err := f.readMessage(position)
	if errors.Is(err, errCompacted) {
		return nil, nil
	} else if err != nil {
		return nil, f.unreadable(position, err)
	}
	return delivery(record, message, &statepb.Leased{}), nil
}
