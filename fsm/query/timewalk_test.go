package query

import (
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
)

func TestFindingATimeReadsFewEntries(t *testing.T) {
	const messages, stepBackAt, gapFrom, gapTo = 100_000, 30_000, 50_000, 70_000
	store := kv.New(kv.Config{Dir: t.TempDir()})
	if err := store.Load(""); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	queues := queue.Load(queue.Config{Dir: t.TempDir(), KV: store, Level: 3})
	queues.CreateTopic(1)
	index := queues.Index(1)
	for offset := range int64(messages) {
		entry := queue.Entry{Visible: offset, Clock: offset}
		if offset >= stepBackAt {
			entry.Visible -= 10_000
		}
		if index.Append(entry); offset >= gapFrom && offset < gapTo {
			index.Remove(uint64(offset), entry, 0)
		}
	}
	for _, c := range []struct {
		from, to         int64
		start, end, want uint64
	}{
		{89_000, 89_500, 0, messages - 1, 99_000},
		{25_000, 25_000, 0, messages - 1, 25_000}, {25_000, 25_000, 25_001, messages - 1, 35_000}, {25_000, 25_000, 34_999, 0, 25_000},
		{45_000, 89_000, 0, messages - 1, gapTo}, {0, 55_000, messages - 1, 0, gapFrom - 1},
	} {
		walk := &timeWalk{from: c.from, to: c.to, index: index}
		if got, found := walk.seek(c.start, c.end); !found || got.offset != c.want || walk.reads > 150 {
			t.Errorf("%+v: found offset %d (%t) in %d reads: %v", c, got.offset, found, walk.reads, walk.err)
		}
	}
}
