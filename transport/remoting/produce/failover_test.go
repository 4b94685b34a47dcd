package produce_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func TestSendsAreStoredOnceAndInOrderAcrossLeaders(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	createTopic(t, c, "t", apipb.TopicType_TOPIC_TYPE_MIXED)
	via := c.Follower()
	client := remotingtest.Dial(t, via)
	var replies []<-chan *remoting.Frame
	burst := func() {
		for range 200 {
			replies = append(replies, start(t, client, message("t", strconv.Itoa(len(replies)), "UNIQ_KEY", "same")))
		}
	}
	burst()
	c.Elect(c.Nodes[slices.IndexFunc(c.Nodes, func(n *nodetest.Node) bool { return n != via && n != c.Leader() })])
	leader := c.Leader()
	burst()
	<-start(t, client, message("other", "The new leader is at work."))
	burst()
	leader.Crash()
	burst()
	// A busy machine may make an election outlast a call, so a send may be refused.
	offsets := map[string]int64{}
	for i, replied := range replies {
		if reply := <-replied; reply.Code == remoting.Success {
			offsets[strconv.Itoa(i)] = offsetsOf(t, reply)[0]
		} else if reply.Code != remoting.Unavailable {
			t.Fatalf("send %d got %d: %s", i, reply.Code, reply.Remark)
		}
	}
	c.Leader().Topic("t") // The new leader has now applied all that was stored.
	bodies, last := nodetest.Bodies(contents(t, c, "t")), -1
	for _, body := range bodies {
		n, _ := strconv.Atoi(body)
		if n <= last {
			t.Fatalf("message %d is stored after %d", n, last)
		}
		last = n
	}
	for body, offset := range offsets {
		if offset >= int64(len(bodies)) || bodies[offset] != body {
			t.Fatalf("message %s is not at offset %d, which its reply gave", body, offset)
		}
	}
	if len(offsets) < 200 {
		t.Fatalf("only %d sends succeeded", len(offsets))
	}
}

func TestLongOnlyASureRetryIsDropped(t *testing.T) {
	t.Parallel()
	for _, first := range []string{"refused", "cut off"} {
		t.Run(first, func(t *testing.T) {
			t.Parallel()
			c := nodetest.Start(t, 2)
			createTopic(t, c, "t", apipb.TopicType_TOPIC_TYPE_MIXED)
			leader, follower := c.Leader(), c.Follower()
			client := remotingtest.Dial(t, leader)
			follower.Isolate()
			// The try goes into the leader's log, and is committed after the heal, which only that node can win.
			replied := start(t, client, message("t", "m"))
			if first == "cut off" {
				c.Eventually(func() error {
					if leader.Running.Cluster().Leadership().Local {
						return errors.New("the leader has not stepped down")
					}
					return nil
				})
				client.Close()
			} else if reply := <-replied; reply.Code != remoting.Unavailable {
				t.Fatalf("with no quorum a send got %d: %s", reply.Code, reply.Remark)
			}
			follower.Heal()
			c.Leader().Topic("t")
			must(t, remotingtest.Dial(t, leader), message("other", "A node reports such a try before its next send."))

			other := remotingtest.Dial(t, follower)
			reply := must(t, other, with(message("t", "m"), "e", "5", "g", "1700000009999"))
			if offsetsOf(t, reply)[0] != 0 || reply.Fields.Get("queueId") != "0" {
				t.Errorf("the retry's reply does not name the first try's place: %v", reply.Fields)
			}
			must(t, other, message("t", "m"))
			expectBodies(t, c, "t", "m", "m")
		})
	}
}

func TestAnUnansweredSendStandsForOneIdenticalSend(t *testing.T) {
	c, n, _ := alone(t)
	try := func(sendID uint64, body string, half bool) *apipb.SendRequest {
		request := &apipb.SendRequest{Topic: "t", Messages: []*apipb.Message{{Id: "id", Body: []byte(body), SendId: sendID, Transactional: half}}}
		if _, _, err := brokerOf(n).SendClassic(c.Context(), request, false); err != nil {
			t.Fatal(err)
		}
		return request
	}
	brokerOf(n).Unanswered(0, "t", try(1, "a", false).Messages)
	try(2, "changed", false)
	try(3, "a", false)
	try(3, "a", false) // This is Ferry's own retry.
	expectBodies(t, c, "t", "a", "changed")
	try(4, "a", false)
	expectBodies(t, c, "t", "a", "changed", "a")

	brokerOf(n).Unanswered(0, "t", try(5, "half", true).Messages)
	try(6, "half", true)
	if open, err := n.Admin().ListTransactions(c.Context(), &apipb.TransactionsRequest{}); len(open.GetTransactions()) != 2 {
		t.Fatalf("a retried half message must be a transaction of its own; there are %v (%v)", open, err)
	}
}

func TestLongASendThatWaitedTooLongIsNotStored(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 2)
	createTopic(t, c, "t", apipb.TopicType_TOPIC_TYPE_MIXED)
	leader, follower := c.Leader(), c.Follower()
	client := remotingtest.Dial(t, leader)
	follower.Isolate()
	if err := client.Conn.Oneway(client.Context(), message("t", "oneway")); err != nil {
		t.Fatal(err)
	}
	late := start(t, client, message("t", "late"))
	// Another topic does not wait behind them.
	expect(t, client, remoting.Unavailable, message("other", "x"))
	time.Sleep(5 * time.Second)
	follower.Heal()
	if reply := <-late; reply.Code != remoting.Unavailable || !strings.Contains(reply.Remark, "was not stored") {
		t.Fatalf("the late send got %d: %s", reply.Code, reply.Remark)
	}
	expectBodies(t, c, "t", "oneway")
}
