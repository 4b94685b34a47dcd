package members_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/internal/views"
)

func TestAClassicConsumerIsListedWithWhatItHasPulledUntilItGoes(t *testing.T) {
	t.Parallel()
	c, n := startWithOneQueue(t)
	await := func(want ...string) {
		t.Helper()
		c.Eventually(func() error {
			list, err := n.Admin().ListClients(c.Context(), &apipb.ClientsRequest{})
			got := views.Each(list.GetClients(), func(client *apipb.Client) string {
				cells := views.NewClient(client).Cells()
				return fmt.Sprintf("%v %v %v", cells[:5], cells[6], cells[11])
			})
			if err != nil || strings.Join(got, "; ") != strings.Join(want, "; ") {
				return fmt.Errorf("the clients are %q (%w), want %q", got, err, want)
			}
			return nil
		})
	}
	for _, message := range nodetest.Messages("m", 3) {
		message.Tag = "paid"
		n.Send("t", message)
	}
	reader := start(t, []*nodetest.Node{n}, "reader", pushing("g", "t:paid"), with(pushing("plain", "t"), "consumeType", "CONSUME_ACTIVELY"))
	idle := start(t, []*nodetest.Node{n}, "standby", pushing("g", "t:paid"))
	want(t, "pulled", pulled(reader.conns[0], pulling("g", 0, 0)), 3)
	await("[reader push g t 3] remoting paid", "[reader pull plain t 0] remoting *", "[standby push g t 0] remoting paid")

	reader.conns[0].Must(remoting.CommitOffset, nil, "consumerGroup", "g", "topic", "t", "queueId", "0", "commitOffset", "2")
	reader.conns[0].Must(remoting.UnregisterClient, nil, "clientID", "reader", "consumerGroup", "plain")
	idle.kill()
	await("[reader push g t 1] remoting paid")
}
