package lite

import (
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/fsm/kv"
)

// mostUnsaved bounds the rows that wait, and so the pause in which they are written.
const mostUnsaved = 8192

// unsavedRows holds the latest rows of lite topics, to write them in order. Names are scattered,
// and the KV store inserts a sorted run much faster.
type unsavedRows struct {
	kv   *kv.Store
	rows map[string][]byte
}

func (u *unsavedRows) get(key kv.Key) (value []byte, found bool) {
	if value, found = u.rows[string(key)]; found {
		return value, true
	}
	return u.kv.Get(key)
}

func (u *unsavedRows) set(key kv.Key, value []byte) {
	if u.rows[string(key)] = value; len(u.rows) == mostUnsaved {
		u.flush()
	}
}

func (u *unsavedRows) delete(key kv.Key) {
	delete(u.rows, string(key))
	u.kv.Delete(key)
}

func (u *unsavedRows) flush() {
	for _, key := range slices.Sorted(maps.Keys(u.rows)) {
		u.kv.Set(kv.Key(key), u.rows[key])
	}
	clear(u.rows)
}

// namesAfter returns up to limit of the names under a prefix that follow one, saved or not.
func (u *unsavedRows) namesAfter(prefix kv.Key, after string, limit int) []string {
	names := namesAfter(u.kv, prefix, after, limit)
	for key := range u.rows {
		if name, under := strings.CutPrefix(key[:len(key)-1], string(prefix)); under && name > after {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), limit)]
}
