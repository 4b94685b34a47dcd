package cluster

import "time"

const (
	splitPeriod = 250 * time.Millisecond
	// splitBurst is how long splitting goes on before it rests. Apply can run between its steps.
	splitBurst = time.Millisecond
)

// splitTimerChunks keeps counting timers cheap, off the apply path.
func (s *Shard) splitTimerChunks() {
	for pause := splitPeriod; s.host.life.Sleep(pause); {
		started, again := time.Now(), true
		for again && time.Since(started) < splitBurst {
			again = s.fsm.SplitTimerChunks()
		}
		// Resting longer than it worked leaves the state's lock mostly to apply.
		if pause = splitPeriod; again {
			pause = min(pause, 3*time.Since(started))
		}
	}
}
