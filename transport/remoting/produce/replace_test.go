package produce_test

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

func TestAPropertyReplacesAKeysTimers(t *testing.T) {
	c, n, client := alone(t)
	expectPending := func(want ...string) {
		t.Helper()
		list, err := n.Admin().ListTimers(c.Context(), &apipb.TimersRequest{Topic: "t"})
		var got []string
		for _, timer := range list.GetTimers() {
			got = append(got, timer.MessageId)
		}
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("pending are %v (%v), not %v", got, err, want)
		}
	}
	must(t, client, message("t", "first", "KEYS", "k", "DELAY", "17"))
	must(t, client, message("t", "other", "KEYS", "l", "DELAY", "17", limits.PropertyReplace, "false"))
	must(t, client, message("t", "second", "KEYS", "k", "DELAY", "18", limits.PropertyReplace, "true"))
	expectPending("other", "second")

	expect(t, client, remoting.MessageIllegal, message("t", "ambiguous", "KEYS", "k l", "DELAY", "18", limits.PropertyReplace, "true"))
	expect(t, client, remoting.MessageIllegal, message("t", "undelayed", "KEYS", "k", limits.PropertyReplace, "true"))
	expect(t, client, remoting.MessageIllegal, message("t", "half", "KEYS", "k", "TRAN_MSG", "true", limits.PropertyReplace, "true"))
	expectPending("other", "second")

	must(t, client, message("t", "now", "KEYS", "k l", "TIMER_DELAY_SEC", "0", limits.PropertyReplaceKey, "k"))
	expectPending("other")
	// A consumer that sends the message on has nothing to send that would replace again.
	if stored := contents(t, c, "t"); len(stored) != 1 || len(stored[0].Message.Properties) > 0 || limits.Replaces(stored[0].Message) {
		t.Errorf("the topic holds %v", stored)
	}

	// Such a topic takes a message whose time has passed as a plain one, which would replace nothing.
	createTopic(t, c, "plain", apipb.TopicType_TOPIC_TYPE_NORMAL)
	expect(t, client, remoting.MessageIllegal, message("plain", "past", "KEYS", "k", "TIMER_DELIVER_MS", "1", limits.PropertyReplace, "true"))
}
