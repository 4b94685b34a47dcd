// Package metrics holds the counters and histograms that a node's layers
// update. Each node has its own Set, so several can share a process. All of it
// is safe for concurrent use.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Set is one node's instruments, registered in Registry. Those of a replica are shard 0's,
// unless the Set is from ForShard.
type Set struct {
	Registry *prometheus.Registry

	LeaderChanges prometheus.Counter
	// FsyncDuration times each durable write to the Raft log.
	FsyncDuration      prometheus.Histogram
	CheckpointDuration prometheus.Histogram
	TimerLateness      prometheus.Histogram
	// Corrections has the label cause.
	Corrections   *prometheus.CounterVec
	StaleRequests prometheus.Counter
	Cleanups      prometheus.Counter
	DamagedReads  prometheus.Counter
	DamageFound   prometheus.Counter
	// Repairs has the label kind.
	Repairs     *prometheus.CounterVec
	Scrubs      prometheus.Counter
	StagedBytes prometheus.Counter

	Divergences prometheus.Counter
	SetAside    prometheus.Gauge

	Sent, Delivered, Redelivered, Acked, DeadLettered, FiltersForgotten prometheus.Counter

	// These two have the label reason.
	BroadcastDepartures, BroadcastDropped *prometheus.CounterVec

	TimersCancelled, Expired, ExpiredUnread, Compactions prometheus.Counter

	TicksFired, TicksMissed prometheus.Counter

	Damaged, DiskUsed, DiskOutOfRoom, SendsRefused, ClockSkew prometheus.Gauge

	// ClientProblems has the labels language, version and problem.
	ClientProblems *prometheus.CounterVec
	// ClassicConflicts has the label kind. Only a leader's is above 0.
	ClassicConflicts *prometheus.GaugeVec

	calls  *calls
	groups *groups
}

// New returns a Set in a registry of its own.
func New() *Set {
	registry := prometheus.NewRegistry()
	with := promauto.With(registry)
	node := Set{
		Registry: registry, calls: newCalls(with), groups: &groups{byID: map[uint32]*group{}},
		ClientProblems: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ferry_client_problems_total", Help: "Calls that showed that a RocketMQ client cannot work.",
		}, []string{"language", "version", "problem"}),
		DiskUsed: with.NewGauge(prometheus.GaugeOpts{
			Name: "ferry_disk_used_ratio", Help: "How full the data folder's volume is, with the node's reserve counted as used.",
		}),
		SetAside: with.NewGauge(prometheus.GaugeOpts{Name: "ferry_set_aside_histories", Help: "Diverged histories that this node keeps in set-aside/."}),
	}
	registry.MustRegister(node.groups)
	return node.ForShard(0)
}

// forReplica returns a Set that has the node's instruments, and new ones for a replica.
func (s *Set) forReplica(with promauto.Factory) *Set {
	counter := func(name, help string) prometheus.Counter {
		return with.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	seconds := func(name, help string, smallest float64) prometheus.Histogram {
		return with.NewHistogram(prometheus.HistogramOpts{
			Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(smallest, 2, 17),
		})
	}
	set := &Set{
		Registry: s.Registry, ClientProblems: s.ClientProblems, DiskUsed: s.DiskUsed, SetAside: s.SetAside, calls: s.calls, groups: s.groups,

		LeaderChanges:      counter("ferry_leader_changes_total", "New leaders that this node has seen."),
		FsyncDuration:      seconds("ferry_fsync_duration_seconds", "Time to make a write to the Raft log durable.", 0.0001),
		CheckpointDuration: seconds("ferry_checkpoint_duration_seconds", "Time to make a checkpoint durable.", 0.001),
		TimerLateness:      seconds("ferry_timer_lateness_seconds", "Time from a timer's due time to the entry that fired it.", 0.001),
		Corrections: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ferry_corrections_total", Help: "Runs of the correction path.",
		}, []string{"cause"}),
		StaleRequests: counter("ferry_stale_requests_total", "In-flight requests that a correction released."),
		Cleanups:      counter("ferry_cleanups_total", "Cleanup commands applied."),
		DamagedReads:  counter("ferry_damaged_reads_total", "Reads of a message that was out of bounds or failed its checksum."),
		DamageFound:   counter("ferry_damage_found_total", "Times that this node found its own files damaged."),
		Repairs: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ferry_repairs_total", Help: "Repairs that this node finished.",
		}, []string{"kind"}),
		Scrubs:      counter("ferry_scrubs_total", "Times that this node has read all its files back."),
		StagedBytes: counter("ferry_snapshot_received_bytes_total", "Bytes of snapshots' files that this node was sent."),
		Damaged:     gauge("ferry_damaged", "1 while this node knows of damage that it has not repaired."),

		Divergences: counter("ferry_divergences_total", "Times that this node found its history to differ from the leader's."),

		Sent:         counter("ferry_messages_sent_total", "Messages stored by a send. A repeat inside the dedup window is not counted."),
		Delivered:    counter("ferry_messages_delivered_total", "Messages handed to a consumer."),
		Redelivered:  counter("ferry_messages_redelivered_total", "Deliveries after a message's first attempt."),
		Acked:        counter("ferry_messages_acked_total", "Messages acked, once for each group."),
		DeadLettered: counter("ferry_messages_dead_lettered_total", "Messages moved to a dead-letter queue."),

		FiltersForgotten: counter("ferry_filters_forgotten_total", "Filters that a group no longer keeps messages for."),

		ClassicConflicts: with.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ferry_classic_conflicts", Help: "Groups whose classic consumers are set up wrongly, as the leader finds.",
		}, []string{"kind"}),
		BroadcastDepartures: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ferry_broadcast_departures_total", Help: "Clients that lost their place in a broadcast group.",
		}, []string{"reason"}),
		BroadcastDropped: with.NewCounterVec(prometheus.CounterOpts{
			Name: "ferry_broadcast_dropped_messages_total", Help: "Messages that a broadcast client had not finished when it left its group or a topic.",
		}, []string{"reason"}),

		TimersCancelled: counter("ferry_timers_cancelled_total", "Timers cancelled."),
		Expired:         counter("ferry_messages_expired_total", "Messages that retention took."),
		ExpiredUnread:   counter("ferry_messages_expired_unread_total", "Messages that a topic's limits deleted unfinished: once for each such group, or once if the topic has no group."),
		Compactions:     counter("ferry_compactions_total", "Rewrites of a mostly dead commit log segment."),

		TicksFired:  counter("ferry_schedule_ticks_fired_total", "Ticks of schedules that sent a message."),
		TicksMissed: counter("ferry_schedule_ticks_missed_total", "Ticks that sent no message of their own, since a later one was due before they could fire."),

		DiskOutOfRoom: gauge("ferry_disk_out_of_room", "1 while this node has no room for the entries or the snapshot that it needs."),
		SendsRefused:  gauge("ferry_sends_refused", "1 while the cluster refuses sends because no majority is below disk-watermark."),
		ClockSkew:     gauge("ferry_clock_skew_seconds", "This node's wall clock minus the time that the voters agree on."),
	}
	// Create the series up front, or an alert would miss their first increase.
	for _, cause := range []string{"conflict", "crash", "snapshot", "recovery", "divergence"} {
		set.Corrections.WithLabelValues(cause)
	}
	set.BroadcastDropped.WithLabelValues("unsubscribed")
	for _, kind := range []string{"topics", "filters", "models", "client_id", "idle_backlog"} {
		set.ClassicConflicts.WithLabelValues(kind)
	}
	for _, reason := range []string{"goodbye", "silence"} {
		set.BroadcastDepartures.WithLabelValues(reason)
		set.BroadcastDropped.WithLabelValues(reason)
	}
	for _, kind := range []string{"rewrite", "replay", "fetch", "rejoin"} {
		set.Repairs.WithLabelValues(kind)
	}
	return set
}
