package node

import "github.com/prometheus/client_golang/prometheus"

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	hasLeader         = gauge("ferry_has_leader", "1 if this node knows a leader.")
	isLeader          = gauge("ferry_is_leader", "1 if this node leads.")
	appliedIndex      = gauge("ferry_applied_index", "The last Raft entry that this node applied.")
	topicCount        = gauge("ferry_topics", "Topics that exist.")
	groupCount        = gauge("ferry_groups", "Groups that exist.")
	timersPending     = gauge("ferry_timers_pending", "Delayed messages that have not fired.")
	liteSubscriptions = gauge("ferry_lite_subscriptions", "Subscriptions to lite topics.")
	liteTombstones    = gauge("ferry_lite_tombstones", "Evictions from exclusive lite topics that have not expired.")
	liteTopics        = gauge("ferry_lite_topics", "Lite topics that exist.")
	undecided         = gauge("ferry_transactions_undecided", "Transactions neither committed nor rolled back, the parked ones among them.")
	parked            = gauge("ferry_transactions_parked", "Undecided transactions that producers are no longer asked about.")
	groupBacklog      = gauge("ferry_group_backlog", "Messages visible to a group, neither acked nor dead-lettered.", "group")
)

// stateCollector measures the replicated state at each scrape, so its gauges
// are true on every node and cannot drift.
type stateCollector struct{ node *Node }

// Describe names nothing, which tells the registry not to check.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (c stateCollector) Collect(out chan<- prometheus.Metric) {
	emit := func(desc *prometheus.Desc, value uint64, labels ...string) {
		metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
		if err == nil {
			out <- metric
		}
	}
	replica := c.node.Cluster()
	if replica == nil {
		emit(hasLeader, 0)
		emit(isLeader, 0)
		return
	}
	leadership, one := replica.Leadership(), map[bool]uint64{true: 1}
	emit(hasLeader, one[leadership.LeaderID != ""])
	emit(isLeader, one[leadership.Local])
	emit(appliedIndex, replica.FSM().Applied())
	gauges, err := replica.FSM().Gauges()
	if err != nil {
		return // A missing series is truer than a zero.
	}
	emit(topicCount, uint64(gauges.Topics))
	emit(groupCount, uint64(gauges.Groups))
	emit(timersPending, gauges.TimersPending)
	emit(liteSubscriptions, gauges.LiteSubscriptions)
	emit(liteTombstones, gauges.LiteTombstones)
	emit(liteTopics, gauges.LiteTopics)
	emit(undecided, uint64(gauges.Transactions))
	emit(parked, uint64(gauges.Parked))
	for group, backlog := range gauges.Backlogs {
		emit(groupBacklog, backlog, group)
	}
}
