package stats

import (
	"cmp"
	"math"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// History returns the last hour of the cluster, a topic, a group, or a group in a topic.
func (b *Board) History(request *apipb.HistoryRequest) (*apipb.HistoryResponse, error) {
	return b.historyOf(request, false)
}

// ShardHistory is History for one of several shards. A group's starts no earlier than the shard's
// first topic: a shard that is younger than the group had nothing before that, which is no gap.
func (b *Board) ShardHistory(request *apipb.HistoryRequest) (*apipb.HistoryResponse, error) {
	return b.historyOf(request, true)
}

func (b *Board) historyOf(request *apipb.HistoryRequest, ofShard bool) (*apipb.HistoryResponse, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.update(quickReadings); err != nil {
		return nil, err
	}
	viewer, sum := viewerOf(request.Scope), newChart(&b.timeline)
	t, _ := b.topics.byName.Get(request.Topic)
	g, _ := b.groups.byName.Get(request.Group)
	add := func(one *track) {
		if (t == nil || one.topic == t) && (g == nil || one.group == g) && viewer.seesTrack(one) {
			// Without a group, each arrival counts once, in its topic.
			sum.add(one, g != nil || one.group == nil)
		}
	}
	var createdMs int64
	switch {
	case request.Topic != "" && (t == nil || !viewer.seesTopic(t.Name)), request.Group != "" && (g == nil || !viewer.seesGroup(g.Name)):
		return &apipb.HistoryResponse{StepMs: stepMs}, nil
	case g != nil:
		for _, s := range g.reads {
			add(&s.track)
		}
		if createdMs = g.CreatedMs; ofShard {
			createdMs = max(createdMs, cmp.Or(b.past.firstCreatedMs, b.asOf))
		}
	case t != nil:
		eachTrack(t, add)
		createdMs = t.CreatedMs
	case viewer == everyone:
		sum.add(&b.past.cluster, true)
		return sum.since(b.past.firstCreatedMs), nil
	default:
		for _, t := range b.topics.byID {
			if !viewer.seesTopic(t.Name) {
				continue
			}
			if eachTrack(t, add); createdMs == 0 || t.CreatedMs < createdMs {
				createdMs = t.CreatedMs
			}
		}
	}
	for _, retired := range b.past.retired {
		add(retired)
	}
	return sum.since(createdMs), nil
}

func eachTrack(t *topic, visit func(*track)) {
	visit(&t.arrivals)
	for _, s := range t.readers {
		visit(&s.track)
	}
}

// chart sums up tracks. It keeps the differences between steps, so a point costs the same however wide.
type chart struct {
	line  *timeline
	first step
	// followedBefore has the milliseconds that were followed before each step.
	followedBefore [hourSteps + 1]int64
	backlog        [hourSteps]uint64
	// in and out are in messages a millisecond.
	in, out [hourSteps + 1]float64
	coarse  bool
}

func newChart(line *timeline) *chart {
	c := &chart{line: line, first: line.step - hourSteps + 1}
	for i := range step(hourSteps) {
		c.followedBefore[i+1] = c.followedBefore[i] + c.weight(i)
	}
	return c
}

// weight is the time over which a step's messages are spread.
func (c *chart) weight(i step) int64 {
	if *c.line.slot(c.first + i) == missed {
		return stepMs
	}
	return max(c.line.followedMs(c.first+i), 1)
}

func (c *chart) add(t *track, arrivals bool) {
	if t.series == nil {
		c.backlog[0] += t.backlog
		return
	}
	level := t.before
	c.backlog[0] += level
	for _, p := range t.points {
		from, to := max(p.first-c.first, 0), max(p.last-c.first, 0)
		ms := float64(c.followedBefore[to+1] - c.followedBefore[from] + stepMs*int64(max(c.first-p.first, 0)))
		c.backlog[to] += p.backlog - level
		level, c.coarse = p.backlog, c.coarse || p.first != p.last
		c.out[from], c.out[to+1] = c.out[from]+float64(p.out)/ms, c.out[to+1]-float64(p.out)/ms
		if arrivals {
			c.in[from], c.in[to+1] = c.in[from]+float64(p.in)/ms, c.in[to+1]-float64(p.in)/ms
		}
	}
}

// since returns the steps from a time on, or only the present one if that is 0.
func (c *chart) since(ms int64) *apipb.HistoryResponse {
	from := min(max(stepAt(ms), c.first), c.line.step)
	if ms == 0 {
		from = c.line.step
	}
	history := &apipb.HistoryResponse{StartMs: from.startMs(), StepMs: stepMs, Coarse: c.coarse}
	var backlog uint64
	var in, out, lastIn, lastOut, lastMs float64
	for i := range step(hourSteps) {
		backlog, in, out = backlog+c.backlog[i], in+c.in[i], out+c.out[i]
		s, ms, point := c.first+i, float64(c.weight(i)), &apipb.HistoryPoint{}
		if s != c.line.step { // The step under way may have only just begun, so it shares the rate of the last.
			lastIn, lastOut, lastMs = 0, 0, 0
		}
		if c.line.known(s) {
			lastIn, lastOut, lastMs = lastIn+in*ms, lastOut+out*ms, lastMs+float64(c.line.followedMs(s))
			seconds := max(lastMs, shortestMs) / 1000
			point = &apipb.HistoryPoint{Known: true, Backlog: backlog, InRate: rounded(lastIn / seconds), OutRate: rounded(lastOut / seconds), MissedMs: c.line.missedMs(s)}
		}
		if s >= from {
			history.Points = append(history.Points, point)
		}
	}
	return history
}

func rounded(rate float64) float64 { return max(math.Round(rate*1000)/1000, 0) }
