package cluster

import "time"

const skewPeriod = 250 * time.Millisecond

// watchClock reports how far this node's clock is from the voters'.
func (n *Node) watchClock() {
	poll(n.ctx, skewPeriod, func() bool {
		skew := time.Duration(n.clock.skew(n.view.Load().tenure != nil)) * time.Millisecond
		n.metrics.ClockSkew.Set(skew.Seconds())
		if tolerance := toleranceMillis * time.Millisecond; skew.Abs() > tolerance {
			n.complaints.Error("this node's clock is wrong, so it goes by the other voters'; check its time service", "skew", skew, "tolerance", tolerance)
		}
		return false
	})
}

// skew is the local clock minus the agreed one, or 0 if that is not known.
func (c *clock) skew(leading bool) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	local, now := c.local(), time.Now()
	if agreed, heard := c.vote(local, now); leading && heard > 0 {
		return local - agreed
	}
	if told, fresh := c.told.current(now); fresh {
		return local - told
	}
	return 0
}

// agreedOffset returns the one that counts of some voters' offsets from this
// machine's clock.
func (c *clock) agreedOffset(offsets []int64, voters int) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	return middle(offsets, max(voters, c.seats), c.recallAt(now)-now.UnixMilli())
}
