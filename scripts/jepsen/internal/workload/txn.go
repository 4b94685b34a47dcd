package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

const (
	checkBackAfter = 700 * time.Millisecond
	txnProducers   = 3
)

// txn tests transactions: conflicting and repeated decisions, and check-back.
type txn struct{ *base }

func newTxn(env Env) txn {
	t := txn{newBase(env, "txn", apipb.TopicType_TOPIC_TYPE_TRANSACTION, 5, checker.Coverage{
		checker.Sent: 15, checker.Commits: 3, checker.Rollbacks: 3, checker.DecisionConflicts: 1, checker.CheckBacks: 1,
	})}
	t.settings = quickCheckBacks()
	return t
}

func quickCheckBacks() *apipb.Settings {
	return &apipb.Settings{TxnCheckAfterMs: new(checkBackAfter.Milliseconds()), TxnCheckEveryMs: new(checkBackAfter.Milliseconds())}
}

// shouldCommit returns the intended outcome of a message's transaction.
func (t txn) shouldCommit(id string) (commit bool) {
	return wire.Random(t.seed, "verdict "+id).IntN(100) < 60
}

func (t txn) Run(ctx context.Context) {
	t.answerChecks(ctx)
	t.produce(ctx, txnProducers, 140*time.Millisecond, func(p *producer) {
		messages := p.newMessages(1, call.Message{Half: true})
		for _, receipt := range p.send(ctx, messages) {
			t.decide(ctx, p.process, messages[0].ID, receipt.Transaction)
		}
	})
	t.consumers(ctx, 2, 160*time.Millisecond, 3)
	t.tasks.Wait()
}

func (t txn) decide(ctx context.Context, a process, id, transaction string) {
	commit := t.shouldCommit(id)
	end := func(client *wire.Client, delay time.Duration, commit bool) {
		try := func(ctx context.Context) bool { return client.End(ctx, t.Topic, id, transaction, commit).Answered() }
		t.tasks.Go(func() {
			if !sleep(ctx, delay) || !try(ctx) {
				t.retryLater(try)
			}
		})
	}
	switch n := a.IntN(100); {
	case n < 35:
		end(a.Client, 0, commit)
	case n < 55:
		end(a.Client, 0, commit)
		end(t.pool.Client(a.name+"-rival-"+id), 0, !commit)
	case n < 70:
		end(a.Client, 0, commit)
		end(a.Client, a.between(0, 4*time.Second), a.chance(60) == commit)
	case n < 80:
		// This races the answer to the first check.
		end(a.Client, checkBackAfter+a.between(0, 300*time.Millisecond), !commit)
	default:
		// Make no decision. The drain learns the outcome, or ends the transaction if it was parked.
		t.retryLater(func(ctx context.Context) bool { return a.End(ctx, t.Topic, id, transaction, commit).Answered() })
	}
}

// answerChecks keeps a stream for each producer's id, and moves it between nodes.
func (t txn) answerChecks(ctx context.Context) {
	t.start("p", txnProducers, func(a process) {
		a.pace(ctx, 200*time.Millisecond, func() {
			stay, cancel := context.WithTimeout(ctx, a.between(2*time.Second, 5*time.Second))
			defer cancel()
			a.Listen(stay, t.Topic, func(asked call.CheckBack) {
				if a.chance(15) {
					return // Ignore the check. The broker must repeat it.
				}
				id := asked.Message.ID
				t.tasks.Go(func() {
					t.callOrRetryLater(ctx, func(ctx context.Context) bool {
						return a.End(ctx, t.Topic, id, asked.Transaction, t.shouldCommit(id)).Answered()
					})
				})
			})
		})
	})
}

// Drain leaves the open transactions to check-back, which must have survived the faults.
func (t txn) Drain(ctx context.Context) error {
	a := t.process("drain", 0)
	return t.drain(ctx, a, func(ctx context.Context) error {
		ctx, cancel := context.WithCancel(ctx)
		defer t.tasks.Wait()
		defer cancel()
		t.answerChecks(ctx)
		return until(ctx, "check-back to end the transactions of "+t.Topic, func() bool {
			return a.Empty(ctx, call.Count{Of: call.OpenTransactions, Topic: t.Topic})
		})
	})
}
