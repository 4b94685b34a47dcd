package report

import "github.com/ferrymq/ferry/scripts/bench/internal/system"

// The peers' names, which the targets refer to.
const (
	NATSFsync = "nats-fsync"
	NATS      = "nats"
	RocketMQ  = "rocketmq"
)

// line is one figure of one row, and its targets.
type line struct {
	row, figure, title string
	lowerIsBetter      bool
	// times is how many times as good as each peer Ferry must be.
	times map[string]float64
	// bound is a limit on Ferry's own figure.
	bound *float64
	// everyRound applies the bound to the worst round, not the median.
	everyRound bool
}

type times = map[string]float64

var lines = []line{
	{row: "fsync", figure: P50, title: "Write 1 KiB and fdatasync, p50 ms", lowerIsBetter: true},
	{row: "fsync", figure: P99, title: "Write 1 KiB and fdatasync, p99 ms", lowerIsBetter: true},
	{row: "send-1", figure: P50, title: "One sender, p50 ms", lowerIsBetter: true, times: times{NATSFsync: 1}},
	{row: "send-1", figure: P99, title: "One sender, p99 ms", lowerIsBetter: true, times: times{NATSFsync: 1}},
	{row: "send-64", figure: Rate, title: "64 in flight, msg/s", times: times{NATSFsync: 1, RocketMQ: 3}},
	{row: "send-256", figure: Rate, title: "256 in flight, msg/s", times: times{NATSFsync: 1, RocketMQ: 3}},
	{row: "send-follower", figure: Kept, title: "256 in flight through a follower, rate to the leader's", bound: new(0.85)},
	{row: "send-batch", figure: Rate, title: "16 batches of 100, msg/s", times: times{NATSFsync: 2, NATS: 1}},
	{row: "consume-batch", figure: Rate, title: "Consume, acks in batches, msg/s", times: times{NATSFsync: 1.5}},
	{row: "consume-single", figure: Rate, title: "Consume, one ack a request, msg/s", times: times{RocketMQ: 3}},
	{row: "go-send-64", figure: Rate, title: "Go client, 64 in flight, msg/s", times: times{NATSFsync: 1.5, NATS: 1}},
	{row: "go-send-256", figure: Rate, title: "Go client, 256 in flight, msg/s", times: times{NATSFsync: 1.5, NATS: 1}},
	{row: "go-consume", figure: Rate, title: "Go client, consume, msg/s", times: times{NATSFsync: 1.5}},
	{row: "one-key", figure: Slowdown, title: "20,000 messages of one key, time to that of none", lowerIsBetter: true, bound: new(5.0)},
	{row: "end-to-end", figure: P99, title: "Send to receive at 5,000 msg/s, p99 ms", lowerIsBetter: true, times: times{NATSFsync: 1}},
	{row: "timer-rate", figure: Rate, title: "Timers scheduled, msg/s", times: times{NATSFsync: 1, RocketMQ: 1}},
	{row: "timer-lateness", figure: P99, title: "Timer lateness, p99 ms", lowerIsBetter: true, times: times{NATSFsync: 10}},
	{row: "timer-memory", figure: Anonymous, title: "A million timers, anonymous MiB", lowerIsBetter: true, times: times{NATSFsync: 5}},
	{row: "timer-memory", figure: Resident, title: "A million timers, resident MiB", lowerIsBetter: true},
	{row: "failover", figure: Outage, title: "Leader kill to next ack, ms", lowerIsBetter: true, times: times{NATSFsync: 5}},
	{row: "send-256", figure: Anonymous, title: "Memory at 256 in flight, anonymous MiB", lowerIsBetter: true, times: times{RocketMQ: 10}},
	{row: "send-256", figure: Resident, title: "Memory at 256 in flight, resident MiB", lowerIsBetter: true},
	{row: "remoting-send", figure: Rate, title: "Classic, 256 in flight, msg/s", times: times{RocketMQ: 2}},
	{row: "remoting-push", figure: Rate, title: "Classic push consumer, msg/s", times: times{RocketMQ: 2}},
	{row: "remoting-send", figure: Anonymous, title: "Classic sends, anonymous MiB", lowerIsBetter: true, times: times{RocketMQ: 5}},
	{row: "remoting-push", figure: Anonymous, title: "Classic push consumer, anonymous MiB", lowerIsBetter: true, times: times{RocketMQ: 5}},
	{row: "more-data", figure: Kept, title: "Ten times the data, rate to baseline", bound: new(0.8)},
	{row: "more-topics", figure: Kept, title: "Ten times the topics, rate to baseline", bound: new(0.8)},
	{row: "many-topics", figure: Slowdown, title: "Ten times the touched topics, a checkpoint's time to baseline", lowerIsBetter: true, bound: new(10.0)},
	{row: "many-topics", figure: Longest, title: "50,000 touched topics, the longest send, ms", lowerIsBetter: true, bound: new(250.0)},
	{row: "more-groups", figure: Kept, title: "Ten times the groups, rate to baseline", bound: new(0.8)},
	{row: "wan", figure: Slowdown, title: "20 ms each way, p50 at 64 in flight to a lone send's", lowerIsBetter: true, bound: new(1.3)},
	{row: "shards-2", figure: CPUShare, title: "Six nodes and two shards, busiest node's processor time to three nodes'", lowerIsBetter: true, bound: new(0.6)},
	{row: "shards-2", figure: WriteShare, title: "Six nodes and two shards, busiest node's bytes written to three nodes'", lowerIsBetter: true, bound: new(0.6)},
	{row: "shards-3", figure: CPUShare, title: "Nine nodes and three shards, busiest node's processor time to three nodes'", lowerIsBetter: true, bound: new(0.45)},
	{row: "shards-3", figure: WriteShare, title: "Nine nodes and three shards, busiest node's bytes written to three nodes'", lowerIsBetter: true, bound: new(0.45)},
	{row: "shards-2-quota", figure: Kept, title: "Six nodes with equal quotas, rate to three nodes'"},
	{row: "shards-2-quota", figure: CPUShare, title: "Six nodes with equal quotas, busiest node's processor time to three nodes'", lowerIsBetter: true, bound: new(0.6)},
	{row: "shards-3-quota", figure: Kept, title: "Nine nodes with equal quotas, rate to three nodes'"},
	{row: "shards-3-quota", figure: CPUShare, title: "Nine nodes with equal quotas, busiest node's processor time to three nodes'", lowerIsBetter: true, bound: new(0.45)},
	{row: "shards-idle", figure: ShardMemory, title: "An idle shard more, MiB on each node", lowerIsBetter: true, bound: new(32.0)},
	{row: "shards-idle", figure: ShardCPU, title: "An idle shard more, % of a core on each node", lowerIsBetter: true, bound: new(1.0)},
	{row: "shards-move", figure: Slowdown, title: "While a 2 GiB replica moves, p50 to calm", lowerIsBetter: true, bound: new(2.0)},
	{row: "shards-move", figure: Errors, title: "While a 2 GiB replica moves, failed sends", lowerIsBetter: true, bound: new(0.0), everyRound: true},
	{row: "large-bodies", figure: Slowdown, title: "Beside 64 senders of 4 MiB, p99 to calm", lowerIsBetter: true, bound: new(10.0)},
	{row: "large-bodies", figure: Elections, title: "Beside 64 senders of 4 MiB, leader changes", lowerIsBetter: true, bound: new(0.0), everyRound: true},
	{row: "background", figure: Slowdown, title: "Beside background work, worst p50 to calm", lowerIsBetter: true, bound: new(3.0)},
	{row: "steady", figure: Rate, title: "Steady load, msg/s"},
	{row: "steady", figure: SlowestSecond, title: "Steady load, slowest second to median", bound: new(0.5), everyRound: true},
	{row: "steady", figure: Stolen, title: "Steady load, % of a core stolen in the slowest second", lowerIsBetter: true},
	{row: "steady", figure: MemoryGrowth, title: "Steady load, memory growth", lowerIsBetter: true, bound: new(1.2), everyRound: true},
	{row: "overload", figure: Offered, title: "Overload, offered to capacity", bound: new(1.9), everyRound: true},
	{row: "overload", figure: Refused, title: "Overload, TOO_MANY_REQUESTS", bound: new(1.0), everyRound: true},
	{row: "overload", figure: Anonymous, title: "Overload, peak anonymous MiB", lowerIsBetter: true},
	{row: "overload", figure: MemoryGrowth, title: "Overload, memory growth", lowerIsBetter: true, bound: new(1.2), everyRound: true},
	{row: "overload", figure: Elections, title: "Overload, leader changes", lowerIsBetter: true, bound: new(0.0), everyRound: true},
}

// Verdict is whether a Ferry meets a line's targets.
type Verdict string

// A line with no target has an empty verdict.
const (
	Met    Verdict = "met"
	Missed Verdict = "MISSED"
	// Open means that nothing was missed, but a figure that a target needs is absent.
	Open Verdict = "open"
)

// Comparison is one line, over all systems.
type Comparison struct {
	line
	Title   string            `json:"title"`
	Target  string            `json:"target,omitempty"`
	Figures map[string]Spread `json:"figures"`
	// Standings has one entry for each Ferry.
	Standings []Standing `json:"standings"`
}

// Standing is one Ferry on one line.
type Standing struct {
	System string `json:"system"`
	// Ratios say how many times as good as each other system its median is, so above 1 is ahead.
	Ratios  map[string]float64 `json:"ratios,omitempty"`
	Verdict Verdict            `json:"verdict,omitempty"`
}

// Compare judges each line whose row was run.
func (r *Results) Compare() (comparisons []Comparison) {
	for _, line := range lines {
		c := Comparison{line: line, Title: line.title, Target: line.target(), Figures: make(map[string]Spread)}
		ran := false
		for _, s := range r.Systems {
			cell := r.best(line.row, s.Name)
			ran = ran || cell != nil
			if spread := cell.spread(line.figure); spread.Count > 0 {
				c.Figures[s.Name] = spread
			}
		}
		for _, s := range r.Systems {
			if s.Kind == system.Ferry {
				c.Standings = append(c.Standings, c.judge(s.Name))
			}
		}
		if ran {
			comparisons = append(comparisons, c)
		}
	}
	return comparisons
}

func (c Comparison) judge(ferry string) Standing {
	standing := Standing{System: ferry, Ratios: make(map[string]float64)}
	own, measured := c.Figures[ferry]
	for name, other := range c.Figures {
		if name == ferry || own.Median <= 0 || other.Median <= 0 {
			continue
		}
		if standing.Ratios[name] = own.Median / other.Median; c.lowerIsBetter {
			standing.Ratios[name] = other.Median / own.Median
		}
	}
	if c.Target == "" {
		return standing
	}
	missed, open := measured && c.bound != nil && !c.withinBound(own), !measured
	for peer, wanted := range c.times {
		ratio, compared := standing.Ratios[peer]
		missed, open = missed || compared && ratio < wanted, open || !compared
	}
	switch {
	case missed:
		standing.Verdict = Missed
	case open:
		standing.Verdict = Open
	default:
		standing.Verdict = Met
	}
	return standing
}

func (l line) withinBound(own Spread) bool {
	if !l.everyRound {
		own.Min, own.Max = own.Median, own.Median
	}
	if l.lowerIsBetter {
		return own.Max <= *l.bound
	}
	return own.Min >= *l.bound
}
