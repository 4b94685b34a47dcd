package timer

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
)

const hour = 3_600_000

// debounce moves the deadlines of some keys again and again, beside a far timer.
type debounce struct {
	keys       int
	reschedule bool
	due        func(key int, now int64) int64
}

func debounces() map[string]debounce {
	random, all := rand.New(rand.NewPCG(1, 1)), make(map[string]debounce)
	for name, due := range map[string]func(key int, now int64) int64{
		"fixed":   func(key int, now int64) int64 { return now + int64(key+1)*hour },
		"same":    func(int, int64) int64 { return start + hour },
		"earlier": func(_ int, now int64) int64 { return 2*start + hour - now },
		"random":  func(_ int, now int64) int64 { return now + hour + random.Int64N(hour) },
		"fires":   func(_ int, now int64) int64 { return now },
	} {
		for _, keys := range []int{1, 3, 40} {
			all[fmt.Sprintf("replace/%s/keys=%d", name, keys)] = debounce{keys, false, due}
			all[fmt.Sprintf("reschedule/%s/keys=%d", name, keys)] = debounce{keys, true, due}
		}
	}
	return all
}

func (d debounce) move(r *rig, now int64) {
	key, found := int(now)%d.keys, false
	due, step := d.due(key, now), KeyStep{Topic: 1, Token: strconv.Itoa(key), Limit: 100, Done: func(Timer) { found = true }}
	if d.reschedule {
		r.RescheduleKey(step, 0, due)
	}
	if !found {
		r.position++
		r.Replace(step, r.position, Memory{Clock: now, Millis: hour})
		r.Add(Timer{Topic: 1, Due: due, Position: r.position, Length: 1, Tokens: []string{step.Token}})
	}
	r.Fire(1, now, 100)
	r.List(Query{Topic: 1, Token: step.Token, Limit: 10})
	if err := r.kv.Commit(); err != nil {
		r.t.Fatal(err)
	}
}

// Each move leaves tombstones or old values, which later moves must not pass again and again.
func TestALongDebounceTakesAFewStepsForEachMove(t *testing.T) {
	const moves, stepsPerMove = 500, 20
	for name, d := range debounces() {
		r := newRig(t, 0)
		r.add(1, start+1000*hour)
		for now := range int64(moves) {
			d.move(r, start+now)
		}
		if *r.steps > moves*stepsPerMove {
			t.Errorf("%s: %d moves took %d steps", name, moves, *r.steps)
		}
	}
}

func BenchmarkDebounce(b *testing.B) {
	all := debounces()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		b.Run(name, func(b *testing.B) {
			r := newRig(b, 0)
			r.add(1, start+1000*hour)
			for now := int64(start); b.Loop(); now++ {
				all[name].move(r, now)
			}
		})
	}
}

func TestGapsNeverHideATimer(t *testing.T) {
	r, random := newRig(t, 0), rand.New(rand.NewPCG(7, 7))
	pending, most := make(map[uint64]int64), 0
	for step := range 4000 {
		// The lane grows past mostGaps timers and empties, by turns.
		growing, due := step/200%2 == 0, start+random.Int64N(50)
		switch positions, n := slices.Sorted(maps.Keys(pending)), random.IntN(10); {
		case len(pending) == 0 || n < 2 || growing && n < 5:
			pending[r.add(1, due).Position] = due
		case n < 9:
			r.disturb(positions[random.IntN(len(positions))], due, n < 7, pending)
		default:
			for _, fired := range r.Fire(1, due, 2) {
				delete(pending, fired.Position)
			}
		}
		want := endOfTime
		for position, due := range pending {
			want = earlier(want, dueKey{due, position})
		}
		if got := r.lanes[1].first; got != want {
			t.Fatalf("after step %d the first timer is %v, not %v", step, got, want)
		}
		most = max(most, len(r.lanes[1].gaps))
	}
	if most != mostGaps {
		t.Errorf("the lane had at most %d gaps, and the limit is %d", most, mostGaps)
	}
}
