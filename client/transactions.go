package client

import (
	"context"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// Transaction is a message that stays hidden until it is committed. The first decision stands: a
// repeat succeeds, and the opposite one fails.
type Transaction struct {
	// ID is the transaction's, as `ferry txn list` shows it.
	ID        string
	MessageID string

	client *Client
	topic  string
}

// Begin stores a message for a transaction. Run AnswerChecks too, so that the cluster can learn the
// outcome if this process never says it.
func (c *Client) Begin(ctx context.Context, topic string, message Message) (*Transaction, error) {
	message.Transactional = true
	pending, err := c.send(ctx, topic, &message, awaited)
	if err != nil {
		return nil, err
	}
	receipt, err := pending.Wait(ctx)
	if err != nil {
		return nil, err
	}
	return &Transaction{ID: receipt.TransactionID, MessageID: receipt.ID, client: c, topic: topic}, nil
}

// Transaction returns the transaction with a Receipt's TransactionID, whoever began it. Its MessageID is empty.
func (c *Client) Transaction(topic, id string) *Transaction {
	return &Transaction{ID: id, client: c, topic: topic}
}

// Commit puts the message in its topic.
func (t *Transaction) Commit(ctx context.Context) error { return t.end(ctx, true) }

// Rollback discards the message.
func (t *Transaction) Rollback(ctx context.Context) error { return t.end(ctx, false) }

func (t *Transaction) end(ctx context.Context, commit bool) error {
	_, err := t.client.api.EndTransaction(ctx, &apipb.EndTransactionRequest{TransactionId: t.ID, Topic: t.topic, Commit: commit})
	return public(err)
}

// Decision is a Checker's answer.
type Decision int

// The decisions. After Undecided the cluster asks again later.
const (
	Undecided Decision = iota
	Commit
	Rollback
)

// A Checker looks up what became of the work that a transaction's message stands for.
type Checker func(context.Context, *Delivery) Decision

// AnswerChecks decides the topic's transactions that stay open, whichever producer began them. It
// calls check for one at a time, and returns nil when ctx ends or the Client is closed.
func (c *Client) AnswerChecks(ctx context.Context, topic string, check Checker) error {
	return c.loop(ctx, func(ctx context.Context) error {
		request := &apipb.ChecksRequest{Topic: topic, ClientId: c.producer.clientID, WaitMs: pollWait.Milliseconds()}
		for {
			var asked *apipb.CheckList
			if err := c.persist(ctx, "wait for transaction checks", func() (err error) {
				asked, err = c.api.AwaitChecks(ctx, request)
				return err
			}); err != nil {
				return err
			}
			for _, question := range asked.Checks {
				if ctx.Err() == nil {
					c.answer(ctx, c.Transaction(topic, question.TransactionId), deliveryOf(question.Half), check)
				}
			}
		}
	})
}

// answer only logs a failure, since the cluster asks again.
func (c *Client) answer(ctx context.Context, open *Transaction, half *Delivery, check Checker) {
	err := recovering(func() error {
		if decision := check(ctx, half); decision == Commit || decision == Rollback {
			return open.end(ctx, decision == Commit)
		}
		return nil
	})
	if err != nil && ctx.Err() == nil {
		c.logger.Warn("ferry: a transaction check failed", "topic", open.topic, "id", half.ID, "error", err)
	}
}
