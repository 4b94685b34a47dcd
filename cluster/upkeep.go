package cluster

import "time"

const (
	upkeepPeriod = 500 * time.Millisecond
	// freeingPeriod spaces the checkpoints that are taken only to free disk.
	freeingPeriod = 3 * time.Second
)

// keepUp gives back the disk that dead messages hold. A rewritten segment's old
// file goes only once a checkpoint names the new one, so it takes checkpoints
// even when nothing is being written.
func (n *Node) keepUp() {
	var freedAt time.Time
	for pause := upkeepPeriod; n.rest(pause); {
		n.rewriting.Lock()
		started := time.Now()
		again, wantsCheckpoint, err := n.fsm.Upkeep()
		n.rewriting.Unlock()
		if err != nil && n.failed() == nil {
			n.logger.Warn("cannot compact the commit log", "error", err)
		}
		// Resting as long as it worked leaves the processor to sends.
		if pause = upkeepPeriod; again {
			pause = min(pause, time.Since(started))
		}
		if wantsCheckpoint && time.Since(freedAt) >= freeingPeriod {
			n.checkpointToFree()
			freedAt = time.Now()
		}
	}
}

func (n *Node) checkpointToFree() {
	if n.acquire(n.ctx, n.lifecycle, busyLifecycle) != nil {
		return
	}
	defer n.lifecycle.release()
	if n.checkpointAnyway() == nil {
		_ = n.compact() // It fails only if the node has stopped.
	}
}
