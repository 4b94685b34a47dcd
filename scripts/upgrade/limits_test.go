//go:build upgrade && linux

package upgrade_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/security/certs"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

// exceedOldLimits sends a new node requests that exceed the old binary's limits. Whichever node leads, the
// cluster must accept what old replicas can apply, and the rest only after the last one is upgraded.
func (r *testCluster) exceedOldLimits(name string) {
	r.t.Helper()
	if r.newest().Binary != *newBinary {
		return
	}
	config, err := certs.ToNodes(r.certs)
	must(r.t, err)
	via, err := adminclient.New(adminclient.Config{Servers: []string{r.newest().Address}, Timeout: launchtest.Timeout, TLS: config})
	must(r.t, err)
	defer via.Close()
	topic := "com.example%" + name
	send := func(messages ...*apipb.Message) error {
		_, err := via.Send(r.ctx, &apipb.SendRequest{Topic: topic, ClientId: strings.Repeat("c", limits.ClientIDBytes), Messages: messages})
		return err
	}
	receive := func(sql string) (*apipb.ReceiveResponse, error) {
		return via.Receive(r.ctx, &apipb.ReceiveRequest{Topic: topic, Group: topic, MaxMessages: 2, InvisibleMs: 60_000, SqlFilter: &sql})
	}

	x := []byte("x")
	must(r.t, send(append(nodetest.Messages("m", limits.Batch),
		&apipb.Message{Id: "labels", Body: x, Properties: map[string]string{"": strings.Repeat("v", limits.PropertyBytes)}, BornHost: "a\n"},
		&apipb.Message{Id: "nine", Body: x, Priority: new(int32(9))}, &apipb.Message{Id: "higher", Body: x, Priority: new(int32(256))})...))
	first, err := receive("TRUE")
	if must(r.t, err); len(first.Deliveries) != 2 || first.Deliveries[0].Message.Id != "nine" || first.Deliveries[1].Message.Id != "higher" {
		r.t.Fatalf("the highest priorities came as %v", first)
	}

	var keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprint(i))
	}
	_, filterErr := receive("a = 1 = TRUE")
	upgraded := !slices.ContainsFunc(r.nodes, func(n *launch.Node) bool { return n.Binary != *newBinary })
	for what, err := range map[string]error{
		"the largest body":    send(&apipb.Message{Id: "large", Body: make([]byte, limits.BodyBytes)}),
		"a timer's many keys": send(&apipb.Message{Id: "keys", Body: x, DelayMs: new(int64(1)), Keys: keys}),
		"a new form of SQL":   filterErr,
	} {
		if (err == nil) != upgraded {
			r.t.Fatalf("%s gave %v, and that every node is new is %v", what, err, upgraded)
		}
	}
}
