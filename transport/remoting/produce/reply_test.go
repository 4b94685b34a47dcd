package produce_test

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

func request(topic, clientID string, properties ...string) *remoting.Frame {
	return message(topic, "ask", append(properties, remoting.PropertyReplyTo, clientID, remoting.PropertyCorrelationID, "c1")...)
}

func TestAReplyReachesItsRequesterOnAnyNode(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	requester, replier := remotingtest.Dial(t, c.Nodes[2]), remotingtest.Dial(t, c.Nodes[0])
	must(t, requester, request("t", "ann@1"))
	// Passing the request on does not make the replier its requester.
	must(t, replier, request("next", "ann@1", remoting.PropertyCluster, "DefaultCluster"))

	long := strings.Repeat("answer", 1000)
	packed := with(replyTo("ann@1", long), "f", "513")
	packed.Body, _ = remoting.Deflate(packed.Body, remoting.Zstandard)
	for _, reply := range []*remoting.Frame{replyTo("ann@1", long), packed, with(replyTo("ann@1", long), "f", "1")} {
		offsetsOf(t, must(t, replier, reply))
		got := requester.Await(remoting.PushReply)
		if string(got.Body) != long || got.Fields.Get("sysFlag") != "0" || remoting.Properties(got.Fields.Get("properties")).Get(remoting.PropertyCorrelationID) != "c1" {
			t.Errorf("the requester got %v and %d bytes", got.Fields, len(got.Body))
		}
	}
	expect(t, replier, remoting.SystemError, replyTo("nobody", "x"))
	expect(t, replier, remoting.MessageIllegal, replyTo("", "x"))
}
