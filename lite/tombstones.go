package lite

import (
	"bytes"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
)

func (c Client) tombstoneKey(name string) kv.Key { return c.key(kv.TableTombstones).Text(name) }

func ageKey(made int64) kv.Key { return kv.TableTombstoneAge.Key().Uint(uint64(made)) }

func (c Client) ageKey(name string, made int64) kv.Key {
	return ageKey(made).Uint(c.Group).Text(c.ID).Text(name)
}

// Evicted reports whether a client has a tombstone for a lite topic.
func (r *Registry) Evicted(client Client, name string) bool {
	return r.kv.Has(client.tombstoneKey(name))
}

// addTombstone takes a client that held the name, and so has no tombstone for it yet.
func (r *Registry) addTombstone(client Client, name string, clock int64) {
	r.kv.Set(client.tombstoneKey(name), kv.Key(nil).Uint(uint64(clock)))
	r.kv.Set(client.ageKey(name, clock), nil)
	r.tombstones++
	r.oldest = min(r.oldest, clock)
}

func (r *Registry) removeTombstone(client Client, name string) {
	value, found := r.kv.Get(client.tombstoneKey(name))
	if !found {
		return
	}
	made, _ := kv.Key(value).CutUint()
	r.kv.Delete(client.tombstoneKey(name))
	r.kv.Delete(client.ageKey(name, int64(made)))
	r.tombstones--
}

// removeGroupTombstones does not look each row up again, and deletes in key order, which
// is many times quicker. A fleet's take-overs can leave a million rows.
func (r *Registry) removeGroupTombstones(group uint64) {
	prefix := kv.TableTombstones.Key().Uint(group)
	var byAge []kv.Key
	r.kv.ScanPrefix(prefix, func(key kv.Key, value []byte) bool {
		id, rest := key.CutText()
		name, _ := rest.CutText()
		made, _ := kv.Key(value).CutUint()
		byAge = append(byAge, Client{Group: group, ID: id}.ageKey(name, int64(made)))
		return true
	})
	if len(byAge) == 0 {
		return
	}
	r.kv.DeletePrefix(prefix)
	r.tombstones -= uint64(len(byAge))
	slices.SortFunc(byAge, func(a, b kv.Key) int { return bytes.Compare(a, b) })
	for _, key := range byAge {
		r.kv.Delete(key)
	}
}

// HasExpired reports whether a tombstone was made at or before a time.
func (r *Registry) HasExpired(madeBy int64) (found bool) {
	r.scanByAge(madeBy, func(Client, string) bool {
		found = true
		return false
	})
	return found
}

// Expire drops up to limit of the tombstones made at or before a time, oldest
// first, and returns how many it dropped.
func (r *Registry) Expire(madeBy int64, limit int) (count int) {
	r.scanByAge(madeBy, func(client Client, name string) bool {
		r.removeTombstone(client, name)
		count++
		return count < limit
	})
	if count > 0 {
		r.saveCounts()
	}
	return count
}

func (r *Registry) scanByAge(madeBy int64, visit func(client Client, name string) bool) {
	if r.tombstones == 0 || madeBy < r.oldest {
		return
	}
	from := ageKey(r.oldest)
	r.oldest = madeBy + 1
	r.kv.Scan(from, ageKey(madeBy+1), func(key kv.Key, _ []byte) bool {
		made, rest := key[1:].CutUint()
		group, rest := rest.CutUint()
		id, rest := rest.CutText()
		name, _ := rest.CutText()
		r.oldest = min(r.oldest, int64(made))
		return visit(Client{Group: group, ID: id}, name)
	})
}
