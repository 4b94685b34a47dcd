package importer_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/adminclient"
	"github.com/ferrymq/ferry/internal/importer"
	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/importer/sourcetest"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
	"github.com/ferrymq/ferry/transport/remoting/remotingtest"
)

// rig is a Ferry cluster and a source, on one clock.
type rig struct {
	*nodetest.Cluster
	t      *testing.T
	node   *nodetest.Node
	admin  apipb.AdminClient
	source *sourcetest.Cluster
	broker *sourcetest.Broker
}

// newRig gives the source one broker, with the topic orders in two queues, and the group billing.
func newRig(t *testing.T, nodes int) *rig {
	t.Parallel()
	return rigOn(t, nodetest.Start(t, nodes))
}

func rigOn(t *testing.T, c *nodetest.Cluster) *rig {
	r := &rig{Cluster: c, t: t}
	r.node = r.Nodes[0]
	var addresses []string
	for _, node := range r.Nodes {
		addresses = append(addresses, node.Address)
	}
	admin, err := adminclient.New(adminclient.Config{Servers: addresses, Timeout: nodetest.Timeout})
	r.must(err)
	t.Cleanup(admin.Close)
	r.admin = admin
	r.replaceSource()
	return r
}

func (r *rig) replaceSource() {
	r.source = sourcetest.Start(r.t, sourcetest.Options{Now: r.Now})
	r.broker = r.addBroker("broker-a")
}

func (r *rig) addBroker(name string) *sourcetest.Broker {
	b := r.source.AddBroker(name)
	b.CreateTopic("orders", sourcetest.Topic{Queues: 2})
	b.CreateGroup("billing", "")
	b.Commit("billing", "orders", 0, 0)
	return b
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) importer(config importer.Config) *importer.Importer {
	config.Source = source.New(source.Config{NameServers: []string{r.source.Address}, Timeout: nodetest.Timeout})
	r.t.Cleanup(config.Source.Close)
	if config.Ferry == nil {
		config.Ferry = r.admin
	}
	return importer.New(config)
}

// run is one `ferry import`.
func (r *rig) run(config importer.Config) *importer.Report {
	r.t.Helper()
	return r.finish(r.importer(config))
}

func (r *rig) finish(im *importer.Importer) *importer.Report {
	r.t.Helper()
	r.must(im.Pass(r.Context()))
	report, err := im.Compare(r.Context())
	r.must(err)
	return report
}

// importAll is a run that must be complete.
func (r *rig) importAll() *importer.Report {
	r.t.Helper()
	report := r.run(importer.Config{})
	if !report.Complete() {
		r.t.Fatalf("the import is not complete: %+v", report)
	}
	return report
}

func message(topic string, queue int32, body string, properties ...string) remoting.Message {
	return remoting.Message{Topic: topic, Queue: queue, Body: []byte(body), Properties: remoting.NewProperties(properties...)}
}

// send puts messages in queue 0 of orders.
func (r *rig) send(bodies ...string) {
	for _, body := range bodies {
		r.broker.Send(message("orders", 0, body))
	}
}

// drain takes and acks all that a group can get now.
func (r *rig) drain(topic, group string) (all []*apipb.Delivery) {
	r.t.Helper()
	for {
		got := r.node.Receive(&apipb.ReceiveRequest{Topic: topic, Group: group, MaxMessages: 1000, InvisibleMs: time.Hour.Milliseconds()})
		if len(got) == 0 {
			return all
		}
		r.node.Ack(group, got...)
		all = append(all, got...)
	}
}

// awaitTimers waits until only some of a topic's timers are pending.
func (r *rig) awaitTimers(topic string, pending uint64) {
	r.t.Helper()
	r.Eventually(func() error {
		if got := r.node.Topic(topic).TimersPending; got != pending {
			return fmt.Errorf("%s has %d timers pending, want %d", topic, got, pending)
		}
		return nil
	})
}

// named gives each delivery as its body and its attempt.
func named(deliveries []*apipb.Delivery) (names []string) {
	for _, delivery := range deliveries {
		names = append(names, fmt.Sprintf("%s#%d", delivery.Message.Body, delivery.Attempt))
	}
	return names
}

// wantOwed drains a group, and wants these deliveries in any order.
func (r *rig) wantOwed(topic, group, want string) {
	r.t.Helper()
	if got := slices.Sorted(slices.Values(named(r.drain(topic, group)))); !slices.Equal(got, slices.Sorted(strings.FieldsSeq(want))) {
		r.t.Fatalf("%s got %v of %s, want [%s]", group, got, topic, want)
	}
}

func (r *rig) wantCopied(report *importer.Report, want *apipb.ImportCounts) {
	r.t.Helper()
	if got := report.Copied; got.Messages != want.Messages || got.Timers != want.Timers || got.Retries != want.Retries || got.DeadLetters != want.DeadLetters {
		r.t.Fatalf("copied %v, want %v", got, want)
	}
}

func (r *rig) wantCounts(report *importer.Report, want ...importer.Count) {
	r.t.Helper()
	if !slices.Equal(report.Counts, want) {
		r.t.Fatalf("the counts are %+v, want %+v", report.Counts, want)
	}
}

// wantGaps wants one gap for each text, which its fields must hold.
func (r *rig) wantGaps(report *importer.Report, texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(fmt.Sprintf("%+v", report.Gaps), text) {
			r.t.Errorf("no gap has %q", text)
		}
	}
	if len(report.Gaps) != len(texts) || r.t.Failed() || report.Complete() {
		r.t.Fatalf("the gaps are %+v, and complete is %v; want %d", report.Gaps, report.Complete(), len(texts))
	}
}

func failWith(level int) func(*remoting.Message) int {
	return func(*remoting.Message) int { return level }
}

// queue gives the bodies in one of Ferry's queues, as a classic client reads them.
func (r *rig) queue(topic string, id int) string {
	r.t.Helper()
	classic := remotingtest.Dial(r.t, r.node)
	var bodies []string
	for _, message := range classic.Messages(classic.Must(remoting.LitePullMessage, nil,
		"consumerGroup", "reader", "topic", topic, "queueId", fmt.Sprint(id), "queueOffset", "0", "maxMsgNums", "32",
		"sysFlag", fmt.Sprint(remoting.PullFilters|remoting.PullLite), "subscription", "*", "expressionType", "TAG")) {
		bodies = append(bodies, string(message.Body))
	}
	return strings.Join(bodies, " ")
}
