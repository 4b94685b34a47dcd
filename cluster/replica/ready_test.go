package replica

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestReadinessAllowsLagButNotFallingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p lagTracker
		for i, step := range []struct {
			after           time.Duration
			applied, leader uint64
			caughtUp        bool
		}{
			{0, 5, 0, false},
			{0, 5, 100, false},
			{time.Second, 50, 150, false},
			{time.Second, 100, 200, false},
			{time.Second / 2, 200, 210, true},
			{time.Second / 2, 205, 220, true},
			{time.Second, 205, 230, false},
			{0, 230, 230, true},
			{time.Minute, 230, 900, false},
		} {
			time.Sleep(step.after)
			if p.compare(step.applied, step.leader, time.Second); p.caughtUp() != step.caughtUp {
				t.Fatalf("step %d: caught up is %v", i, p.caughtUp())
			}
		}
	})
}
