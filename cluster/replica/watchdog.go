package replica

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/cluster/internal/timeouts"
	"github.com/ferrymq/ferry/cluster/raftstore"
)

// The watchdog ticks once an election timeout. It counts ticks rather than time,
// so a process that was paused does not blame its disk.
const (
	// stallTicks without progress make a replica step down and stop campaigning.
	stallTicks = timeouts.StallFactor
	// deadTicks stop the node.
	deadTicks = 240
)

// watchDisk exists because Raft's heartbeats never touch the disk: a leader whose disk hangs
// would stay leader and commit nothing. It calls changed when a stall begins or ends.
func watchDisk(c *core, applying *raftstore.Activity, changed func()) {
	watched := []*watch{
		{what: "a write to the Raft log", activity: c.store.Writes},
		{what: "applying an entry", activity: applying, steps: c.machine.Applied},
	}
	ticker := time.NewTicker(c.timeouts.Election)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Context().Done():
			return
		case <-ticker.C:
		}
		worst := watched[0]
		for _, one := range watched {
			if one.tick(); c.disk.Waiting() {
				// A restart would find no more room.
				one.stuck = min(one.stuck, stallTicks)
			}
			if one.stuck > worst.stuck {
				worst = one
			}
		}
		waited := time.Duration(worst.stuck) * c.timeouts.Election
		if stalled := worst.stuck >= stallTicks; c.stalled.Swap(stalled) != stalled {
			if stalled {
				c.logger.Warn("the disk is not responding; this node will not lead until it does", "in", worst.what, "for", waited)
			} else {
				c.logger.Info("the disk is responding again")
			}
			changed()
		}
		if worst.stuck >= deadTicks {
			c.life.Fail(fmt.Errorf("%s has not returned in %s", worst.what, waited))
			return
		}
	}
}

type watch struct {
	what     string
	activity *raftstore.Activity
	// steps, if set, counts progress inside one activity, such as a long replay.
	steps func() uint64
	ended uint64
	stuck int
}

func (w *watch) tick() {
	ended, busy := w.activity.Sample()
	if w.steps != nil {
		ended += w.steps()
	}
	if busy && ended == w.ended {
		w.stuck++
	} else {
		w.stuck = 0
	}
	w.ended = ended
}
