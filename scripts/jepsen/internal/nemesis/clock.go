//go:build linux

package nemesis

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/lab"
)

// smallStep returns a skew above or below the 250 ms within which a leader trusts its clock.
func smallStep(random *rand.Rand) time.Duration {
	if random.IntN(2) == 0 {
		return between(random, 100*time.Millisecond, 200*time.Millisecond)
	}
	return between(random, 400*time.Millisecond, 5*time.Second)
}

func hourStep(*rand.Rand) time.Duration { return time.Hour }

func stepClock(size func(*rand.Rand) time.Duration) func(context.Context, *injection) error {
	return func(ctx context.Context, in *injection) error {
		offset := size(in.random)
		offset = pick(in.random, []time.Duration{-offset, offset})
		victim, err := in.victim(ctx)
		if err != nil {
			return err
		}
		in.begin("%s by %s", victim, offset)
		if err := victim.SetClock(offset); err != nil {
			return err
		}
		var skew float64
		if lab.Within(ctx, 2*time.Second, func() bool {
			skew = victim.ScrapeGroup(ctx, in.group)["ferry_clock_skew_seconds"]
			return skew/offset.Seconds() > 0.6
		}) {
			in.recordEffect("%s reported a skew of %.3f s", victim, skew)
		}
		in.hold(ctx)
		return victim.SetClock(0)
	}
}
