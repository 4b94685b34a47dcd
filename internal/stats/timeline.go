package stats

const (
	// stepMs is the resolution of the history. Steps are aligned to cluster time, so nodes agree on them.
	stepMs    = 10_000
	hourSteps = 3_600_000 / stepMs
	// recentSteps is the window of a list's rates and growth: a minute, and the step under way.
	recentSteps = 7
	// lateMs is how long after its stamp an entry may be applied, and still count as the present.
	lateMs = 5_000
	// jitterMs is how late after a step's start its reading usually comes, at most.
	jitterMs = 100
	// A rate is taken over at least shortestMs, so that one batch is no spike.
	shortestMs = 1_000
	// missed marks a step of which nothing is known.
	missed = -1
)

// step counts periods of stepMs since the Unix epoch.
type step int32

func stepAt(ms int64) step { return step(ms / stepMs) }

func (s step) startMs() int64 { return int64(s) * stepMs }

// timeline knows for how much of each step the replica was following the log as it was written.
// What it applied at other times, as by replay, is left out of every rate.
type timeline struct {
	startedMs int64
	// watched is false until the first reading.
	watched bool
	// atMs is the time of the last reading, in step.
	atMs int64
	step step
	// counted says that entries count towards that step.
	counted bool
	// confirmedMs is the last time at which the replica was current. Entries since then may still come.
	confirmedMs int64
	// followed has the milliseconds of each step of the hour, or missed.
	followed [hourSteps]int32
}

func (t *timeline) steppedBack(now int64) bool { return now < t.atMs-stepMs }

// admit reports whether some changes happened since the last reading. If not, it opens a gap.
func (t *timeline) admit(now int64, changes *Changes) (live bool) {
	since := t.atMs
	switch stamp := changes.FirstStamp; {
	case !t.watched:
		return false
	case changes.Whole:
		since = t.confirmedMs
	case stamp != 0 && (stamp < t.startedMs || stamp < t.atMs-lateMs):
		since = stamp
	case now-t.atMs <= stepMs+lateMs:
		t.counted = t.counted || stamp != 0
		return true
	}
	t.moveTo(stepAt(now))
	since, t.atMs = min(since, t.atMs), max(t.atMs, now)
	for s := max(stepAt(since), t.step-hourSteps+1); s < t.step; s++ {
		*t.slot(s) = missed
	}
	// The step under way goes on from here, unless it has counted entries that were older than itself.
	if slot := t.slot(t.step); t.counted && since < t.step.startMs() {
		*slot = missed
	} else {
		*slot = min(*slot, int32(max(since-t.step.startMs(), 0)))
	}
	return false
}

// advance counts the time since the last reading to the step in which that began, like the
// messages, and reports whether a new step has begun.
func (t *timeline) advance(now int64, current bool) (moved bool) {
	if slot := t.slot(t.step); t.watched && *slot != missed {
		*slot += int32(max(now-t.atMs, 0))
	}
	if t.watched, t.atMs = true, max(t.atMs, now); current {
		t.confirmedMs = t.atMs
	}
	return t.moveTo(stepAt(now))
}

func (t *timeline) moveTo(next step) (moved bool) {
	for s := max(t.step+1, next-hourSteps+1); s <= next; s++ {
		*t.slot(s), t.counted, moved = 0, false, true
	}
	t.step = max(t.step, next)
	return moved
}

// slot takes steps from an hour before the epoch on, since a machine's clock may start there.
func (t *timeline) slot(s step) *int32 { return &t.followed[(s+hourSteps)%hourSteps] }

// followedMs is 0 for a step that was missed, or is not of the last hour.
func (t *timeline) followedMs(s step) int64 {
	if s > t.step || s <= t.step-hourSteps {
		return 0
	}
	return int64(max(*t.slot(s), 0))
}

// known reports whether a step has figures.
func (t *timeline) known(s step) bool {
	if s == t.step {
		return *t.slot(s) != missed && t.confirmedMs == t.atMs
	}
	return t.followedMs(s) > 0 && (s+1).startMs() <= t.confirmedMs
}

// missedMs is for how much of a step so far the replica was not following the log. A reading that
// came a little late has missed nothing.
func (t *timeline) missedMs(s step) uint32 {
	if ms := min(t.atMs-s.startMs(), stepMs) - t.followedMs(s); ms > jitterMs {
		return uint32(ms)
	}
	return 0
}

// window is the milliseconds over which recent messages were counted.
type window int64

func (w window) perSecond(count int64) float64 { return rounded(float64(count) * 1000 / float64(w)) }

func (t *timeline) recent() window {
	var ms int64
	for s := t.step - recentSteps + 1; s <= t.step; s++ {
		ms += t.followedMs(s)
	}
	return window(max(ms, shortestMs))
}
