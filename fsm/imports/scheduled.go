package imports

import (
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Scheduled is a timer or a retry that the source has yet to queue.
type Scheduled struct {
	*statepb.ImportScheduled
	key kv.Key
}

func (t Topic) namePrefix(name []byte) kv.Key { return append(t.prefix.Byte('k'), name...) }

// Schedule adds a row. The number must differ from those of the other rows with the key.
func (t Topic) Schedule(key *apipb.ImportKey, number uint64, item *statepb.ImportScheduled) {
	t.kv.Write(t.namePrefix(key.GetName()).Uint(key.GetVariant(), number), item)
}

// Update stores a changed row.
func (t Topic) Update(item Scheduled) { t.kv.Write(item.key, item.ImportScheduled) }

// Unschedule drops a row.
func (t Topic) Unschedule(item Scheduled) { t.kv.Delete(item.key) }

// Find returns the first row with a key that is wanted.
func (t Topic) Find(key *apipb.ImportKey, wanted func(*statepb.ImportScheduled) bool) (first Scheduled, found bool) {
	t.scan(t.namePrefix(key.GetName()).Uint(key.GetVariant()), func(item Scheduled) bool {
		first, found = item, wanted(item.ImportScheduled)
		return !found
	})
	return first, found
}

// Recall remembers that the source has recalled a name, and returns the rows that have it.
func (t Topic) Recall(name []byte) (items []Scheduled) {
	t.kv.Set(t.recallKey(name), nil)
	t.scan(t.namePrefix(name), func(item Scheduled) bool {
		items = append(items, item)
		return true
	})
	return items
}

// Recalled reports whether Recall was given a name.
func (t Topic) Recalled(name []byte) bool { return t.kv.Has(t.recallKey(name)) }

func (t Topic) recallKey(name []byte) kv.Key { return append(t.prefix.Byte('r'), name...) }

func (t Topic) scan(prefix kv.Key, visit func(Scheduled) bool) {
	t.kv.Scan(prefix, prefix.End(), func(key kv.Key, value []byte) bool {
		item := Scheduled{&statepb.ImportScheduled{}, slices.Clone(key)}
		t.kv.Fail(item.UnmarshalVT(value))
		return visit(item)
	})
}
