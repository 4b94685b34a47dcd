package server

import (
	"runtime"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/fsm/query"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/replicas"
	"github.com/ferrymq/ferry/internal/shardid"
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	buildInfo    = gauge("ferry_build_info", "Always 1.", "version", "go_version")
	isReady      = gauge("ferry_ready", "1 while this node is a caught-up member that knows a leader.")
	hasLeader    = gauge("ferry_has_leader", "1 if this node knows a leader.")
	isLeader     = gauge("ferry_is_leader", "1 if this node leads.")
	appliedIndex = gauge("ferry_applied_index", "The last Raft entry that this node applied.")
	memberUp     = gauge("ferry_member_up", "1 if a member has lately answered this leader.", "member")
	memberLag    = gauge("ferry_member_lag_entries", "Raft entries that this leader has applied, and a member has not.", "member")

	replicaReady  = gauge("ferry_replica_ready", "1 while this node's replica has caught up and knows a leader.")
	shardReplicas = gauge("ferry_shard_replicas", "How many replicas a shard has, by this node's catalog.", "shard")

	topicCount        = gauge("ferry_topics", "Topics that exist.")
	groupCount        = gauge("ferry_groups", "Groups that exist.")
	broadcastClients  = gauge("ferry_broadcast_clients", "Clients that broadcast groups keep a place for.")
	classicConsumers  = gauge("ferry_classic_consumers", "Classic consumers, counted in each of their groups.")
	queueLocks        = gauge("ferry_queue_locks", "Queues that orderly classic consumers have locked.")
	liteSubscriptions = gauge("ferry_lite_subscriptions", "Subscriptions to lite topics.")
	liteTombstones    = gauge("ferry_lite_tombstones", "Evictions from exclusive lite topics that have not expired.")
	liteTopics        = gauge("ferry_lite_topics", "Lite topics that exist.")
	undecided         = gauge("ferry_transactions_undecided", "Transactions neither committed nor rolled back, the parked ones among them.")
	parked            = gauge("ferry_transactions_parked", "Undecided transactions that producers are no longer asked about.")
	oldestUndecided   = gauge("ferry_transactions_oldest_seconds", "How long ago the oldest undecided transaction began, or 0.")

	timersPending = gauge("ferry_timers_pending", "Delayed messages that have not fired.")
	timersOverdue = gauge("ferry_timers_overdue_seconds", "How long ago the earliest pending timer of a topic that is not paused fell due, or 0.")
	timersPaused  = gauge("ferry_timers_paused", "Pending timers of the topics whose firing is paused.")
	topicsPaused  = gauge("ferry_topics_paused", "Topics whose firing is paused.")

	lookupBytes     = gauge("ferry_lookup_index_bytes", "The size of the index of ids and keys.")
	lookupUnindexed = gauge("ferry_lookup_unindexed_bytes", "How much of the commit log that index has yet to cover.")

	scheduleCount    = gauge("ferry_schedules", "Schedules that exist.")
	schedulesOverdue = gauge("ferry_schedules_overdue_seconds", "How long ago the earliest unfired tick of a schedule that is not paused fell due, or 0.")
)

// stateCollector measures the replicated state at each scrape, so its gauges
// cannot drift. It leaves out what it cannot measure, since a zero would mislead.
type stateCollector struct{ *Node }

// Describe sends no descriptors, which makes this an unchecked collector.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(into chan<- prometheus.Metric) {
	out, root := scrape(into), c.replicas.Root()
	out.emit(buildInfo, 1, c.config.Version, runtime.Version())
	out.emit(isReady, metrics.OneIf(c.Ready() == nil))
	if root != nil {
		for _, placement := range root.FSM().Sharding().GetPlacements() {
			if placement.Serving {
				out.emit(shardReplicas, float64(len(placement.Replicas)), shardid.Label(placement.Shard))
			}
		}
	}
	hosted := c.replicas.List()
	split := isSplit(hosted)
	for _, replica := range hosted {
		metrics.Labelled(replicaCollector{replica.Node, split}, replica.Shard, split).Collect(into)
	}
}

// hosted is for metrics.Set.ShowOnly.
func (c stateCollector) hosted() (ids []uint32, split bool) {
	all := c.replicas.List()
	for _, replica := range all {
		ids = append(ids, replica.Shard)
	}
	return ids, isSplit(all)
}

func isSplit(hosted []replicas.Replica) bool {
	return slices.ContainsFunc(hosted, func(replica replicas.Replica) bool { return replica.Shard != 0 })
}

// replicaCollector measures one replica, which is nil while it is stopped. In a split cluster only a
// group's leader reports what the group holds, so that a sum over all nodes counts everything once.
type replicaCollector struct {
	replica *cluster.Node
	split   bool
}

func (replicaCollector) Describe(chan<- *prometheus.Desc) {}

func (c replicaCollector) Collect(into chan<- prometheus.Metric) {
	out, replica := scrape(into), c.replica
	if c.split {
		out.emit(replicaReady, metrics.OneIf(replica != nil && replica.Ready() == nil))
	}
	if replica == nil {
		out.emit(hasLeader, 0)
		out.emit(isLeader, 0)
		return
	}
	leadership, catalog := replica.Leadership(), replica.ShardID() == shardid.Catalog
	out.raft(replica, leadership)
	if !catalog {
		indexBytes, unindexed := replica.FSM().KeyIndex().Usage()
		out.emit(lookupBytes, float64(indexBytes))
		out.emit(lookupUnindexed, float64(unindexed))
	}
	if c.split && !leadership.Local {
		return
	}
	if gauges, err := replica.FSM().Query().Gauges(); err == nil {
		if catalog || !c.split {
			out.emit(topicCount, float64(gauges.Topics))
			out.emit(groupCount, float64(gauges.Groups))
		}
		if !catalog {
			out.sizes(gauges)
		}
	}
	if !catalog {
		out.transactions(replica)
		out.timers(replica)
		out.schedules(replica)
		out.groups(replica)
		out.retention(replica)
		out.dedup(replica)
	}
}

// scrape receives the gauges of one collection.
type scrape chan<- prometheus.Metric

func (out scrape) emit(desc *prometheus.Desc, value float64, labels ...string) {
	if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
		out <- metric
	}
}

func (out scrape) raft(replica *cluster.Node, leadership cluster.Leadership) {
	one := map[bool]float64{true: 1}
	out.emit(hasLeader, one[leadership.LeaderID != ""])
	out.emit(isLeader, one[leadership.Local])
	out.emit(appliedIndex, float64(replica.FSM().Applied()))
	for _, lag := range replica.Lags() {
		out.emit(memberUp, one[lag.Up], lag.Name)
		out.emit(memberLag, float64(lag.Entries), lag.Name)
	}
}

func (out scrape) sizes(gauges query.Gauges) {
	out.emit(broadcastClients, float64(gauges.BroadcastClients))
	out.emit(classicConsumers, float64(gauges.ClassicConsumers))
	out.emit(queueLocks, float64(gauges.QueueLocks))
	out.emit(timersPending, float64(gauges.TimersPending))
	out.emit(scheduleCount, float64(gauges.Schedules))
	out.emit(liteSubscriptions, float64(gauges.LiteSubscriptions))
	out.emit(liteTombstones, float64(gauges.LiteTombstones))
	out.emit(liteTopics, float64(gauges.LiteTopics))
	out.emit(undecided, float64(gauges.Transactions))
	out.emit(parked, float64(gauges.Parked))
}

func (out scrape) transactions(replica *cluster.Node) {
	oldest, _, err := replica.FSM().Query().Transactions(&apipb.TransactionsRequest{Limit: 1}, func(string) bool { return true })
	if err != nil {
		return
	}
	var age int64
	if len(oldest) > 0 {
		age = max(replica.Now()-oldest[0].StoredMs, 0)
	}
	out.emit(oldestUndecided, seconds(age))
}

func (out scrape) timers(replica *cluster.Node) {
	lag, err := replica.FSM().Query().TimerLag(replica.Now())
	if err != nil {
		return
	}
	out.emit(timersOverdue, seconds(lag.OverdueMillis))
	out.emit(timersPaused, float64(lag.Paused))
	out.emit(topicsPaused, float64(lag.PausedTopics))
}

func (out scrape) schedules(replica *cluster.Node) {
	if next, err := replica.FSM().Query().NextTick(); err == nil {
		out.emit(schedulesOverdue, seconds(max(replica.Now()-next, 0)))
	}
}

func seconds(millis int64) float64 { return float64(millis) / 1000 }
