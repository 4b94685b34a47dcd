package kv

import "math"

// Recent remembers for a while what was done, so that a retry gets the same answer. Its rows
// are:
//
//	R key          | when | value |
//	Y when key     the same, by age
type Recent struct {
	store *Store
	// oldest is when the first row by age was put.
	oldest int64
}

// LoadRecent reads the memory from the KV store.
func LoadRecent(store *Store) *Recent {
	r := &Recent{store: store}
	r.Forget(-1, 0)
	return r
}

func recentKey(key Key) Key { return append(TableRecent.Key(), key...) }

func recentAge(clock int64) Key { return TableRecentByAge.Key().Uint(uint64(clock)) }

// Put remembers a value, on a clock that never steps back.
func (r *Recent) Put(key Key, value []byte, clock int64) {
	r.store.Set(recentKey(key), append(Key(nil).Uint(uint64(clock)), value...))
	r.store.Set(append(recentAge(clock), key...), nil)
	r.oldest = min(r.oldest, clock)
}

// Get returns what was last put under a key, unless it is forgotten.
func (r *Recent) Get(key Key) (value []byte, found bool) {
	if value, found = r.store.Get(recentKey(key)); found {
		return value[8:], true
	}
	return nil, false
}

// Drop forgets a value early. Its row by age goes in its time.
func (r *Recent) Drop(key Key) {
	if r.store.Has(recentKey(key)) {
		r.store.Delete(recentKey(key))
	}
}

// ScanRecent visits the keys of a Recent from one up to another, in a view of the KV store.
func ScanRecent(view *View, from, to Key, visit func(Key)) error {
	return view.Scan(recentKey(from), recentKey(to), func(key Key, _ []byte) bool {
		visit(key[1:])
		return true
	})
}

// Oldest is a time before which nothing that is remembered was put.
func (r *Recent) Oldest() int64 { return r.oldest }

// Has reports whether anything was put at or before a time.
func (r *Recent) Has(putBy int64) bool { return r.oldest <= putBy }

// Forget drops up to limit of the values put at or before a time.
func (r *Recent) Forget(putBy int64, limit int) {
	if r.oldest == math.MaxInt64 {
		return
	}
	from := recentAge(r.oldest)
	r.oldest = math.MaxInt64
	r.store.Scan(from, TableRecentByAge.Key().End(), func(row Key, _ []byte) bool {
		when, key := row[1:].CutUint()
		if limit--; int64(when) > putBy || limit < 0 {
			r.oldest = int64(when)
			return false
		}
		r.store.Delete(row)
		if value, found := r.store.Get(recentKey(key)); found {
			if latest, _ := Key(value).CutUint(); latest == when {
				r.store.Delete(recentKey(key))
			}
		}
		return true
	})
}
