package leader

import (
	"context"

	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/security/access"
)

// EndTransaction needs no request id: the state machine remembers the decision, and a retry agrees with it.
func (l *Leader) EndTransaction(ctx context.Context, request *apipb.EndTransactionRequest) (_ *apipb.Transaction, err error) {
	signer, command := l.signer("", ""), &statepb.EndTransaction{Commit: request.Commit}
	if request.Topic != "" {
		if command.TopicId, err = l.fsm.Query().TopicID(request.Topic); err != nil {
			return nil, err
		}
	}
	switch topicID, position, err := signer.Half(request.TransactionId); {
	case err != nil && request.MessageId == "":
		return nil, err
	case err != nil:
		command.MessageId = request.MessageId
	case command.TopicId != 0 && command.TopicId != topicID:
		return nil, fault.New(apipb.Code_INVALID_TRANSACTION, "transaction %s is not one of topic %q; give the topic that it was sent to", request.TransactionId, request.Topic)
	default:
		command.TopicId, command.Position = topicID, position
	}
	result, err := l.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_EndTransaction{EndTransaction: command}})
	if err != nil {
		return nil, err
	}
	result.Transaction.TransactionId = signer.Transaction(result.TopicId, result.Position)
	return withProducerGroup(result.Transaction), nil
}

// CountUndecided counts the transactions that an end by message id could mean.
func (l *Leader) CountUndecided(_ context.Context, request *apipb.EndTransactionRequest) (*forwardpb.Count, error) {
	count, err := l.fsm.Query().CountUndecided(request)
	return &forwardpb.Count{Count: count}, err
}

// ListTransactions returns a page of the undecided transactions, with their signed ids.
func (l *Leader) ListTransactions(_ context.Context, request *apipb.TransactionsRequest) (*apipb.TransactionList, error) {
	caller, err := callerOf(l.term, request.User)
	if err != nil {
		return nil, err
	}
	page, next, err := l.fsm.Query().Transactions(request, func(topic string) bool { return caller.May(access.Send().Topic(topic)) })
	list, signer := &apipb.TransactionList{NextPage: next}, l.signer("", "")
	for _, open := range page {
		open.TransactionId = signer.Transaction(open.TopicID, open.Position)
		if list.Transactions = append(list.Transactions, withProducerGroup(open.Transaction)); l.IsSplit() {
			list.Starts = append(list.Starts, query.TransactionPageAt(open.Position))
		}
	}
	return list, err
}

// SearchTransactions is ListTransactions.
func (l *Leader) SearchTransactions(ctx context.Context, request *apipb.TransactionsRequest) (*apipb.TransactionList, error) {
	return l.ListTransactions(ctx, request)
}

// withProducerGroup splits the stored name of a classic sender.
func withProducerGroup(transaction *apipb.Transaction) *apipb.Transaction {
	if group, clientID, classic := CutGroupSender(transaction.Producer); classic {
		transaction.ProducerGroup, transaction.Producer = group, clientID
	}
	return transaction
}
