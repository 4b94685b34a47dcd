package clientcheck

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// In a sound history, message i has its send, its handler's success and its read at 3i, 3i+1 and 3i+2.
func sound() (ops []history.Op) {
	add := func(call string, outcome history.Outcome, i int) {
		at := time.Unix(int64(2*len(ops)), 0)
		ops = append(ops, history.Op{
			ID: len(ops), Workload: "w", Call: call, Outcome: outcome, Invoked: at, Completed: at.Add(time.Second),
			Request: Message{ID: strconv.Itoa(i), Key: "k"}, Reply: Place{Offset: int64(i)},
		})
	}
	for i := range leastSent + 1 {
		add(Send, history.OK, i)
		add(Handle, history.OK, i)
		add(Read, history.OK, i)
	}
	add(Handle, history.Failed, 3) // A repeat is allowed.
	return ops
}

func TestEachCheckSeesItsAnomaly(t *testing.T) {
	const last = 3 * leastSent
	read := func(id string, offset int64) history.Op {
		return history.Op{Workload: "w", Call: Read, Request: Message{ID: id}, Reply: Place{Offset: offset}}
	}
	// moveLast stores the last message at the start of another shard.
	moveLast := func(ops []history.Op, key string) []history.Op {
		for i := range 3 {
			ops[last+i].Request, ops[last+i].Reply = Message{ID: "moved", Key: key}, Place{Shard: 1}
		}
		return ops
	}
	for want, spoil := range map[string]func(ops []history.Op) []history.Op{
		"":                     func(ops []history.Op) []history.Op { return append(moveLast(ops, "other"), ops[2]) },
		"wrong-shard":          func(ops []history.Op) []history.Op { return moveLast(ops, "k") },
		"lost":                 func(ops []history.Op) []history.Op { return slices.Delete(ops, 5, 6) },
		"invented":             func(ops []history.Op) []history.Op { return slices.Delete(ops, 3, 4) },
		"stored-twice":         func(ops []history.Op) []history.Op { return append(ops, read("1", 99)) },
		"stored-after-failure": func(ops []history.Op) []history.Op { ops[3].Outcome = history.Failed; return ops },
		"send-order":           func(ops []history.Op) []history.Op { ops[0], ops[3] = ops[3], ops[0]; return ops },
		"unfinished":           func(ops []history.Op) []history.Op { ops[last+1].Outcome = history.Failed; return ops },
		"delivery-order":       func(ops []history.Op) []history.Op { ops[1].Completed = ops[4].Completed; return ops },
		"too-little":           func(ops []history.Op) []history.Op { return ops[:9] },
	} {
		var got string
		for _, anomaly := range All("w", spoil(sound())) {
			got += anomaly.Check
		}
		if got != want {
			t.Errorf("got %q in place of %q", got, want)
		}
	}
}
