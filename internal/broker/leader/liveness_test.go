package leader

import (
	"testing"
	"time"
)

func TestWhenAnAbsentMemberIsDropped(t *testing.T) {
	surveysUntilDrop := func(elapsed time.Duration, departed func(survey int) bool) (surveys int) {
		for a := (absence{}); !a.final(); {
			surveys++
			a = a.extend(elapsed, departed(surveys))
		}
		return surveys
	}
	never := func(int) bool { return false }
	for name, c := range map[string]struct{ got, want int }{
		"it closed its connection":       {surveysUntilDrop(time.Second, func(survey int) bool { return survey == 1 }), 2},
		"a node saw it go, and was slow": {surveysUntilDrop(time.Second, func(survey int) bool { return survey == 9 }), 9},
		"its node died":                  {surveysUntilDrop(time.Second, never), 66},
		"the leader froze each time":     {surveysUntilDrop(time.Hour, never), 23},
	} {
		if c.got != c.want {
			t.Errorf("%s: dropped after %d surveys, want %d", name, c.got, c.want)
		}
	}
}

func TestNoLockExpiresBeforeItsLifeHasPassedUnderThisLeader(t *testing.T) {
	// The leader starts at index 1000, and applies one entry a second.
	var times indexTimes
	started := time.Now()
	for second := range uint64(300) {
		now := started.Add(time.Duration(second) * time.Second)
		times.note(1000+second, now)
		appliedAgo := func(seconds uint64) uint64 {
			if second < seconds {
				return 0
			}
			return 1000 + second - seconds
		}
		if got := times.expiry(now); got.Through != appliedAgo(60) || got.DepartedThrough != appliedAgo(32) {
			t.Fatalf("after %d s, the expiry is %v", second, got)
		}
	}
	if len(times.marks) > 62 {
		t.Errorf("%d marks are kept", len(times.marks))
	}

	// What was applied just after a freeze is new, however long the freeze was.
	thawed := started.Add(time.Hour)
	times.note(2000, thawed)
	if got := times.expiry(thawed); got.Through != 1299 || got.DepartedThrough != 1299 {
		t.Errorf("after a freeze, the expiry is %v", got)
	}
}
