package server_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/server"
)

func sendHalf(c *nodetest.Cluster, id string) (transactionID string) {
	return c.Follower().Send("t", &apipb.Message{Id: id, Body: []byte(id), Transactional: true})[0].TransactionId
}

func end(c *nodetest.Cluster, id string, commit bool) apipb.Code {
	_, err := c.Follower().Admin().EndTransaction(c.Context(), &apipb.EndTransactionRequest{TransactionId: id, Commit: commit})
	return fault.CodeOf(err)
}

const succeeded = apipb.Code_CODE_UNSPECIFIED

func TestTheFirstDecisionStandsAcrossAFailover(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	decisions := [][2]bool{{true, true}, {false, true}, {true, false}, {false, false}}
	var ids []string
	for _, decision := range decisions {
		ids = append(ids, sendHalf(c, fmt.Sprint(decision)))
	}
	if topic := c.Leader().Topic("t"); topic.NextOffset != 0 {
		t.Fatalf("a half message is visible: %v", topic)
	}
	for round := range 2 {
		failOver(c)
		for i, decision := range decisions {
			want := succeeded
			if decision[round] != decision[0] {
				want = apipb.Code_FAILED_PRECONDITION
			}
			if got := end(c, ids[i], decision[round]); got != want {
				t.Errorf("decision %d of %v gave %v", round+1, decision, got)
			}
		}
	}
	// A send that is repeated after the decision opens nothing.
	if again := sendHalf(c, fmt.Sprint(decisions[1])); again != ids[1] {
		t.Errorf("the repeat is transaction %s, not %s", again, ids[1])
	}
	c.AwaitMetric("ferry_transactions_undecided", 0)

	c.Advance(2 * time.Hour)
	c.Eventually(func() error {
		if got := end(c, ids[1], true); got != apipb.Code_INVALID_TRANSACTION {
			return fmt.Errorf("a commit long after the rollback gave %v", got)
		}
		return nil
	})
	if got := nodetest.Bodies(c.Leader().Take("t", "g", 2, time.Hour)); !slices.Equal(got, []string{"[true true]", "[true false]"}) || c.Leader().Topic("t").NextOffset != 2 {
		t.Errorf("the topic has %v", got)
	}
	c.Verify()
}

// silentProducer has a stream open, and never answers a check.
type silentProducer struct {
	writable, unproven atomic.Bool
	refused, asked     atomic.Int32
}

// connect restarts a node, with the producer in place of its clients' streams.
func (p *silentProducer) connect(n *nodetest.Node) {
	n.Stop()
	n.Configure = func(config *server.Config) { config.Streams = p }
	n.Start()
	n.Configure = nil // As with a real stream, the next restart ends it.
}

func (p *silentProducer) Notify(context.Context, *apipb.Notice) *apipb.NoticeOutcome {
	if !p.writable.Load() {
		p.refused.Add(1)
		return &apipb.NoticeOutcome{}
	}
	p.asked.Add(1)
	return &apipb.NoticeOutcome{Sent: true}
}

func (p *silentProducer) Producers(query *apipb.ProducerQuery) *apipb.ProducerList {
	return &apipb.ProducerList{Producers: []*apipb.ProducerList_Producer{{ClientId: "silent", Topics: query.Topics, Unproven: p.unproven.Load()}}}
}

func TestLongOnlySentChecksCountAndAParkedTransactionCanStillCommit(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().Set(&apipb.Settings{TxnCheckAfterMs: new(int64(1)), TxnCheckEveryMs: new(int64(1))})
	id, producer := sendHalf(c, "m"), &silentProducer{}
	listed := func() *apipb.Transaction {
		list, err := c.Leader().Admin().ListTransactions(c.Context(), &apipb.TransactionsRequest{})
		if err != nil || len(list.Transactions) != 1 || list.Transactions[0].TransactionId != id {
			t.Fatalf("the list is %v, %v", list, err)
		}
		return list.Transactions[0]
	}
	producer.connect(c.Follower())
	c.Eventually(func() error {
		if tries := producer.refused.Load(); tries < 2 {
			return fmt.Errorf("%d checks were tried", tries)
		}
		return nil
	})
	if open := listed(); open.Checks != 0 {
		t.Fatalf("checks that were not sent count: %v", open)
	}

	producer.writable.Store(true)
	c.AwaitMetric("ferry_transactions_parked", 1)
	asked := producer.asked.Load()
	failOver(c)
	c.Advance(1000 * time.Hour)
	if parked := listed(); parked.State != apipb.TransactionState_TRANSACTION_STATE_PARKED || parked.Checks != 15 || asked < 15 {
		t.Fatalf("after %d checks it is %v", asked, parked)
	}
	if got := end(c, id, true); got != succeeded {
		t.Fatalf("the commit gave %v", got)
	}
	c.Leader().Ack("g", c.Leader().Take("t", "g", 1, time.Hour)...)
	if later := producer.asked.Load(); later != asked {
		t.Errorf("%d checks followed the last", later-asked)
	}
	c.Verify()
}

// A service that only sends plain messages to the topic has no checker.
func TestLongChecksToAProducerThatMayHaveNoCheckerParkNothing(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	c.Leader().Set(&apipb.Settings{TxnCheckAfterMs: new(int64(1)), TxnCheckEveryMs: new(time.Hour.Milliseconds())})
	c.Leader().Send("t", &apipb.Message{Id: "m", Body: []byte("m"), Transactional: true})
	producer := &silentProducer{}
	producer.writable.Store(true)
	producer.unproven.Store(true)
	producer.connect(c.Leader())
	awaitAsked := func(want int32) {
		t.Helper()
		c.Eventually(func() error {
			if asked := producer.asked.Load(); asked < want {
				return fmt.Errorf("it was asked %d times", asked)
			}
			return nil
		})
	}
	for round := range int32(3) {
		awaitAsked(round + 1)
		time.Sleep(600 * time.Millisecond) // For a check that is too early, and the count of this one.
		list, err := c.Leader().Admin().ListTransactions(c.Context(), &apipb.TransactionsRequest{})
		if asked := producer.asked.Load(); err != nil || list.Transactions[0].Checks != 0 || asked != round+1 {
			t.Fatalf("asked %d times in round %d, the list is %v, %v", asked, round, list, err)
		}
		c.Advance(time.Hour)
	}
	if age := c.Leader().Metric("ferry_transactions_oldest_seconds"); age < 3*3600 || age > 4*3600 {
		t.Errorf("the oldest transaction is %v s old, want 3 h", age)
	}
}
