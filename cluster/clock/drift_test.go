package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

// Leases run on the sum of the stamps' forward steps. A leader whose clock hovers
// at the tolerance must not swap between it and the median at each entry.
func TestClockAtTheToleranceDoesNotRaceTheLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var skew time.Duration
		c := New("a", func() time.Time { return time.Now().Add(skew) })
		c.SetVoters([]string{"a", "b", "c"})
		c.Sample("b", time.Now().UnixMilli(), time.Now())
		c.Sample("c", time.Now().UnixMilli(), time.Now())
		var forward int64
		for last, i := c.AsLeader(), 0; i < 1000; i++ {
			time.Sleep(time.Millisecond)
			skew = time.Duration(toleranceMillis+i%2) * time.Millisecond
			stamp := c.AsLeader()
			forward, last = forward+max(0, stamp-last), stamp
		}
		if forward > 1000+toleranceMillis {
			t.Fatalf("in a second the stamps stepped forward by %d ms", forward)
		}
		if skew = 20 * time.Millisecond; c.AsLeader() != c.Local() {
			t.Fatal("a clock that is right again is not used")
		}
	})
}

// twoOfThree is leader a, which hears b and not c. It starts with both clocks right.
type twoOfThree struct {
	*Clock
	wrong map[string]time.Duration
}

func newTwoOfThree() twoOfThree {
	c := twoOfThree{wrong: map[string]time.Duration{}}
	c.Clock = New("a", func() time.Time { return time.Now().Add(c.wrong["a"]) })
	c.SetVoters([]string{"a", "b", "c"})
	c.beat()
	return c
}

// beat hears b, and returns how far cluster time is from the truth.
func (c twoOfThree) beat() time.Duration {
	c.Sample("b", time.Now().Add(c.wrong["b"]).UnixMilli(), time.Now())
	return time.Until(time.UnixMilli(c.AsLeader()))
}

// Were cluster time to follow a step, the step's correction would end leases early.
func TestAStepOfAnySizeIsIgnoredWhileAVoterIsMissing(t *testing.T) {
	for _, node := range []string{"a", "b"} {
		for _, millis := range []int{-3_600_000, -1001, -759, -251, 251, 818, 3_600_000} {
			synctest.Test(t, func(t *testing.T) {
				c := newTwoOfThree()
				c.wrong[node] = time.Duration(millis) * time.Millisecond
				for range 3 {
					time.Sleep(time.Second)
					if off := c.beat(); off != 0 {
						t.Fatalf("%s stepped by %s, and cluster time by %s", node, c.wrong[node], off)
					}
				}
			})
		}
	}
}

func TestAClockThatRunsFastIsNotTakenForTheOneThatStayed(t *testing.T) {
	for _, node := range []string{"a", "b"} {
		synctest.Test(t, func(t *testing.T) {
			c := newTwoOfThree()
			for range 2000 {
				time.Sleep(time.Second)
				c.wrong[node] += time.Millisecond
				if off := c.beat(); off > toleranceMillis*time.Millisecond {
					t.Fatalf("%s has gained %s, and cluster time %s", node, c.wrong[node], off)
				}
			}
		})
	}
}

// The last median is extrapolated on this node's own oscillator, so a fast one would vouch for itself.
func TestAnOldMedianBreaksNoTie(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTwoOfThree()
		time.Sleep(sampleLife)
		if c.wrong["b"] = -2 * time.Second; c.beat() != c.wrong["b"] {
			t.Fatal("the later clock won")
		}
	})
}

// A voter that wakes from a pause answers a call that is a second old.
func TestASlowFirstAnswerDoesNotConfirmTheLeadersClock(t *testing.T) {
	for _, remembers := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			c := newTwoOfThree()
			c.wrong["a"] = 818 * time.Millisecond
			asked := time.Now()
			time.Sleep(time.Second)
			if !remembers {
				c.lastMedian = reading{}
			}
			c.Sample("c", time.Now().UnixMilli(), asked)
			if off := c.beat(); off != 0 {
				t.Fatalf("with memory %v, cluster time is off by %s", remembers, off)
			}
		})
	}
}

func TestAFirstAnswerThatWasHeldUpDoesNotSetClusterTimeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTwoOfThree()
		c.wrong["a"] = -time.Hour
		asked := time.Now()
		time.Sleep(time.Second)
		c.Sample("c", asked.UnixMilli(), asked)
		if off := c.beat(); off != 0 {
			t.Fatalf("cluster time is off by %s", off)
		}
	})
}

// Its clock may have been put right since, and with the next wrong one it would make a majority.
func TestASilentVotersWrongClockIsForgotten(t *testing.T) {
	for _, sign := range []int{-1, 1} {
		synctest.Test(t, func(t *testing.T) {
			c := newTwoOfThree()
			c.Sample("c", time.Now().Add(time.Duration(sign*2130)*time.Millisecond).UnixMilli(), time.Now())
			time.Sleep(time.Second / 2)
			c.wrong["a"] = time.Duration(sign*900) * time.Millisecond
			if off := c.beat(); off != 0 {
				t.Fatalf("cluster time is off by %s", off)
			}
		})
	}
}

func TestALeaderThatHearsNoQuorumUsesTheLastMedian(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newTwoOfThree()
		c.wrong["b"] = time.Hour
		c.beat()
		time.Sleep(time.Second)
		c.wrong["a"] = time.Minute
		if off := time.Until(time.UnixMilli(c.AsLeader())); off != 0 {
			t.Fatalf("cluster time is off by %s", off)
		}
		if skew := c.Skew(true); skew != c.wrong["a"] {
			t.Fatalf("a clock that is off by %s shows a skew of %s", c.wrong["a"], skew)
		}
	})
}
