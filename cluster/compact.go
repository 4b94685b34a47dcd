package cluster

import (
	"time"
)

const (
	compactionPeriod = 500 * time.Millisecond
	// freeingPeriod spaces the checkpoints that are taken only to free disk.
	freeingPeriod = 3 * time.Second
)

// compactWhenDue gives back the disk that dead messages hold. A rewritten segment's old file
// is deleted only once a checkpoint names the new one, so this loop takes checkpoints even when
// nothing is being written.
func (s *Shard) compactWhenDue() {
	life, checkpoints := s.host.life, s.replica.Checkpoints()
	var freedAt time.Time
	for pause := compactionPeriod; life.Sleep(pause); {
		var (
			started                time.Time
			again, wantsCheckpoint bool
			err                    error
		)
		checkpoints.WithoutCheckpoint(func() {
			started = time.Now()
			again, wantsCheckpoint, err = s.fsm.Compact()
		})
		if err != nil && life.Failed() == nil {
			s.host.logger.Warn("cannot compact the commit log", "error", err)
		}
		// Sleeping as long as the work took leaves the processor to sends.
		if pause = compactionPeriod; again {
			pause = min(pause, time.Since(started))
		}
		if wantsCheckpoint && time.Since(freedAt) >= freeingPeriod {
			_ = checkpoints.Retake(life.Context()) // It fails only if the node has stopped.
			freedAt = time.Now()
		}
	}
}
