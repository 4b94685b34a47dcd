package timer

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

// BenchmarkDebounce moves the deadlines of a few keys again and again, beside a far timer. Each
// move leaves tombstones, and its cost must not grow with their number: compare -benchtime 10000x
// with 100000x.
func BenchmarkDebounce(b *testing.B) {
	const hour = 3_600_000
	random := rand.New(rand.NewPCG(1, 1))
	delays := map[string]func(key int, now int64) int64{
		"fixed":   func(key int, _ int64) int64 { return int64(key+1) * hour },
		"same":    func(_ int, now int64) int64 { return start + hour - now },
		"earlier": func(_ int, now int64) int64 { return hour - 2*(now-start) },
		"random":  func(int, int64) int64 { return hour + random.Int64N(hour) },
		"fires":   func(int, int64) int64 { return 0 },
	}
	for _, verb := range []string{"replace", "reschedule"} {
		for name, delay := range delays {
			for _, keys := range []int{1, 3} {
				if verb == "reschedule" && name == "fires" {
					continue
				}
				b.Run(verb+"/"+name+"/keys="+strconv.Itoa(keys), func(b *testing.B) {
					r := newRig(b, 0)
					r.add(1, start+1000*hour)
					for now := int64(start); b.Loop(); now++ {
						key := int(now) % keys
						r.debounce(strconv.Itoa(key), now, now+delay(key, now), verb == "reschedule")
					}
				})
			}
		}
	}
}

func (r *rig) debounce(token string, now, due int64, reschedule bool) {
	found := false
	step := KeyStep{Topic: 1, Token: token, Limit: 100, Done: func(Timer) { found = true }}
	if reschedule {
		r.RescheduleKey(step, 0, due)
	}
	if !found {
		r.position++
		r.Replace(step, r.position, Memory{Clock: now, Millis: 3_600_000})
		r.Add(Timer{Topic: 1, Due: due, Position: r.position, Length: 1, Tokens: []string{token}})
	}
	r.Fire(1, now, 100)
	if err := r.kv.Commit(); err != nil {
		r.t.Fatal(err)
	}
}
