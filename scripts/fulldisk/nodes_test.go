//go:build fulldisk && linux

package fulldisk_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/internal/launch"
	"github.com/ferrymq/ferry/scripts/internal/launch/launchtest"
)

const binary = "../../bin/ferry"

var (
	must  = launchtest.Must
	probe = launch.NewProbe(nil, launchtest.Timeout)
)

// testCluster is three `ferry serve` processes on default settings, each on its own volume.
type testCluster struct {
	*adminclient.Client
	t     *testing.T
	ctx   context.Context
	nodes []*node
	ids   atomic.Int64
}

type node struct {
	*launch.Node
	volume
}

func newTestCluster(t *testing.T, kind string) *testCluster {
	r := &testCluster{t: t, ctx: t.Context()}
	for _, name := range []string{"a", "b", "c"} {
		n := &node{volume: newVolume(t, kind)}
		n.Node = launchtest.NewNode(t, binary, t.TempDir(), name)
		n.Data = filepath.Join(string(n.volume), "data")
		r.nodes = append(r.nodes, n)
	}
	_, err := launch.StartCluster(r.ctx, r.launched())
	must(t, err)
	r.Client, err = adminclient.New(adminclient.Config{Servers: launch.Addresses(r.launched()), Timeout: launchtest.Timeout})
	must(t, err)
	t.Cleanup(r.Close)
	return r
}

func (r *testCluster) launched() (nodes []*launch.Node) {
	for _, n := range r.nodes {
		nodes = append(nodes, n.Node)
	}
	return nodes
}

func (r *testCluster) run(args ...string) {
	r.t.Helper()
	_, err := launch.CLI{Binary: binary, Servers: []string{r.nodes[0].Address}}.Run(r.ctx, args...)
	must(r.t, err)
}

func (r *testCluster) eventually(check func() error) {
	r.t.Helper()
	launchtest.Eventually(r.t, r.launched(), check)
}

func (r *testCluster) awaitReady() {
	r.t.Helper()
	for _, n := range r.nodes {
		r.eventually(func() error { return probe.Ready(r.ctx, n.HTTPAddress) })
	}
}

func (r *testCluster) awaitSameState() {
	r.t.Helper()
	r.awaitReady()
	r.eventually(func() error {
		verdict, err := r.VerifyCluster(r.ctx, &apipb.Empty{})
		for _, replica := range verdict.GetReplicas() {
			if replica.Hash == "" {
				return fmt.Errorf("no hash: %v", replica)
			}
		}
		if err == nil && !verdict.Ok {
			r.t.Fatalf("the replicas differ: %v", verdict)
		}
		return err
	})
}

func (r *testCluster) leader() (leader *node) {
	r.t.Helper()
	r.eventually(func() error {
		status, err := r.ClusterStatus(r.ctx, &apipb.Empty{})
		for _, leader = range r.nodes {
			if leader.Name == status.GetLeader() {
				return nil
			}
		}
		return errors.Join(errors.New("no leader"), err)
	})
	return leader
}

func (r *testCluster) fill(nodes ...*node) {
	var fillers sync.WaitGroup
	for _, n := range nodes {
		fillers.Go(func() {
			if err := n.fill(); err != nil {
				r.t.Error(err)
			}
		})
	}
	fillers.Wait()
}

func (r *testCluster) batch(count, bytes int) []*apipb.Message {
	messages, body := make([]*apipb.Message, count), make([]byte, bytes)
	for i := range messages {
		messages[i] = &apipb.Message{Id: fmt.Sprint(r.ids.Add(1)), Body: body}
	}
	return messages
}

func (r *testCluster) send(topic string, messages []*apipb.Message) error {
	_, err := r.Send(r.ctx, &apipb.SendRequest{Topic: topic, Messages: messages})
	return err
}

// flood sends from several callers until each is refused, and counts what was accepted.
func (r *testCluster) flood(topic string, callers, batchSize int) (accepted int) {
	var senders sync.WaitGroup
	var count atomic.Int64
	for range callers {
		senders.Go(func() {
			err := r.send(topic, r.batch(batchSize, 1<<10))
			for ; err == nil; err = r.send(topic, r.batch(batchSize, 1<<10)) {
				count.Add(int64(batchSize))
			}
			if fault.CodeOf(err) != apipb.Code_DISK_FULL || !strings.Contains(err.Error(), "disk-watermark") {
				r.t.Errorf("a send failed with %v: %v", fault.CodeOf(err), err)
			}
		})
	}
	senders.Wait()
	launchtest.ExpectRunning(r.t, r.launched())
	return int(count.Load())
}

// consume receives and acks until it has seen count distinct messages.
func (r *testCluster) consume(topic string, count int) {
	r.t.Helper()
	seen := map[string]bool{}
	r.eventually(func() error {
		for len(seen) < count {
			received, err := r.Receive(r.ctx, &apipb.ReceiveRequest{Topic: topic, Group: "g", MaxMessages: 500, InvisibleMs: 2 * launchtest.Timeout.Milliseconds()})
			must(r.t, err)
			if len(received.Deliveries) == 0 {
				return fmt.Errorf("received %d of %d messages from %s", len(seen), count, topic)
			}
			ack := &apipb.AckRequest{Topic: topic, Group: "g"}
			for _, delivery := range received.Deliveries {
				seen[delivery.Message.Id], ack.Handles = true, append(ack.Handles, delivery.Handle)
			}
			acked, err := r.Ack(r.ctx, ack)
			must(r.t, err)
			for _, result := range acked.Results {
				must(r.t, fault.Decode(result))
			}
		}
		return nil
	})
}
