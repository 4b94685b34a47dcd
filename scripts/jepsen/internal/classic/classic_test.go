package classic

import (
	"slices"
	"testing"

	"github.com/ferrymq/ferry/internal/remoting"
)

func TestShare(t *testing.T) {
	queues := []remoting.Queue{{ID: 3}, {ID: 1}, {ID: 0}, {ID: 2}}
	for id, want := range map[string][]remoting.Queue{"a": {{ID: 0}, {ID: 1}}, "b": {{ID: 2}}, "c": {{ID: 3}}, "stranger": nil} {
		if got := share(queues, []string{"c", "a", "b"}, id); !slices.Equal(got, want) {
			t.Errorf("%s gets %v, want %v", id, got, want)
		}
	}
	if got := share(queues[:1], []string{"a", "b"}, "b"); len(got) > 0 {
		t.Errorf("the second of two members gets %v of one queue", got)
	}
}

func TestCommitStaysAtTheLowestUnfinishedOffset(t *testing.T) {
	a := &assignment{buffer: map[int64]*incoming{}, offset: 4}
	var pulled []*incoming
	for _, offset := range []int64{4, 5, 7} {
		pulled = append(pulled, &incoming{Message: remoting.Message{QueueOffset: offset}})
	}
	a.put(pulled)
	for _, step := range []struct{ finished, want int }{{1, 4}, {0, 7}, {2, 8}} {
		a.skipTo(20)
		if a.finish(pulled[step.finished], false); a.committable() != int64(step.want) {
			t.Errorf("after offset %d the commit is %d, want %d", pulled[step.finished].QueueOffset, a.committable(), step.want)
		}
	}
	if a.skipTo(20); a.committable() != 20 {
		t.Errorf("an empty pull leaves the commit at %d", a.committable())
	}
}
