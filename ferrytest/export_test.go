package ferrytest

import (
	"bytes"
	"runtime/debug"
	"time"
)

// StallEntries restarts the broker as on a slow disk. Each entry sends to stamped, if there is room, and takes effect well after that.
func (b *Broker) StallEntries(stamped chan<- struct{}) {
	b.stop()
	b.config.Tuning.Clock = func() time.Time {
		now := b.Now()
		if bytes.Contains(debug.Stack(), []byte("(*proposer).submit")) {
			select {
			case stamped <- struct{}{}:
			default:
			}
			time.Sleep(5 * quietTime)
		}
		return now
	}
	b.start()
}
