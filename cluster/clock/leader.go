package clock

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/cluster/member"
)

// SetVoters says whose clocks count.
func (c *Clock) SetVoters(ids []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.voters, c.mostVoters = slices.Clone(ids), max(c.mostVoters, len(ids))
}

// NoteVoterCount lets a follower know, when it comes to lead, that a voter is missing.
func (c *Clock) NoteVoterCount(count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.mostVoters = max(c.mostVoters, count)
}

// Sample notes that a peer's clock read millis at some moment since asked. A slow
// answer says little, so the estimate moves only as far as the answer forces it. The
// estimate never starts from the local clock, which would then count twice.
func (c *Clock) Sample(id string, millis int64, asked time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	estimate, counts := c.peerClock(id, now)
	if !counts {
		estimate = c.lastMedianAt(now)
	}
	took := now.Sub(asked).Milliseconds()
	c.readings[id] = reading{clamp(estimate, millis, took) - took, asked}
}

// Inherit takes a voter's last median for a candidate that has none of its own.
func (c *Clock) Inherit(millis int64, asked time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if last := c.lastMedianAt(now); millis != 0 && (last == 0 || c.inherited) {
		c.lastMedian, c.inherited = reading{clamp(last, millis, now.Sub(asked).Milliseconds()), now}, true
	}
}

// AsLeader returns the time to stamp on an entry. It reads the clocks under the lock,
// since a wait for the lock between two readings would look like skew.
func (c *Clock) AsLeader() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.agreed(time.Now())
}

// Settled reports whether hearing from more voters could not change the time.
func (c *Clock) Settled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	clocks := c.appendClocks(nil, c.Local(), time.Now())
	return len(clocks) == len(c.voters) || len(clocks) > len(c.voters)/2 && slices.Max(clocks)-slices.Min(clocks) <= toleranceMillis
}

// OffsetFor returns what a follower must add to its clock to get cluster time. An
// offset, unlike a time, stays true however late it is delivered.
func (c *Clock) OffsetFor(id string) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if millis, fresh := c.readings[id].current(now); fresh {
		return c.agreed(now) - millis
	}
	return 0
}

// AgreedOffset is the median of some voters' offsets from this machine's clock, by the
// rule that cluster time follows. It sorts offsets.
func (c *Clock) AgreedOffset(offsets []int64, voters int) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	return median(offsets, max(voters, c.mostVoters), c.lastMedianAt(now)-now.UnixMilli())
}

// peerClock returns a peer's clock, and whether the reading is new enough to count.
func (c *Clock) peerClock(id string, now time.Time) (millis int64, counts bool) {
	sampled := c.readings[id]
	millis, fresh := sampled.current(now)
	last := c.lastMedianAt(now)
	outlier := last != 0 && max(millis-last, last-millis) > toleranceMillis
	return millis, fresh && (!outlier || now.Sub(sampled.at) <= outlierLife)
}

// appendClocks adds the voters' clocks that are known.
func (c *Clock) appendClocks(clocks []int64, local int64, now time.Time) []int64 {
	for _, id := range c.voters {
		if id == c.self {
			clocks = append(clocks, local)
		} else if millis, counts := c.peerClock(id, now); counts {
			clocks = append(clocks, millis)
		}
	}
	return clocks
}

// votersTime returns the voters' median, and how many of their clocks are known. Without a
// quorum of clocks it extrapolates the last median.
func (c *Clock) votersTime(local int64, now time.Time) (millis int64, heard int) {
	// A constant capacity keeps the slice on the stack. Every request reads the time.
	clocks := c.appendClocks(make([]int64, 0, member.MaxNodes), local, now)
	if len(clocks) == 0 {
		return local, 0
	}
	last := c.lastMedianAt(now)
	if last != 0 && len(clocks) <= len(c.voters)/2 {
		return last, len(clocks)
	}
	return median(clocks, c.mostVoters, last), len(clocks)
}

func (c *Clock) agreed(now time.Time) int64 {
	local := c.Local()
	agreed, heard := c.votersTime(local, now)
	if heard == 0 {
		return local
	}
	if heard > len(c.voters)/2 {
		c.lastMedian, c.inherited = reading{agreed, now}, false
	}
	// Hysteresis: switching between the two at the tolerance would add a forward step,
	// and so shorten every lease, each time.
	skew := max(local-agreed, agreed-local)
	c.drifted = skew <= jumpMillis && (skew > toleranceMillis || c.drifted && skew > toleranceMillis/2)
	if c.drifted {
		return agreed
	}
	return preferLocal(local, agreed)
}

// median sorts clocks. Of two in the middle it takes the earlier, since a timer may be late
// but never early. The exception is a tie that a missing voter leaves, when the earlier
// clock has jumped back from the last median: following it would delay every timer, and
// its correction would end every lease.
func median(clocks []int64, voters int, last int64) int64 {
	slices.Sort(clocks)
	earlier, later := clocks[(len(clocks)-1)/2], clocks[len(clocks)/2]
	if jump := last - earlier; len(clocks) < voters && jump > toleranceMillis && later-last < jump {
		return later
	}
	return earlier
}
