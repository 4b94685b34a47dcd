package cluster

import (
	"fmt"
	"time"

	"github.com/ferrymq/ferry/cluster/raftstore"
)

// The watchdog ticks once an election timeout. It counts ticks rather than time,
// so a process that was paused does not blame its disk.
const (
	// stallTicks without progress make a node give up leading and standing.
	stallTicks = 20
	// deadTicks end it.
	deadTicks = 240
)

// watchDisk exists because Raft's heartbeats never touch the disk: a leader whose
// disk hangs would keep its office and commit nothing.
func (n *Node) watchDisk() {
	watched := []*watch{
		{what: "a write to the Raft log", activity: n.store.Writes},
		{what: "applying an entry", activity: &n.machine.activity, steps: n.machine.applied},
	}
	ticker := time.NewTicker(n.tuning.ElectionTimeout)
	defer ticker.Stop()
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-ticker.C:
		}
		worst := watched[0]
		for _, one := range watched {
			if one.tick(); n.disk.waiting() {
				// A restart would find no more room.
				one.stuck = min(one.stuck, stallTicks)
			}
			if one.stuck > worst.stuck {
				worst = one
			}
		}
		waited := time.Duration(worst.stuck) * n.tuning.ElectionTimeout
		if stalled := worst.stuck >= stallTicks; n.stalled.Swap(stalled) != stalled {
			if stalled {
				n.logger.Warn("the disk is not responding; this node will not lead until it does", "in", worst.what, "for", waited)
			} else {
				n.logger.Info("the disk is responding again")
			}
			n.publish()
		}
		if worst.stuck >= deadTicks {
			n.fail(fmt.Errorf("%s has not returned in %s", worst.what, waited))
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
