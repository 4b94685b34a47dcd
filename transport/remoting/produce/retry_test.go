package produce_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// pullAll joins a group as a push consumer of a topic, and pulls queue 0.
func pullAll(t *testing.T, client *remotingtest.Client, topic, group string) []remoting.Message {
	t.Helper()
	client.Must(remoting.Heartbeat, fmt.Sprintf(`{"clientID":"c","consumerDataSet":[{"groupName":%q,"consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING",`+
		`"consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET","subscriptionDataSet":[{"topic":%q,"subString":"*","expressionType":"TAG"}]}]}`, group, topic))
	return client.Messages(client.Must(remoting.PullMessage, nil, "consumerGroup", group, "topic", topic, "queueId", "0", "queueOffset", "0", "maxMsgNums", "32", "sysFlag", "0"))
}

// copyOf is what a consumer with a limit of 2 sends after a number of retries.
func copyOf(failed remoting.Message, group string, retries, reconsumeTimes int, properties ...string) *remoting.Frame {
	own := remoting.NewProperties(slices.Concat([]string{"RETRY_TOPIC", failed.Topic, "DELAY", strconv.Itoa(3 + retries)}, properties)...)
	return with(message("%RETRY%"+group, string(failed.Body)), "i", string(failed.Properties+own), "j", strconv.Itoa(reconsumeTimes), "l", "2")
}

func TestACopySentToTheRetryTopicFailsItsOriginal(t *testing.T) {
	c, n, client := alone(t)
	for _, body := range []string{"orderly 4.9", "orderly 5", "concurrent", "namespaced"} {
		must(t, client, message("ns%t", body))
	}
	pulled := pullAll(t, client, "ns%t", "ns%g")
	expect(t, client, remoting.MessageIllegal, copyOf(pulled[0], "ns%g", 2, 2, "UNIQ_KEY", "another"))
	expect(t, client, remoting.MessageIllegal, message("%RETRY%ns%g", "no copy"))
	must(t, client, copyOf(pulled[0], "ns%g", 2, 2))
	must(t, client, copyOf(pulled[1], "ns%g", 2, 3))
	must(t, client, copyOf(pulled[2], "ns%g", 1, 2))
	must(t, client, copyOf(pulled[3], "ns%g", 2, 3, "RETRY_TOPIC", "t", "INSTANCE_ID", "ns"))
	// A broadcasting consumer's message has no lease, and no offset.
	must(t, client, copyOf(remoting.Message{Topic: "ns%t", Body: []byte("broadcast")}, "ns%g", 2, 3))
	c.Eventually(func() error {
		dead := nodetest.Bodies(n.DeadLetters("ns%g"))
		if slices.Sort(dead); !slices.Equal(dead, []string{"broadcast", "namespaced", "orderly 4.9", "orderly 5"}) {
			return fmt.Errorf("the dead letters are %q", dead)
		}
		return nil
	})
	c.Advance(30 * time.Second)
	again := n.Receive(&apipb.ReceiveRequest{Topic: "ns%t", Group: "ns%g", MaxMessages: 9, InvisibleMs: 60_000, WaitMs: 5000})
	if len(again) != 1 || string(again[0].Message.Body) != "concurrent" || again[0].Attempt != 2 {
		t.Errorf("the group gets %v", again)
	}
}
