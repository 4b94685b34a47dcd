package server_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/cluster/backup"
	"github.com/ferrymq/ferry/internal/archive"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/nodetest"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// topicOnEachShard makes the topics t0, t1 and so on, and sends some messages to each.
func topicOnEachShard(t *testing.T, c *nodetest.Cluster, shards uint32) (sent [][]*apipb.Message) {
	for shard := range shards {
		name := fmt.Sprint("t", shard)
		_, err := c.Nodes[0].Admin().CreateTopic(c.Context(), &apipb.TopicRequest{Name: name, Shard: &shard})
		check(t, err)
		sent = append(sent, nodetest.Messages(name, 5+int(shard)))
		c.Nodes[0].Send(name, sent[shard]...)
	}
	return sent
}

// expectExactly has a new group read a topic that holds some messages, and no others.
func expectExactly(t *testing.T, n *nodetest.Node, topic, group string, sent []*apipb.Message) {
	t.Helper()
	got := nodetest.Bodies(n.Take(topic, group, len(sent), time.Hour))
	if stored := n.Topic(topic).NextOffset; int(stored) != len(sent) || !slices.EqualFunc(got, sent, func(body string, m *apipb.Message) bool { return body == string(m.Body) }) {
		t.Fatalf("%s has %d messages, not %d, and gave %v", topic, stored, len(sent), got)
	}
}

// awaitReplicas waits until each shard has settled on some number of nodes.
func awaitReplicas(c *nodetest.Cluster, via *nodetest.Node, count int) (shards []*apipb.Shard) {
	c.Eventually(func() error {
		admin, err := via.Running.AwaitAdmin(c.Context())
		if err != nil {
			return err
		}
		list, err := admin.ListShards(c.Context(), &apipb.Empty{})
		if shards = list.GetShards(); slices.ContainsFunc(shards, func(s *apipb.Shard) bool { return !s.Settled || s.Leader == "" || len(s.Replicas) != count }) {
			return fmt.Errorf("the shards are %v", shards)
		}
		return err
	})
	return shards
}

// spreadSingly leaves each shard one replica, on a node of its own, and returns those nodes.
func spreadSingly(t *testing.T, c *nodetest.Cluster) (hosts []*nodetest.Node) {
	_, err := c.Nodes[0].Admin().RebalanceShards(c.Context(), &apipb.RebalanceRequest{Replicas: new(uint32(1))})
	check(t, err)
	for _, shard := range awaitReplicas(c, c.Nodes[0], 1) {
		hosts = append(hosts, c.Nodes[slices.IndexFunc(c.Nodes, func(n *nodetest.Node) bool { return n.Name == shard.Replicas[0] })])
	}
	c.Eventually(func() error {
		for _, n := range c.Nodes {
			if held := n.Running.Replicas().List(); len(held) > 2 || len(held) == 2 && !slices.Contains(hosts, n) {
				return fmt.Errorf("%s has yet to delete a replica", n.Name)
			}
		}
		return nil
	})
	return hosts
}

func TestLongASplitClusterIsBackedUpRestoredAndGrown(t *testing.T) {
	t.Parallel()
	var full sync.Map
	c := nodetest.StartSharded(t, 3, 2, func(name string, tuning *cluster.Tuning) {
		tuning.DiskUsage = func() (used, available int64) {
			if _, isFull := full.Load(name); isFull {
				return 19 << 30, 1 << 30
			}
			return 0, 20 << 30
		}
	})
	sent := topicOnEachShard(t, c, 2)
	c.Nodes[0].Send("t1", &apipb.Message{Id: "timer", Body: []byte("timer"), DelayMs: new(time.Hour.Milliseconds())})
	t.Run("metrics", func(t *testing.T) { expectMetricsToAddUp(t, c, sent) })

	hosts := spreadSingly(t, c)
	data := backUp(t, hosts[0])
	full.Store(hosts[1].Name, true)
	_, err := hosts[0].Admin().Send(c.Context(), &apipb.SendRequest{Topic: "t1", Messages: nodetest.Messages("refused", 1)})
	if fault.CodeOf(err) != apipb.Code_DISK_FULL || !strings.HasPrefix(err.Error(), "shard 1: ") {
		t.Fatalf("a send to the shard on a full node gave %v", err)
	}
	hosts[1].Send("t0", nodetest.Messages("later", 1)...)
	hosts[1].Crash()
	if _, err := openBackup(t, hosts[0], 300*time.Millisecond); !strings.Contains(fmt.Sprint(err), "shard 1 cannot be backed up") {
		t.Fatalf("with a shard down, the backup gave %v", err)
	}
	if found := inspect(t, hosts[1].Dir); len(found.Findings) > 0 || len(found.Replicas) != 2 || found.Replicas[0].Shard != 1 {
		t.Fatalf("its node's folder has %+v", found)
	}
	for _, n := range c.Reachable() {
		n.Crash()
	}

	opened, err := archive.NewReader(bytes.NewReader(data))
	check(t, err)
	plan, err := backup.PlanRestore(opened, time.Now())
	if err != nil || plan.Topics != 2 || plan.Messages != 11 || plan.TimersPending != 1 || !slices.Equal(plan.TimerTopics, []string{"t1"}) {
		t.Fatalf("the backup holds %+v, %v", plan, err)
	}
	again, _ := restore(t, bytes.NewReader(data), time.Now(), true)
	one := again.Nodes[0]
	expectExactly(t, one, "t0", "first", sent[0])
	if topic := one.Topic("t1"); topic.TimersPending != 1 || !topic.TimersHeld {
		t.Fatalf("the timer is not held: %v", topic)
	}
	again.Join()
	_, err = one.Admin().RebalanceShards(again.Context(), &apipb.RebalanceRequest{Replicas: new(uint32(2))})
	check(t, err)
	awaitReplicas(again, one, 2)
	expectExactly(t, again.Nodes[1], "t1", "second", sent[1])
	again.Verify()
}

// expectMetricsToAddUp wants a cluster with a replica of two shards on each of three nodes.
func expectMetricsToAddUp(t *testing.T, c *nodetest.Cluster, sent [][]*apipb.Message) {
	for shard := range sent {
		c.Nodes[0].Take(fmt.Sprint("t", shard), "counted", 1, time.Hour)
	}
	want := map[string]float64{
		"ferry_topics{shard=catalog}": 2, "ferry_ready{}": 3, "ferry_timers_pending{shard=1}": 1,
		"ferry_group_backlog{group=counted shard=0}": 5, "ferry_group_backlog{group=counted shard=1}": 6,
		"ferry_is_leader{shard=0}": 1, "ferry_is_leader{shard=catalog}": 1, "ferry_replica_ready{shard=1}": 3,
		"ferry_messages_sent_total{shard=0}": 3 * 5, "ferry_shard_replicas{shard=1}": 3 * 3,
	}
	c.Eventually(func() error {
		sums := map[string]float64{}
		for _, n := range c.Nodes {
			families, err := n.Running.Metrics().Registry.Gather()
			check(t, err)
			for _, family := range families {
				for _, series := range family.Metric {
					var labels []string
					for _, label := range series.Label {
						labels = append(labels, label.GetName()+"="+label.GetValue())
					}
					sums[family.GetName()+"{"+strings.Join(labels, " ")+"}"] += series.GetGauge().GetValue() + series.GetCounter().GetValue()
				}
			}
		}
		for series, sum := range want {
			if sums[series] != sum {
				return fmt.Errorf("%s adds up to %v, not %v", series, sums[series], sum)
			}
		}
		if _, found := sums["ferry_topics{shard=0}"]; found {
			return fmt.Errorf("a shard counts its %v topics too", sums["ferry_topics{shard=0}"])
		}
		return nil
	})
}
