// Package clock keeps cluster time, so that one wrong wall clock fires no timer early and
// ends no lease. Cluster time is the local clock while that is within Tolerance of the
// voters' median, and the median otherwise. It may step back.
//
// A leader samples its followers' clocks in heartbeats, and tells each its offset. Every
// reading is carried forward on the monotonic clock, so a step of the local wall clock
// shows at once. Times are in Unix milliseconds. A Clock is safe for concurrent use.
package clock

import (
	"sync"
	"time"
)

// Tolerance is how far a clock may be from the median and still be used.
const Tolerance = toleranceMillis * time.Millisecond

const (
	toleranceMillis = 250
	// jumpMillis is more than a clock can drift before the tolerance catches it.
	jumpMillis = 4 * toleranceMillis
	// sampleLife bounds how long a silent voter's clock, or the last median, is
	// extrapolated, so that drift stays well under the tolerance.
	sampleLife = 10 * time.Minute
	// outlierLife is that bound for a clock that was wrong. It may have been corrected
	// since, and its old reading would make a majority with the next clock that goes wrong.
	outlierLife = 250 * time.Millisecond
)

// Clock is one node's estimate of cluster time.
type Clock struct {
	self    string
	wall    func() time.Time
	started time.Time

	mu     sync.Mutex
	voters []string
	// mostVoters is the most that there have been. While a node is being replaced,
	// the others go on as if it were down.
	mostVoters int
	readings   map[string]reading
	// fromLeader is cluster time according to the last heartbeat.
	fromLeader reading
	// lastMedian is the last median of a quorum that this node knew. Unlike fromLeader, it
	// does not depend on the local wall clock. It follows drift, so only a step departs from it.
	lastMedian reading
	// inherited says that lastMedian came from a voter, and no leader has confirmed it.
	inherited bool
	drifted   bool
}

type reading struct {
	millis int64
	at     time.Time
}

func (r reading) current(now time.Time) (millis int64, fresh bool) {
	age := now.Sub(r.at)
	return r.millis + age.Milliseconds(), age < sampleLife
}

// New returns the clock of the node with id self.
func New(self string, wall func() time.Time) *Clock {
	return &Clock{self: self, wall: wall, started: time.Now(), readings: map[string]reading{}}
}

// Local reads the wall clock.
func (c *Clock) Local() int64 { return c.wall().UnixMilli() }

// LastMedian carries the last median forward to now. It is 0 if there is none.
func (c *Clock) LastMedian() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lastMedianAt(time.Now())
}

func (c *Clock) lastMedianAt(now time.Time) int64 {
	if millis, fresh := c.lastMedian.current(now); fresh {
		return millis
	}
	return 0
}

// Skew is the local clock minus the agreed one, or 0 if that is not known.
func (c *Clock) Skew(leading bool) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	local, now := c.Local(), time.Now()
	if agreed, heard := c.votersTime(local, now); leading && heard > 0 {
		return time.Duration(local-agreed) * time.Millisecond
	}
	if told, fresh := c.fromLeader.current(now); fresh {
		return time.Duration(local-told) * time.Millisecond
	}
	return 0
}

// clamp moves an estimate of a clock no further than it must, given that the clock
// read millis at some moment in the last age milliseconds.
func clamp(estimate, millis, age int64) int64 { return min(max(estimate, millis), millis+age) }

func preferLocal(local, agreed int64) int64 {
	if max(local-agreed, agreed-local) <= toleranceMillis {
		return local
	}
	return agreed
}
