//go:build linux

package nemesis

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// smallStep falls on either side of the 250 ms within which a leader trusts its clock.
func smallStep(random *rand.Rand) time.Duration {
	if random.IntN(2) == 0 {
		return between(random, 100*time.Millisecond, 200*time.Millisecond)
	}
	return between(random, 400*time.Millisecond, 5*time.Second)
}

func hourStep(*rand.Rand) time.Duration { return time.Hour }

func stepClock(size func(*rand.Rand) time.Duration) func(context.Context, *turn) error {
	return func(ctx context.Context, t *turn) error {
		offset := size(t.random)
		offset = pick(t.random, []time.Duration{-offset, offset})
		victim, err := t.victim(ctx)
		if err != nil {
			return err
		}
		t.begin("%s by %s", victim, offset)
		if err := victim.SetClock(offset); err != nil {
			return err
		}
		var skew float64
		if lab.Within(ctx, 2*time.Second, func() bool {
			skew = victim.Scrape(ctx)["ferry_clock_skew_seconds"]
			return skew/offset.Seconds() > 0.6
		}) {
			t.saw("%s reported a skew of %.3f s", victim, skew)
		}
		t.hold(ctx)
		return victim.SetClock(0)
	}
}
