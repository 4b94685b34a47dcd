package server

import (
	"runtime"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ferrymq/ferry/cluster"
	"github.com/ferrymq/ferry/internal/pb/apipb"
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
// are right on every node and cannot drift. It leaves out what it cannot measure,
// since a zero would mislead.
type stateCollector struct {
	version string
	// replica returns nil during a repair.
	replica func() *cluster.Node
}

// Describe sends no descriptors, which makes this an unchecked collector.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(metrics chan<- prometheus.Metric) {
	out := scrape(metrics)
	out.emit(buildInfo, 1, c.version, runtime.Version())
	replica := c.replica()
	if replica == nil {
		for _, desc := range []*prometheus.Desc{isReady, hasLeader, isLeader} {
			out.emit(desc, 0)
		}
		return
	}
	out.raft(replica)
	out.sizes(replica)
	out.transactions(replica)
	out.timers(replica)
	out.schedules(replica)
	out.groups(replica)
	out.retention(replica)
	out.dedup(replica)
	indexBytes, unindexed := replica.FSM().KeyIndex().Usage()
	out.emit(lookupBytes, float64(indexBytes))
	out.emit(lookupUnindexed, float64(unindexed))
}

// scrape receives the gauges of one collection.
type scrape chan<- prometheus.Metric

func (out scrape) emit(desc *prometheus.Desc, value float64, labels ...string) {
	if metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil {
		out <- metric
	}
}

func (out scrape) raft(replica *cluster.Node) {
	leadership, one := replica.Leadership(), map[bool]float64{true: 1}
	out.emit(isReady, one[replica.Ready() == nil])
	out.emit(hasLeader, one[leadership.LeaderID != ""])
	out.emit(isLeader, one[leadership.Local])
	out.emit(appliedIndex, float64(replica.FSM().Applied()))
	for _, lag := range replica.Lags() {
		out.emit(memberUp, one[lag.Up], lag.Name)
		out.emit(memberLag, float64(lag.Entries), lag.Name)
	}
}

func (out scrape) sizes(replica *cluster.Node) {
	gauges, err := replica.FSM().Query().Gauges()
	if err != nil {
		return
	}
	out.emit(topicCount, float64(gauges.Topics))
	out.emit(groupCount, float64(gauges.Groups))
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
