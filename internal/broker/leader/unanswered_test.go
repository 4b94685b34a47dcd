package leader

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

func TestNoTwoAnsweredSendsShareAnID(t *testing.T) {
	key, borrowed := sendKey{"t", "id", 1}, 0
	for seed := range uint64(200) {
		var table unansweredSends
		random, open, answered := rand.New(rand.NewPCG(seed, 0)), []uint64{}, map[uint64]uint64{}
		for send := uint64(1); send < 100; send++ {
			open = append(open, send)
			i := random.IntN(len(open))
			own := open[i]
			id := table.idFor(key, own, time.Now)
			switch random.IntN(3) {
			case 0: // Ferry tries it again later.
				continue
			case 1:
				table.add(key, own, time.Now())
			case 2:
				if other, taken := answered[id]; taken {
					t.Fatalf("seed %d: sends %d and %d both got an OK for the copy %d", seed, other, own, id)
				}
				if answered[id] = own; id != own {
					borrowed++
				}
			}
			open = append(open[:i], open[i+1:]...)
		}
	}
	if borrowed == 0 {
		t.Fatal("no send took an earlier one's id")
	}
}

func TestAnIDPassesAlongAChainOfFailedRetries(t *testing.T) {
	var table unansweredSends
	key := sendKey{"t", "id", 1}
	table.add(key, 1, time.Now())
	for send := uint64(2); send < 5; send++ {
		for range 2 {
			if id := table.idFor(key, send, time.Now); id != 1 {
				t.Fatalf("send %d goes under id %d", send, id)
			}
		}
		table.add(key, send, time.Now())
	}
}

func TestUnansweredSendsAreForgotten(t *testing.T) {
	var table unansweredSends
	start := time.Now()
	key := func(n int) sendKey { return sendKey{"t", strconv.Itoa(n), 1} }
	for n := range UnansweredSends + 1 {
		table.add(key(n), 1, start)
	}
	now := func() time.Time { return start }
	if oldest, next := table.idFor(key(0), 2, now), table.idFor(key(1), 2, now); oldest != 2 || next != 1 {
		t.Fatalf("a full table gives the ids %d and %d", oldest, next)
	}
	start = start.Add(UnansweredTimeout)
	if id := table.idFor(key(2), 2, now); id != 2 || len(table.tries) != 0 || table.count.Load() != 0 {
		t.Fatalf("after the timeout a send gets id %d, and the table has %d keys", id, len(table.tries))
	}
}
