package clock

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestClockEstimates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New("a", time.Now)
		c.SetVoters([]string{"a", "b", "c"})
		hear := func(offsetMillis int64, delay time.Duration, ids ...string) {
			asked, read := time.Now(), time.Now().UnixMilli()+offsetMillis
			time.Sleep(delay)
			for _, id := range ids {
				c.Sample(id, read, asked)
			}
		}
		want := func(why string, offsetMillis int64, settled bool) {
			t.Helper()
			if got := c.AsLeader() - time.Now().UnixMilli(); got != offsetMillis || c.Settled() != settled {
				t.Fatalf("%s: off by %d ms, settled %v", why, got, c.Settled())
			}
		}
		want("alone", 0, false)
		hear(-5000, 0, "learner", "b")
		want("two that disagree", -5000, false)
		hear(250, 0, "b", "c")
		want("within the tolerance", 0, true)
		hear(251, 0, "b", "c")
		want("past the tolerance", 251, true)
		hear(0, 0, "b", "c")
		want("put right", 0, true)
		hear(0, 3*time.Second, "b", "c")
		want("slow answers", 0, true)
		hear(9000, 0, "b", "c")
		time.Sleep(sampleLife)
		want("old readings", 0, false)
	})
}

func TestReadingTheTimeAllocatesNothing(t *testing.T) {
	c := newTwoOfThree()
	if allocations := testing.AllocsPerRun(100, func() { c.AsLeader() }); allocations > 0 {
		t.Fatalf("it took %v allocations", allocations)
	}
}
