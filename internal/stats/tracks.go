package stats

import (
	"math"
	"slices"
)

const (
	// pointBudget is shared equally by the tracks that changed in the last hour. A point takes 24 bytes.
	pointBudget = 1 << 20
	leastPoints = 4
	// mostRetired bounds the tracks of deleted topics and subscriptions.
	mostRetired = 50_000
)

// flow counts messages over some time.
type flow struct{ in, out, growth int64 }

func (f *flow) add(other flow, times int64) {
	f.in, f.out, f.growth = f.in+times*other.in, f.out+times*other.out, f.growth+times*other.growth
}

// A track is the history of a topic's arrivals, of a subscription, or of the cluster.
type track struct {
	topic *topic
	// group is nil for arrivals.
	group   *group
	backlog uint64
	// series is nil if nothing has changed in the last hour.
	*series
}

// series has a point only for the steps in which something changed.
type series struct {
	// before is the backlog before the first point.
	before uint64
	points []point
	// recent is never merged, so lists are exact however coarse the points are.
	recent [recentSteps]struct {
		step            step
		in, out, growth int32
	}
}

type point struct {
	first, last step
	in, out     uint32
	// backlog is that at the end.
	backlog uint64
}

func (p *point) add(in, out int64) {
	p.in, p.out = uint32(min(int64(p.in)+in, math.MaxUint32)), uint32(min(int64(p.out)+out, math.MaxUint32))
}

func (t *track) note(now step, backlog uint64, moved flow, mostPoints int) {
	if t.series == nil {
		t.series = &series{before: t.backlog}
	}
	if len(t.points) == 0 || t.points[len(t.points)-1].last != now {
		t.coarsen(mostPoints - 1)
		t.points = append(t.points, point{first: now, last: now})
	}
	newest, cell := &t.points[len(t.points)-1], &t.recent[now%recentSteps]
	newest.add(moved.in, moved.out)
	t.backlog, newest.backlog = backlog, backlog
	if cell.step != now {
		cell.step, cell.in, cell.out, cell.growth = now, 0, 0, 0
	}
	cell.in, cell.out, cell.growth = sum32(cell.in, moved.in), sum32(cell.out, moved.out), sum32(cell.growth, moved.growth)
}

func sum32(a int32, b int64) int32 { return int32(min(max(int64(a)+b, math.MinInt32), math.MaxInt32)) }

// coarsen merges neighbouring points, over ever wider spans, until at most most are left.
func (s *series) coarsen(most int) {
	for width := step(2); len(s.points) > most; width *= 2 {
		merged := s.points[:1]
		for _, next := range s.points[1:] {
			if last := &merged[len(merged)-1]; last.first/width == next.first/width {
				last.add(int64(next.in), int64(next.out))
				last.last, last.backlog = next.last, next.backlog
			} else {
				merged = append(merged, next)
			}
		}
		s.points = merged
	}
	if cap(s.points) > 2*(most+1) {
		s.points = slices.Clone(s.points)
	}
}

// recentFlow sums up the steps of the recent window that were followed.
func (t *track) recentFlow(line *timeline) (sum flow) {
	if t.series == nil {
		return sum
	}
	for _, cell := range t.recent {
		if cell.step > line.step-recentSteps && *line.slot(cell.step) != missed {
			sum.add(flow{int64(cell.in), int64(cell.out), int64(cell.growth)}, 1)
		}
	}
	return sum
}

// histories keeps every track within a budget.
type histories struct {
	budget int
	// active has the tracks with a series, except for the cluster's.
	active []*track
	// retired has those of them whose topic or subscription is gone, oldest first.
	retired []*track
	cluster track
	// firstCreatedMs is when the oldest topic that this node has seen was created, or 0.
	firstCreatedMs int64
}

func (h *histories) noteCreation(ms int64) {
	if h.firstCreatedMs == 0 || ms < h.firstCreatedMs {
		h.firstCreatedMs = ms
	}
}

func (h *histories) pointsEach() int { return max(h.budget/max(len(h.active), 1), leastPoints) }

// start sets the backlog that a track had when the node started.
func (h *histories) start(t *track, backlog uint64) {
	h.cluster.backlog += backlog - t.backlog
	t.backlog = backlog
}

func (h *histories) record(t *track, now step, backlog uint64, moved flow) {
	if backlog == t.backlog && moved == (flow{}) {
		return
	}
	if t.series == nil {
		h.active = append(h.active, t)
	}
	h.cluster.note(now, h.cluster.backlog+backlog-t.backlog, clusterShare(t, moved), hourSteps+1)
	t.note(now, backlog, moved, h.pointsEach())
}

// clusterShare leaves out a subscription's arrivals, which its topic has counted once.
func clusterShare(t *track, moved flow) flow {
	if t.group != nil {
		moved.in = 0
	}
	return moved
}

// retire ends a track, whose past stays in the charts of its topic, its group and the cluster.
func (h *histories) retire(t *track, now step) {
	if h.record(t, now, 0, flow{}); t.series == nil {
		return
	}
	if h.retired = append(h.retired, t); len(h.retired) > mostRetired {
		h.retired[0].series, h.retired[0], h.retired = nil, nil, h.retired[1:]
	}
}

// age drops the points that are over an hour old, and reports each track whose recent flow may have changed.
func (h *histories) age(now step, changed func(*track)) {
	idle, most := func(t *track) bool { return t.series == nil }, h.pointsEach()
	h.cluster.trim(now)
	for _, t := range h.active {
		if idle(t) {
			continue
		}
		if t.isRecent(now) {
			changed(t)
		}
		if t.trim(now); !idle(t) && t.points[len(t.points)-1].last < now {
			t.coarsen(most)
		}
	}
	h.active, h.retired = slices.DeleteFunc(h.active, idle), slices.DeleteFunc(h.retired, idle)
}

// isRecent reports whether a track has changed lately, or its row still counts a flow from before a long pause.
func (t *track) isRecent(now step) bool {
	switch {
	case t.points[len(t.points)-1].last >= now-recentSteps:
		return true
	case t.group != nil:
		return t.group.summed.recent != flow{}
	}
	return t.topic.summed.in != 0
}

func (t *track) trim(now step) {
	if t.series == nil {
		return
	}
	old := 0
	for ; old < len(t.points) && t.points[old].last <= now-hourSteps; old++ {
		t.before = t.points[old].backlog
	}
	if t.points = slices.Delete(t.points, 0, old); len(t.points) == 0 {
		t.series = nil
	}
}

// forget drops all history, and reports each track that had some.
func (h *histories) forget(changed func(*track)) {
	for _, t := range h.active {
		t.series = nil
		changed(t)
	}
	h.active, h.retired, h.cluster.series = nil, nil, nil
}
