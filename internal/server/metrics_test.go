package server_test

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/rmqpb"
	"github.com/ferrymq/ferry/internal/security/certs"
)

// awaitSeries waits until a node's page has each line, which is given without "ferry_".
func awaitSeries(c *nodetest.Cluster, n *nodetest.Node, lines ...string) {
	for _, line := range lines {
		c.Eventually(func() error { return fetch(n.HTTPAddress, "/metrics", http.StatusOK, "\nferry_"+line+"\n") })
	}
}

func TestEveryNodeCountsWhatBecomesOfMessages(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	n, messages := c.Follower(), nodetest.Messages("m", 6)
	messages[5].DelayMs = new(time.Minute.Milliseconds())
	n.CreateGroup("g", &apipb.GroupConfig{MaxAttempts: new(uint32(2))})
	n.Send("t", messages...)
	n.Send("t", messages[0])
	if _, err := n.Admin().PauseTimers(c.Context(), &apipb.PauseRequest{Topic: "t", Paused: true}); err != nil {
		t.Fatal(err)
	}
	taken := n.Take("t", "g", 5, 10*lease)
	n.Ack("g", taken[:2]...)
	n.Ack("g", taken[0])
	n.ChangeInvisible("g", taken[2], 0)
	n.ChangeInvisible("g", n.Take("t", "g", 1, lease)[0], 0)
	c.Advance(time.Hour)

	for _, n := range c.Nodes {
		awaitSeries(c, n,
			"messages_sent_total 6", "messages_delivered_total 6", "messages_redelivered_total 1", "messages_acked_total 2", "messages_dead_lettered_total 1",
			`group_backlog{group="g"} 2`, `group_dead_letters{group="g"} 1`, "backlog 2", "dead_letters 1", "groups_omitted 0",
			"timers_paused 1", "topics_paused 1", "timers_overdue_seconds 0", "ready 1")
		c.Eventually(func() error {
			if age := n.Metric("ferry_group_oldest_age_seconds"); age < 3600 || age > 7200 {
				return fmt.Errorf("on %s, a message of an hour ago is %v s old", n.Name, age)
			}
			return nil
		})
	}
}

func TestLongAMemberThatIsCutOffAndATimerThatIsOverdueShow(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 3)
	leader, cutOff := c.Leader(), c.Follower()
	label := `{member="` + cutOff.Name + `"} `
	awaitSeries(c, leader, "member_up"+label+"1", "member_lag_entries"+label+"0")

	cutOff.Isolate()
	leader.Send("t", &apipb.Message{Id: "timer", Body: []byte("x"), DelayMs: new(time.Minute.Milliseconds())})
	awaitSeries(c, c.Leader(), "member_up"+label+"0")
	awaitSeries(c, cutOff, "ready 0")
	if c.Leader().Metric("ferry_member_lag_entries", cutOff.Name) == 0 {
		t.Error("a member that missed a send does not lag")
	}
	cutOff.Heal()
	awaitSeries(c, c.Leader(), "member_up"+label+"1", "member_lag_entries"+label+"0")

	// With no leader, nothing fires.
	c.AwaitMetric("ferry_timers_pending", 1)
	for _, n := range c.Nodes {
		n.Isolate()
		n.Stop()
	}
	c.Advance(time.Hour)
	cutOff.Start()
	if overdue := cutOff.Metric("ferry_timers_overdue_seconds"); overdue < 3500 || overdue > 7200 {
		t.Errorf("a timer of an hour ago is %v s overdue", overdue)
	}
}

func TestCallsAreCountedByMethodAndCode(t *testing.T) {
	t.Parallel()
	c := nodetest.Start(t, 1)
	n := c.Leader()
	conn := dialPlaintext(t, n.Address)
	admin, rocketMQ := apipb.NewAdminClient(conn), rmqpb.NewMessagingServiceClient(conn)
	// Each outcome is checked below.
	_, _ = admin.Send(c.Context(), &apipb.SendRequest{Topic: "t", Messages: nodetest.Messages("m", 2)})
	_, _ = admin.Send(c.Context(), &apipb.SendRequest{Topic: "no spaces", Messages: nodetest.Messages("m", 1)})
	_, _ = rocketMQ.SendMessage(c.Context(), &rmqpb.SendMessageRequest{})
	_ = conn.Invoke(c.Context(), "/ferry.v1.Admin/Invented", &apipb.Empty{}, &apipb.Empty{})
	stream, err := rocketMQ.ReceiveMessage(c.Context(), &rmqpb.ReceiveMessageRequest{BatchSize: 1})
	if err != nil {
		t.Fatal(err)
	}
	refusal, err := stream.Recv()
	if err != nil || refusal.GetStatus().GetCode() == rmqpb.Code_OK {
		t.Fatalf("a receive from no topic gave %v, %v", refusal, err)
	}
	awaitSeries(c, n,
		`calls_total{code="OK",method="Send",service="Admin"} 1`,
		`calls_total{code="ILLEGAL_TOPIC",method="Send",service="Admin"} 1`,
		`call_duration_seconds_count{method="Send",service="Admin"} 2`,
		`calls_total{code="MESSAGE_CORRUPTED",method="SendMessage",service="MessagingService"} 1`,
		`calls_total{code="`+refusal.GetStatus().Code.String()+`",method="ReceiveMessage",service="MessagingService"} 1`)
	if calls := n.Metric("ferry_calls_total"); calls != 4 {
		t.Errorf("%v calls were counted; one to a method that does not exist must make no label", calls)
	}
}

func TestTheDocsAndTheAlertsNameTheMetricsThatExist(t *testing.T) {
	t.Parallel()
	// Some series exist only with a certificate, a leadership, a call, a group, a message past its retention and a refused client.
	config := loopbackConfig(t)
	issued, err := certs.Init(certs.Order{Dir: t.TempDir(), Hosts: []string{"127.0.0.1"}, Life: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	config.TLSCert, config.TLSKey = issued[0].Cert, issued[0].Key
	n := start(t, config)
	admin := apipb.NewAdminClient(dialPlaintext(t, n.Address()))
	if _, err = admin.InitCluster(t.Context(), &apipb.Empty{}); err == nil {
		_, err = admin.CreateGroup(t.Context(), &apipb.GroupRequest{Name: "g"})
	}
	if err == nil {
		_, err = admin.CreateTopic(t.Context(), &apipb.TopicRequest{Name: "t", Config: &apipb.TopicConfig{RetentionMs: new(int64(1))}})
	}
	if err == nil {
		_, err = admin.Send(t.Context(), &apipb.SendRequest{Topic: "t", Messages: nodetest.Messages("m", 1)})
	}
	if err == nil {
		_, err = rmqpb.NewMessagingServiceClient(dialPlaintext(t, n.Address())).QueryRoute(t.Context(), &rmqpb.QueryRouteRequest{})
	}
	for topic := new(apipb.Topic); err == nil && topic.Holder.GetOverdue() == 0; {
		topic, err = admin.DescribeTopic(t.Context(), &apipb.Name{Name: "t"})
	}
	families, gatherErr := n.Metrics().Registry.Gather()
	if err != nil || gatherErr != nil {
		t.Fatal(err, gatherErr)
	}
	read := func(path string) string {
		content, err := os.ReadFile("../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}

	page := read("docs/monitoring.md")
	existing := []string{"ferry_metrics_hidden"}                               // It depends on the reader, so no registry of the node has it.
	existing = append(existing, "ferry_replica_ready", "ferry_shard_replicas") // Only a split cluster has these.
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "ferry_") {
			continue
		}
		existing = append(existing, family.GetName(), family.GetName()+"_bucket", family.GetName()+"_count")
		if family.Metric[0].Histogram == nil {
			existing = existing[:len(existing)-2]
		}
		var labels []string
		for _, label := range family.Metric[0].Label {
			labels = append(labels, label.GetName())
		}
		if entry := strings.TrimSuffix("`"+family.GetName()+"{"+strings.Join(labels, ",")+"}", "{}") + "`"; !strings.Contains(page, entry) {
			t.Errorf("docs/monitoring.md leaves out %s", entry)
		}
	}
	pages, _ := os.ReadDir("../../docs")
	paths := []string{"README.md", "packaging/alerts.yml"}
	for _, entry := range pages {
		if strings.HasSuffix(entry.Name(), ".md") {
			paths = append(paths, "docs/"+entry.Name())
		}
	}
	for _, path := range paths {
		for _, name := range regexp.MustCompile(`\bferry_[a-z][a-z_]*`).FindAllString(read(path), -1) {
			if !slices.Contains(existing, name) {
				t.Errorf("%s names %s, which no node serves", path, name)
			}
		}
	}
}
