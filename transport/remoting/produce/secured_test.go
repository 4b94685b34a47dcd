package produce_test

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func TestGrants(t *testing.T) {
	t.Parallel()
	c := nodetest.StartSecured(t, 1)
	n := c.Leader()
	asAnn, asEve := remotingtest.As(c, "ann", sends("t")), remotingtest.As(c, "eve", sends("own"), consumes("own", "own"))
	asEve.OnRequest = func(request *remoting.Frame) *remoting.Frame {
		t.Errorf("another tenant got request %d", request.Code)
		return remoting.NewFrame(remoting.Success, nil)
	}
	ann, eve := remotingtest.DialWith(t, n.Address, asAnn), remotingtest.DialWith(t, n.Address, asEve)
	bob := remotingtest.DialWith(t, n.Address, remotingtest.As(c, "bob", consumes("t", "g")))
	// Eve has the same client id and producer group as Ann, and the newer connection.
	heartbeat(ann, "host@1", "bank")
	heartbeat(eve, "host@1", "bank")

	// Request-reply.
	expect(t, eve, remoting.NoPermission, message("t", "x"))
	must(t, ann, request("t", "host@1"))
	asked := pullAll(t, bob, "t", "g")[0]
	address := asked.Properties.Get(remoting.PropertyReplyTo)
	expect(t, eve, remoting.NoPermission, replyTo(address, "not a consumer"))
	expect(t, eve, remoting.NoPermission, replyTo("host@1", "no topic"))
	expect(t, eve, remoting.SystemError, replyTo(strings.TrimSuffix(address, "t")+"own", "her own topic"))
	must(t, bob, replyTo(address, "answer"))
	if got := ann.Await(remoting.PushReply); string(got.Body) != "answer" {
		t.Errorf("the requester got %q", got.Body)
	}

	// The retry topic is the consumer's.
	expect(t, ann, remoting.NoPermission, copyOf(asked, "g", 2, 3))
	must(t, bob, copyOf(asked, "g", 2, 3))

	// Recall and transactions.
	handle := must(t, ann, message("t", "timer", "DELAY", "18")).Fields.Get("recallHandle")
	eve.Expect(remoting.NoPermission, remoting.RecallMessage, nil, "topic", "t", "recallHandle", handle)
	expect(t, bob, remoting.NoPermission, message("t", "replace", "KEYS", "k", "DELAY", "18", limits.PropertyReplace, "true"))
	must(t, ann, message("t", "replace", "KEYS", "k", "DELAY", "18", limits.PropertyReplace, "true"))
	must(t, eve, message("own", "x"))
	sent := must(t, ann, half("t", "half", "CHECK_IMMUNITY_TIME_IN_SECONDS", "0"))
	id, _, _ := strings.Cut(sent.Fields.Get("transactionId"), "@")
	expect(t, eve, remoting.NoPermission, end(sent, remoting.TransactionRollback))
	expect(t, eve, remoting.NoPermission, with(end(sent, remoting.TransactionRollback), "transactionId", id))
	expect(t, eve, remoting.MessageIllegal, with(end(sent, remoting.TransactionRollback), "transactionId", id+"@own"))
	must(t, ann, end(ann.Await(remoting.CheckTransaction), remoting.TransactionCommit))
	expectBodies(t, c, "t", "ask", "half")

	// Traces need neither a grant of their own nor auto-create.
	n.Set(&apipb.Settings{AutoCreate: new(false)})
	must(t, ann, message(limits.TraceTopic, "sent"))
	must(t, bob, message(limits.TraceTopic, "consumed"))
	expect(t, bob, remoting.NoPermission, message(limits.TraceTopic, "timer", "DELAY", "18"))
	expect(t, bob, remoting.MessageIllegal, message(limits.TraceTopic, "replace", "KEYS", "k", limits.PropertyReplace, "true"))
	expect(t, remotingtest.DialWith(t, n.Address, remotingtest.As(c, "idle")), remoting.NoPermission, message(limits.TraceTopic, "x"))
	if config := n.Topic(limits.TraceTopic).Config; config.GetKeepUnacked() || config.GetMaxBytes() == 0 {
		t.Errorf("the trace topic is unbounded: %v", config)
	}
}
