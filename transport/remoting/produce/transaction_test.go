package produce_test

import (
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func half(topic, body string, properties ...string) *remoting.Frame {
	return with(message(topic, body, append(properties, "TRAN_MSG", "true", "PGROUP", "bank")...), "f", "4", "e", "7")
}

// end is as 4.9.8 and Go send it, with no topic. from is the send's reply, or a check.
func end(from *remoting.Frame, decision remoting.SysFlag) *remoting.Frame {
	return remoting.NewFrame(remoting.EndTransaction, nil,
		"producerGroup", "bank", "transactionId", from.Fields.Get("transactionId"), "commitOrRollback", strconv.Itoa(int(decision)))
}

func TestTransactionsEndOnAnyNodeAndAreCheckedWithTheirGroup(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	c.Leader().Set(&apipb.Settings{TxnCheckAfterMs: new(int64(3_600_000))})
	sender, other := remotingtest.Dial(t, c.Leader()), remotingtest.Dial(t, c.Follower())
	// The two share an id, as when an application sends one object twice.
	kept, dropped := must(t, sender, half("t", "kept", "UNIQ_KEY", "id")), must(t, sender, half("t", "dropped", "UNIQ_KEY", "id"))
	offsetsOf(t, kept)
	must(t, other, end(kept, 0))
	expectBodies(t, c, "t")
	must(t, other, end(dropped, remoting.TransactionRollback))
	if err := other.Conn.Oneway(other.Context(), end(kept, remoting.TransactionCommit)); err != nil {
		t.Fatal(err)
	}
	awaitBodies(t, c, "t", "kept")
	if queue := contents(t, c, "t")[0].Placement.Queue; queue != 7 {
		t.Errorf("the message was committed into queue %d", queue)
	}
	expect(t, other, remoting.MessageIllegal, with(end(kept, remoting.TransactionCommit), "transactionId", "id"))

	// The sender is asked before its first heartbeat.
	must(t, sender, half("t", "asked", "CHECK_IMMUNITY_TIME_IN_SECONDS", "0", "__transactionId__", "of an earlier send"))
	check := sender.Await(remoting.CheckTransaction)
	asked := sender.Messages(check)[0]
	if got := asked.Properties; string(asked.Body) != "asked" || asked.Topic != "t" || got.Get("PGROUP") != "bank" ||
		got.Get("TRANSACTION_CHECK_TIMES") != "1" || got.Get("__transactionId__") != check.Fields.Get("transactionId") {
		t.Errorf("the check holds %+v", asked)
	}

	// With the sender gone, the rest of its group is asked, on any node, and nobody else.
	sender.Close()
	stranger := remotingtest.DialWith(t, c.Leader().Address, remoting.Options{OnRequest: func(*remoting.Frame) *remoting.Frame {
		t.Error("another group's producer was asked")
		return nil
	}})
	heartbeat(stranger, "stranger", "shop")
	heartbeat(other, "other", "bank")
	c.Leader().Set(&apipb.Settings{TxnCheckEveryMs: new(int64(1000))})
	must(t, other, end(other.Await(remoting.CheckTransaction), remoting.TransactionCommit))
	expectBodies(t, c, "t", "kept", "asked")
}
