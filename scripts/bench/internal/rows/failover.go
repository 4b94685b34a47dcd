package rows

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/scripts/bench/internal/report"
	"github.com/ferrymq/ferry/scripts/bench/internal/system"
)

// failover sends every 10 ms through a node that survives. The outage runs from
// the leader's death to the first ack of a message that was sent after it.
func failover(ctx context.Context, t *Trial) error {
	const interval, longest = 10 * time.Millisecond, 2 * time.Minute
	killer, can := t.Cluster.(system.LeaderKiller)
	if !can {
		return system.Unsupported("it has no leader to kill")
	}
	topic, err := t.create(ctx, system.Spec{ViaFollower: true})
	if err != nil {
		return err
	}
	var killed atomic.Pointer[time.Time]
	outages := make(chan time.Duration, 1)
	// The window holds all that can be unanswered, so that no send waits for another.
	sends := &load{inFlight: int(system.SendTimeout/interval) + 100, batch: 1, interval: interval, onAck: func(request system.Request) {
		if killedAt := killed.Load(); killedAt != nil && request.Start.After(*killedAt) {
			select {
			case outages <- time.Since(*killedAt):
			default:
			}
		}
	}}
	sends.start(ctx, topic)
	if err := sleep(ctx, time.Second); err != nil {
		return err
	}
	if sends.acked.Load() == 0 {
		return errors.Join(errors.New("nothing was acknowledged before the kill"), sends.stop())
	}
	if err := killer.KillLeader(ctx); err != nil {
		return err
	}
	killed.Store(new(time.Now()))
	select {
	case outage := <-outages:
		t.set(report.Outage, milliseconds(outage))
	case <-time.After(longest):
		return fmt.Errorf("nothing was acknowledged within %v of the kill", longest)
	case <-sends.ended:
		return errors.Join(sends.err, context.Cause(ctx))
	}
	if err := sends.stop(); err != nil {
		return err
	}
	t.set(report.Errors, float64(sends.failed.Load()))
	return t.readBack(ctx, topic)
}
