package clock

import "time"

// AsFollower returns cluster time as the last heartbeat gave it.
func (c *Clock) AsFollower() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	local := c.Local()
	if told, fresh := c.fromLeader.current(time.Now()); fresh {
		return preferLocal(local, told)
	}
	return local
}

// SetOffset takes what the leader's OffsetFor gave for this node.
func (c *Clock) SetOffset(millis int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fromLeader = reading{c.Local() + millis, time.Now()}
}

// Monotonic is the Unix milliseconds at New, carried forward on the monotonic clock. The leader
// echoes the reading in its next heartbeat, which bounds that heartbeat's age.
func (c *Clock) Monotonic() int64 {
	return c.started.UnixMilli() + time.Since(c.started).Milliseconds()
}

// SetMedian takes the leader's LastMedian, which is 0 until the leader serves. A heartbeat
// may have waited for seconds, in a paused process or a kernel's buffer, so it moves the
// median back only as far as its echo of Monotonic proves.
func (c *Clock) SetMedian(millis, echo int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	last, age := c.lastMedianAt(now), c.Monotonic()-echo
	echoed := echo >= c.started.UnixMilli() && age >= 0
	switch {
	case millis == 0:
	case echoed:
		c.lastMedian, c.inherited = reading{clamp(last, millis, age), now}, false
	case millis >= last:
		c.lastMedian, c.inherited = reading{millis, now}, false
	}
}
