package lite

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
)

func storedRows(topics *Topics, tables ...kv.Table) (rows []string) {
	topics.Flush()
	for _, table := range tables {
		topics.kv.ScanPrefix(table.Key(), func(key kv.Key, value []byte) bool {
			rows = append(rows, string(key)+string(value))
			return true
		})
	}
	return rows
}

func drop(topics *Topics, topic *Topic) {
	topics.Trim(topic, topic.Next-topic.First)
	topics.Delete(topic)
}

// One replica restarts before every step, so it has nothing waiting in memory. The level rises on
// the way, so lite topics with and without a cohort are mixed.
func TestLiteTopicsIdleOutOnTimeAndLeaveNoRow(t *testing.T) {
	steady, restarted, random := LoadTopics(emptyStore(t)), LoadTopics(emptyStore(t)), rand.New(rand.NewPCG(9, 9))
	sent, offsets, clock := [3]map[string]int64{1: {}, 2: {}}, [3]uint64{}, int64(100)
	tables := []kv.Table{kv.TableLiteTopics, kv.TableLiteMessages, kv.TableLiteByAge, kv.TableLiteParents}
	for step := range 600 {
		restarted.Flush()
		restarted = LoadTopics(Config{KV: restarted.kv})
		both := func(do func(*Topics)) {
			for _, topics := range []*Topics{steady, restarted} {
				topics.SetLevel(uint32(min(2+step/50, 3)))
				do(topics)
			}
		}
		parent := 1 + random.Uint64N(2)
		clock += random.Int64N(2)
		switch action := random.IntN(40); {
		case action < 25:
			for range 1 + random.IntN(40) {
				name := fmt.Sprint("n", random.IntN(500))
				both(func(topics *Topics) { topics.Append(parent, name, offsets[parent], clock) })
				sent[parent][name], offsets[parent] = clock, offsets[parent]+1
			}
		case action < 32:
			for _, name := range steady.Names(parent, fmt.Sprint("n", random.IntN(500)), 9) {
				both(func(topics *Topics) {
					topic, _ := topics.Get(parent, name)
					drop(topics, topic)
				})
				delete(sent[parent], name)
			}
		case action < 39:
			idle := Idleness{Parent: parent, SentBy: clock - random.Int64N(15)}
			both(func(topics *Topics) {
				for calls := 0; topics.MayBeIdle(idle); calls++ {
					if calls == 1000 {
						t.Fatalf("at step %d expiry never ends: %v", step, topics.kv.Err())
					}
					topics.Idle(idle, 7, func(topic *Topic) bool {
						drop(topics, topic)
						return true
					})
				}
			})
			maps.DeleteFunc(sent[parent], func(_ string, at int64) bool { return at <= idle.SentBy })
		default:
			both(func(topics *Topics) { topics.DeleteParent(parent) })
			clear(sent[parent])
		}
		both(func(topics *Topics) {
			want := slices.Sorted(maps.Keys(sent[parent]))
			if got := topics.Names(parent, "", math.MaxInt); !slices.Equal(got, want) || topics.kv.Commit() != nil {
				t.Fatalf("step %d left %d lite topics, want %d: %v", step, len(got), len(want), topics.kv.Err())
			} else if len(want) > 4 && !slices.Equal(topics.Names(parent, want[1], 2), want[2:4]) {
				t.Fatalf("after step %d the page after %s is not %v", step, want[1], want[2:4])
			}
		})
		if step%50 == 49 && !slices.Equal(storedRows(steady, tables...), storedRows(restarted, tables...)) {
			t.Fatalf("after step %d the replicas differ", step)
		}
	}
	for parent, names := range sent {
		for name := range names {
			topic, _ := steady.Get(uint64(parent), name)
			drop(steady, topic)
		}
	}
	if rows := storedRows(steady, tables...); len(rows) > 0 {
		t.Fatalf("these rows are left: %q", rows)
	}
}

func TestNewLiteTopicsShareRowsByAgeFromLevel3(t *testing.T) {
	const count = mostUnsaved + cohortSpan
	for level, want := range map[uint32]int{2: count, 3: count / cohortSpan} {
		topics := LoadTopics(emptyStore(t))
		topics.SetLevel(level)
		for offset := range uint64(count) {
			topics.Append(1, fmt.Sprint("n", offset), offset, 1)
		}
		if waiting := len(topics.rows.rows); waiting >= mostUnsaved {
			t.Errorf("%d rows wait in memory", waiting)
		}
		if got := len(storedRows(topics, kv.TableLiteByAge)); got != want {
			t.Errorf("level %d has %d rows by age, want %d", level, got, want)
		}
	}
}

func TestANameFilterForgetsNothingAsItGrows(t *testing.T) {
	var names nameFilter
	for _, isNew := range []bool{true, false} {
		for i := range 20_000 {
			if names.add(fmt.Sprint("n", i)) != isNew {
				t.Fatalf("name %d: want new to be %v", i, isNew)
			}
		}
	}
}
