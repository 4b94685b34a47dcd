package timer

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
)

func (r *rig) addKeyed(topic uint64, due int64, tokens ...string) Timer {
	r.position++
	t := Timer{Topic: topic, Due: due, Position: r.position, Length: 1, Tokens: tokens}
	r.Add(t)
	return t
}

func (r *rig) rows(tables ...kv.Table) (rows []string) {
	for _, table := range tables {
		r.kv.ScanPrefix(table.Key(), func(key kv.Key, value []byte) bool {
			rows = append(rows, string(key)+string(value))
			return true
		})
	}
	return rows
}

func (r *rig) restart() {
	r.Flush()
	r.Store = New(Config{KV: r.kv, Logger: r.logger})
	r.Load()
	r.SetLevel(3)
}

func (r *rig) listKey(topic uint64, token string) (positions []uint64) {
	for query := (Query{Topic: topic, Token: token, To: math.MaxInt64, Limit: 100}); ; {
		page, next := r.List(query)
		for _, t := range page {
			positions = append(positions, t.Position)
		}
		if next == nil {
			return positions
		}
		query.StartPosition = next.Position
	}
}

// cancelKey returns the timers that it cancelled, and the weight of each step.
func (r *rig) cancelKey(topic uint64, token string, limit int) (positions []uint64, weights []int) {
	for unfinished := true; unfinished; {
		weight := 0
		_, _, unfinished = r.CancelKey(KeyStep{
			Topic: topic, Token: token, Limit: limit,
			Done:   func(t Timer) { positions, weight = append(positions, t.Position), weight+1 },
			Passed: func() { weight++ },
		}, uint64(len(positions)), Memory{Clock: 1, Millis: 1})
		weights = append(weights, weight)
	}
	return positions, weights
}

// One replica restarts before every step, so it has none of the other's local state.
func TestStaleKeysAreNeverSeenAndAllGo(t *testing.T) {
	steady, restarted, random := newRig(t, 0), newRig(t, 0), rand.New(rand.NewPCG(5, 5))
	steady.SetLevel(3)
	pending, staleSteps := map[uint64]Timer{}, 0
	for step := range int64(150) {
		restarted.restart()
		topic, token := random.Uint64N(2), fmt.Sprint("k", random.IntN(3))
		var want []uint64
		for _, position := range slices.Sorted(maps.Keys(pending)) {
			if timer := pending[position]; timer.Topic == topic && slices.Contains(timer.Tokens, token) {
				want = append(want, position)
			}
		}
		if got := restarted.listKey(topic, token); !slices.Equal(got, want) {
			t.Fatalf("step %d lists %d timers, want %d", step, len(got), len(want))
		}
		switch random.IntN(5) {
		case 0, 1: // Some are due before timers that have fired.
			for range []int{3, leaveKeysFrom + 99}[random.IntN(2)] {
				due, tokens := start+random.Int64N(100), []string{token, "other"}[:1+random.IntN(2)]
				restarted.addKeyed(topic, due, tokens...)
				timer := steady.addKeyed(topic, due, tokens...)
				pending[timer.Position] = timer
			}
		case 2:
			restarted.Fire(topic, start+100, 2*leaveKeysFrom)
			for _, timer := range steady.Fire(topic, start+100, 2*leaveKeysFrom) {
				delete(pending, timer.Position)
			}
		case 3:
			got, weights := steady.cancelKey(topic, token, 200)
			if _, others := restarted.cancelKey(topic, token, 200); !slices.Equal(got, want) || !slices.Equal(weights, others) || slices.Max(weights) > 200 {
				t.Fatalf("step %d cancelled %d timers of %d, in steps of %v and %v", step, len(got), len(want), weights, others)
			}
			for _, position := range got {
				delete(pending, position)
			}
		case 4:
			if random.IntN(2) == 0 {
				steady.DropStaleKeys(1)
				restarted.DropStaleKeys(1)
			}
		}
		if tables := []kv.Table{kv.TableTimersByKey, kv.TableStaleTimerKeys}; !slices.Equal(steady.rows(tables...), restarted.rows(tables...)) {
			t.Fatalf("after step %d the replicas differ", step)
		}
		if steady.HasStaleKeys() {
			staleSteps++
		}
	}
	steady.DropStaleKeys(math.MaxInt)
	keys := 0
	for _, timer := range pending {
		keys += len(timer.Tokens)
	}
	if rows := len(steady.rows(kv.TableTimersByKey, kv.TableStaleTimerKeys)); rows != keys || staleSteps < 30 {
		t.Fatalf("%d rows are left for %d keys, and %d steps had stale keys", rows, keys, staleSteps)
	}
}

func TestFireLeavesKeysOnlyWhenLargeAndAllowed(t *testing.T) {
	for name, c := range map[string]struct {
		level        uint32
		timers, left int
		backlog      uint64
	}{
		"large":        {level: 3, timers: leaveKeysFrom, left: leaveKeysFrom, backlog: mostLists - 1},
		"small":        {level: 3, timers: leaveKeysFrom - 1},
		"level 2":      {level: 2, timers: leaveKeysFrom},
		"full backlog": {level: 3, timers: leaveKeysFrom, backlog: mostLists},
	} {
		r := newRig(t, 0)
		r.SetLevel(c.level)
		r.stale.next = c.backlog
		for range c.timers {
			r.addKeyed(1, start, "k")
		}
		r.Fire(1, start, c.timers)
		if left := len(r.rows(kv.TableTimersByKey)); left != c.left {
			t.Errorf("%s: %d keys are left, want %d", name, left, c.left)
		}
	}
}

func TestASmallPageByKeyPassesManyStaleKeys(t *testing.T) {
	const stale = 10_000
	r := newRig(t, 0)
	r.SetLevel(3)
	for range stale {
		r.addKeyed(1, start, "k")
	}
	pending := r.addKeyed(1, start+1, "k")
	r.Fire(1, start, stale)
	query := Query{Topic: 1, Token: "k", To: math.MaxInt64, Limit: 1}
	page, next := r.List(query)
	calls := 1
	for ; len(page) == 0 && next != nil; calls++ {
		query.StartPosition = next.Position
		page, next = r.List(query)
	}
	if calls != 3 || len(page) != 1 || page[0].Position != pending.Position || next != nil {
		t.Fatalf("%d calls ended with %v, and then %v", calls, page, next)
	}
}
