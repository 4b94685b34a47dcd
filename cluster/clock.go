package cluster

import (
	"slices"
	"sync"
	"time"
)

const (
	// toleranceMillis is how far a clock may be from the median and still be used.
	toleranceMillis = 250
	// jumpMillis is more than a clock can drift before the tolerance catches it.
	jumpMillis = 4 * toleranceMillis
	// sampleLife bounds how long a silent voter's clock, or the memory of cluster
	// time, is extrapolated, so that drift stays well under the tolerance.
	sampleLife = 10 * time.Minute
	// dissentLife is that bound for a clock that was wrong. It may have been put right
	// since, and would make a majority with the next one that goes wrong.
	dissentLife = 250 * time.Millisecond
)

// Now returns cluster time in Unix milliseconds: what would be stamped on an entry
// now. It is the local clock while that is within 250 ms of the voters' median, and
// the median otherwise. It may step back.
func (n *Node) Now() int64 {
	if n.view.Load().tenure != nil {
		return n.clock.asLeader()
	}
	return n.clock.asFollower()
}

// clock estimates the other nodes' clocks. It carries each reading forward on the
// monotonic clock, so a step of the local wall clock shows at once.
type clock struct {
	self string
	wall func() time.Time
	born time.Time

	mu     sync.Mutex
	voters []string
	// seats is the most voters that there have been. While a node is being replaced,
	// the others go on as if it were down.
	seats    int
	readings map[string]reading
	// told is cluster time according to the last heartbeat from a leader.
	told reading
	// remembered is the voters' last median that this node knew. Unlike told, it
	// owes nothing to the local wall clock. It follows a drift, so only a step leaves it.
	remembered reading
	// inherited says that the memory is a voter's, and no leader has confirmed it.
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

func newClock(self string, wall func() time.Time) *clock {
	return &clock{self: self, wall: wall, born: time.Now(), readings: map[string]reading{}}
}

func (c *clock) local() int64 { return c.wall().UnixMilli() }

func (c *clock) setVoters(voters servers) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.voters = c.voters[:0]
	for _, voter := range voters {
		c.voters = append(c.voters, string(voter.ID))
	}
	c.seats = max(c.seats, len(voters))
}

func (c *clock) noteSeats(count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seats = max(c.seats, count)
}

// sample notes that a peer's clock read millis at some moment since asked. A slow
// answer says little, so the estimate moves only as far as the answer forces it. It
// never starts from the local clock, which would then count twice.
func (c *clock) sample(id string, millis int64, asked time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	estimate, counts := c.heard(id, now)
	if !counts {
		estimate = c.recallAt(now)
	}
	took := now.Sub(asked).Milliseconds()
	c.readings[id] = reading{narrow(estimate, millis, took) - took, asked}
}

// narrow moves an estimate of a clock no further than it must, given that the clock
// read millis at some moment in the last age milliseconds.
func narrow(estimate, millis, age int64) int64 { return min(max(estimate, millis), millis+age) }

// heard returns a peer's clock, and whether the reading is new enough to count.
func (c *clock) heard(id string, now time.Time) (millis int64, counts bool) {
	last := c.readings[id]
	millis, fresh := last.current(now)
	kept := c.recallAt(now)
	dissents := kept != 0 && max(millis-kept, kept-millis) > toleranceMillis
	return millis, fresh && (!dissents || now.Sub(last.at) <= dissentLife)
}

// known appends the voters' clocks to clocks.
func (c *clock) known(clocks []int64, local int64, now time.Time) []int64 {
	for _, id := range c.voters {
		if id == c.self {
			clocks = append(clocks, local)
		} else if millis, counts := c.heard(id, now); counts {
			clocks = append(clocks, millis)
		}
	}
	return clocks
}

// asLeader reads the clocks under the lock, since a wait for it between two
// readings would look like skew.
func (c *clock) asLeader() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.agreed(time.Now())
}

// vote returns the voters' time, and how many of their clocks are known. Without a
// majority of them it goes by memory.
func (c *clock) vote(local int64, now time.Time) (millis int64, heard int) {
	clocks := c.known(make([]int64, 0, maxMembers), local, now)
	if len(clocks) == 0 {
		return local, 0
	}
	kept := c.recallAt(now)
	if kept != 0 && len(clocks) <= len(c.voters)/2 {
		return kept, len(clocks)
	}
	return middle(clocks, c.seats, kept), len(clocks)
}

func (c *clock) agreed(now time.Time) int64 {
	local := c.local()
	agreed, heard := c.vote(local, now)
	if heard == 0 {
		return local
	}
	if heard > len(c.voters)/2 {
		c.remembered, c.inherited = reading{agreed, now}, false
	}
	// A clock that has drifted out must come well back in. Swapping at the edge
	// would add a forward step, and so shorten every lease, each time.
	skew := max(local-agreed, agreed-local)
	c.drifted = skew <= jumpMillis && (skew > toleranceMillis || c.drifted && skew > toleranceMillis/2)
	if c.drifted {
		return agreed
	}
	return prefer(local, agreed)
}

// middle is the median, unless a missing voter leaves a tie and the earlier clock
// has jumped back from the time that the cluster kept. To follow it would hold up
// every timer, and its correction would end every lease.
func middle(clocks []int64, voters int, kept int64) int64 {
	earlier := median(clocks)
	later := clocks[len(clocks)/2]
	if jump := kept - earlier; len(clocks) < voters && jump > toleranceMillis && later-kept < jump {
		return later
	}
	return earlier
}

// settled reports whether hearing from more voters could not change the time.
func (c *clock) settled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	clocks := c.known(nil, c.local(), time.Now())
	return len(clocks) == len(c.voters) || len(clocks) > len(c.voters)/2 && slices.Max(clocks)-slices.Min(clocks) <= toleranceMillis
}

// offsetFor returns what a follower must add to its clock to get cluster time. An
// offset, unlike a time, stays true however late it is delivered.
func (c *clock) offsetFor(id string) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if millis, fresh := c.readings[id].current(now); fresh {
		return c.agreed(now) - millis
	}
	return 0
}

func (c *clock) tell(offsetMillis int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.told = reading{c.local() + offsetMillis, time.Now()}
}

func (c *clock) asFollower() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	local := c.local()
	if told, fresh := c.told.current(time.Now()); fresh {
		return prefer(local, told)
	}
	return local
}

// mark reads the monotonic clock. A call that brings a mark back was made after it.
func (c *clock) mark() int64 { return c.born.UnixMilli() + time.Since(c.born).Milliseconds() }

// remember takes the voters' median from a leader. It is 0 until the leader serves.
// A heartbeat may have waited for seconds, in a paused process or a kernel's buffer,
// so it turns the memory back only as far as its mark proves.
func (c *clock) remember(millis, mark int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	kept, age := c.recallAt(now), c.mark()-mark
	marked := mark >= c.born.UnixMilli() && age >= 0
	switch {
	case millis == 0:
	case marked:
		c.remembered, c.inherited = reading{narrow(kept, millis, age), now}, false
	case millis >= kept:
		c.remembered, c.inherited = reading{millis, now}, false
	}
}

// inherit takes a voter's memory of cluster time, if this node has none of its own.
func (c *clock) inherit(millis int64, asked time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	if kept := c.recallAt(now); millis != 0 && (kept == 0 || c.inherited) {
		c.remembered, c.inherited = reading{narrow(kept, millis, now.Sub(asked).Milliseconds()), now}, true
	}
}

// recall carries the remembered time forward to now. It is 0 if there is none.
func (c *clock) recall() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.recallAt(time.Now())
}

func (c *clock) recallAt(now time.Time) int64 {
	if millis, fresh := c.remembered.current(now); fresh {
		return millis
	}
	return 0
}

func prefer(local, agreed int64) int64 {
	if max(local-agreed, agreed-local) <= toleranceMillis {
		return local
	}
	return agreed
}

// median sorts clocks. Of two in the middle it takes the earlier, since a timer
// may be late but never early.
func median(clocks []int64) int64 {
	slices.Sort(clocks)
	return clocks[(len(clocks)-1)/2]
}
