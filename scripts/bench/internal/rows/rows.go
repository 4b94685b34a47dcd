// Package rows holds the workloads, each written once for every system. A row
// reads back what was acknowledged, outside its timed part, and fails if any of
// it is lost or changed. Only one row may run at a time, since they share the machine.
package rows

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// NATS's two ways to send batches.
const (
	async     = "async"
	fastBatch = "fast batch"
)

// Row is a workload.
type Row struct {
	Name, About string
	// Kinds are the systems that the row applies to.
	Kinds []system.Kind
	// MaxRounds caps a slow row. It is 0 for the others.
	MaxRounds int
	// Batches means that NATS is tried both ways.
	Batches bool
	// Classic means that it uses the remoting protocol.
	Classic bool
	// GoClient means that Ferry is driven by its own client, as NATS always is.
	GoClient bool
	run      func(context.Context, *Trial) error
}

var (
	brokers         = []system.Kind{system.Ferry, system.NATS, system.RocketMQ}
	senders         = []system.Kind{system.Ferry, system.NATS, system.RocketMQ, system.Bare}
	remotingServers = []system.Kind{system.Ferry, system.RocketMQ}
	goServers       = []system.Kind{system.Ferry, system.NATS}
	onlyFerry       = []system.Kind{system.Ferry}
)

// All lists the rows in the order of running, the slow ones last. Failover is
// the last for RocketMQ, which stays up from row to row.
var All = []Row{
	{Name: "fsync", About: "append 1 KiB and fdatasync", Kinds: []system.Kind{system.Disk}, run: fsync},
	{Name: "send-1", About: "one sender", Kinds: senders, run: send(1, 1)},
	{Name: "send-64", About: "64 in flight", Kinds: senders, run: send(64, 1)},
	{Name: "send-256", About: "256 in flight, and the cluster's memory", Kinds: senders, run: send(256, 1)},
	{Name: "send-follower", About: "256 in flight through a follower, against the leader's rate", Kinds: onlyFerry, run: sendViaFollower},
	{Name: "send-batch", About: "16 batches of 100 in flight", Kinds: senders, Batches: true, run: send(bulkInFlight, bulkBatch)},
	{Name: "consume-batch", About: "drain a backlog, with acks in batches", Kinds: brokers, run: consume(batchConsumers, 50_000)},
	{Name: "consume-single", About: "drain a backlog, with one ack a request", Kinds: brokers, run: consume(singleAckConsumers, 15_000)},
	{Name: "one-key", About: "drain 20,000 messages of one key with --order-batch, against none", Kinds: onlyFerry, run: oneKey},
	{Name: "end-to-end", About: "send to receive at 5,000 msg/s", Kinds: brokers, run: endToEnd},
	{Name: "timer-rate", About: "schedule timers, 256 in flight", Kinds: brokers, run: timerRate},
	{Name: "go-send-64", About: "each system's Go client, one message a call, 64 in flight", Kinds: goServers, GoClient: true, run: send(64, 1)},
	{Name: "go-send-256", About: "the same with 256 in flight", Kinds: goServers, GoClient: true, run: send(256, 1)},
	{Name: "go-consume", About: "drain a backlog with each system's Go client, one ack a message", Kinds: goServers, GoClient: true, run: consume(batchConsumers, 100_000)},
	{Name: "remoting-send", About: "a classic producer with 256 in flight, and the cluster's memory", Kinds: remotingServers, Classic: true, run: send(256, 1)},
	{Name: "remoting-push", About: "drain a backlog with a classic push consumer", Kinds: remotingServers, Classic: true, run: push},
	{Name: "timer-lateness", About: "100,000 timers due over 10 s", Kinds: brokers, MaxRounds: 2, run: timerLateness},
	{Name: "timer-memory", About: "a million pending timers", Kinds: brokers, MaxRounds: 1, run: timerMemory},
	{Name: "failover", About: "leader kill to next ack", Kinds: brokers, MaxRounds: 3, run: failover},
	{Name: "more-data", About: "send with 50,000 and 500,000 messages stored", Kinds: onlyFerry, MaxRounds: 3, run: moreData},
	{Name: "more-topics", About: "send to 100 and 1,000 topics", Kinds: onlyFerry, MaxRounds: 3, run: moreTopics},
	{Name: "many-topics", About: "checkpoints with 5,000 and 50,000 topics, all touched", Kinds: onlyFerry, MaxRounds: 1, run: manyTopics},
	{Name: "more-groups", About: "consume in 16 and 160 groups", Kinds: onlyFerry, MaxRounds: 3, run: moreGroups},
	{Name: "wan", About: "one sender and 64 in flight, with 20 ms each way between peers", Kinds: onlyFerry, MaxRounds: 3, run: wan},
	{Name: "shards-2", About: "the busiest of six nodes with two shards, against that of three with one", Kinds: onlyFerry, MaxRounds: 3, GoClient: true, run: moreShards(2, 0)},
	{Name: "shards-3", About: "the same for nine nodes and three shards", Kinds: onlyFerry, MaxRounds: 3, GoClient: true, run: moreShards(3, 0)},
	{Name: "shards-2-quota", About: "the rate of six nodes against three, when each has 15% of a core", Kinds: onlyFerry, MaxRounds: 3, GoClient: true, run: moreShards(2, nodeQuota)},
	{Name: "shards-3-quota", About: "the same for nine nodes", Kinds: onlyFerry, MaxRounds: 3, GoClient: true, run: moreShards(3, nodeQuota)},
	{Name: "shards-idle", About: "what each idle shard costs a node", Kinds: onlyFerry, MaxRounds: 1, run: idleShards},
	{Name: "shards-move", About: "sends to a shard while its replica of 2 GiB moves", Kinds: onlyFerry, MaxRounds: 1, GoClient: true, run: moveReplica},
	{Name: "large-bodies", About: "small sends beside 64 senders of 4 MiB", Kinds: onlyFerry, MaxRounds: 3, run: largeBodies},
	{Name: "background", About: "sends while a million messages are dead-lettered, redriven and expired", Kinds: onlyFerry, MaxRounds: 1, run: background},
	{Name: "overload", About: "twice the load that it can take", Kinds: onlyFerry, MaxRounds: 1, run: overload},
	{Name: "steady", About: "five minutes of sending and consuming, with retention", Kinds: onlyFerry, MaxRounds: 1, run: steady},
}

// Variants returns the client settings to try on a kind of system.
func (r Row) Variants(kind system.Kind) []string {
	if r.Batches && kind == system.NATS {
		return []string{async, fastBatch}
	}
	return []string{""}
}

// Trial is one round of one row on one system.
type Trial struct {
	Kind    system.Kind
	Variant string
	// Cluster is nil for the disk, which is probed in Dir.
	Cluster system.Cluster
	Dir     string
	// IdlePIDs are the processes of the other systems that are running.
	IdlePIDs []int
	// Duration is the length of a timed part.
	Duration time.Duration
	// Scale multiplies the fixed counts, and the long rows' times.
	Scale  float64
	Verify bool

	classic bool
	sample  report.Sample
	topics  []system.Topic
}

// Run does one trial. The error is a system.Unsupported if the system cannot run the row.
func (r Row) Run(ctx context.Context, t Trial) (report.Sample, error) {
	t.classic = r.Classic
	if server, has := t.Cluster.(system.GoClientServer); has && r.GoClient {
		t.Cluster = server.GoClient()
	}
	t.sample = report.Sample{Figures: make(map[string]float64), Series: make(map[string][]float64)}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	err := r.run(ctx, &t)
	t.closeTopics()
	return t.sample, err
}

func (t *Trial) closeTopics() {
	for _, topic := range t.topics {
		topic.Close()
	}
	t.topics = nil
}

func (t *Trial) set(figure string, value float64) { t.sample.Figures[figure] = value }

// scaled returns a count in whole batches.
func (t *Trial) scaled(count int) int {
	return max(1, int(float64(count)*t.Scale)/bulkBatch) * bulkBatch
}

// seconds scales a long row, and keeps enough seconds to compare its thirds.
func (t *Trial) seconds(full int) int { return max(3, int(float64(full)*t.Scale)) }

// warmUp is the unmeasured load before a timed part.
func (t *Trial) warmUp() time.Duration { return t.Duration / 5 }

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}

func milliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }

// setLatencies records the percentiles of some milliseconds.
func (t *Trial) setLatencies(latencies []float64) error {
	if len(latencies) == 0 {
		return fmt.Errorf("nothing was timed in %v; raise --duration", t.Duration)
	}
	t.set(report.P50, report.Percentile(latencies, 50))
	t.set(report.P99, report.Percentile(latencies, 99))
	return nil
}
