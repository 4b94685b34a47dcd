package replica

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// roundTripSamples is how many heartbeats in a row must be slow before a link counts as slow.
	roundTripSamples = 10
	// minSpacing is the least time between pipelined entries that are not full. Closer ones
	// would save less than their syncs cost.
	minSpacing = 2 * time.Millisecond
)

// roundTrip measures a link by its heartbeats, which touch no disk. It takes the quickest of the
// last few, so that a busy node does not pass for a distant one.
type roundTrip struct {
	// estimate is 0 until there are enough samples, and while heartbeats fail.
	estimate atomic.Int64

	mu      sync.Mutex
	samples [roundTripSamples]time.Duration
}

func (r *roundTrip) sample(took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	copy(r.samples[1:], r.samples[:])
	r.samples[0] = took
	r.estimate.Store(int64(slices.Min(r.samples[:])))
}

func (r *roundTrip) fail() { r.estimate.Store(0) }

func (r *roundTrip) get() time.Duration { return time.Duration(r.estimate.Load()) }

// window is how many appends may be out on the link. A near follower has one, so that it catches
// up with one sync for several entries. A distant one has room to lag behind the quorum.
func (r *roundTrip) window() int { return 2*depthFor(r.get()) - 1 }

// depthFor is how many entries to spread over a round trip.
func depthFor(roundTrip time.Duration) int {
	return int(min(max(roundTrip/minSpacing, 1), maxInFlight))
}

// quorumRoundTrip is the time to the farthest follower that a commit waits for, or 0.
func (l *Leader) quorumRoundTrip() time.Duration {
	voters := l.running.configuration().Voters()
	var known []time.Duration
	for _, voter := range voters.Without(l.self.Id) {
		if estimate := l.followers.get(voter.ID).roundTrip.get(); estimate > 0 {
			known = append(known, estimate)
		}
	}
	needed := len(voters) / 2
	if needed == 0 || needed > len(known) {
		return 0
	}
	slices.Sort(known)
	return known[needed-1]
}
