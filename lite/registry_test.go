package lite

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/ferrymq/ferry/fsm/kv"
)

// Under any mix of calls a name has one owner, the counts are exact, tombstones
// go by their own age, and in the end no key is left. The transcripts of package
// fsm show each rule by itself.
func TestRandomCallsKeepOneOwnerAndLeakNothing(t *testing.T) {
	const timeout = 20_000
	store := kv.New(kv.Config{Dir: t.TempDir()})
	if err := store.Load(""); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = store.Close() }()
	random, rules := rand.New(rand.NewPCG(5, 5)), Rules{Exclusive: true, Quota: 2}
	clients, names := []string{"a", "ab", "b", "c"}, []string{"x", "xy", "y"}
	type pair struct{ client, name string }
	evictedAt, expired := make(map[pair]int64), 0

	r, clock := Load(Config{KV: store}), int64(0)
	for range 1500 {
		clock += random.Int64N(3000)
		client := Client{Group: 1, ID: clients[random.IntN(len(clients))]}
		listed := slices.DeleteFunc(slices.Clone(names), func(string) bool { return random.IntN(2) == 0 })
		switch random.IntN(10) {
		case 0, 1, 2, 3:
			admitted, _ := r.Admit(client, rules, listed) // A refusal admits nothing.
			for _, eviction := range r.Subscribe(admitted, clock) {
				evictedAt[pair{eviction.ClientID, eviction.Name}] = clock
			}
		case 4:
			_, _ = r.Replace(client, rules, listed, clock)
		case 5:
			r.Unsubscribe(client, listed, clock)
		case 6:
			r = Load(Config{KV: store})
		default:
			want := maps.Clone(evictedAt)
			maps.DeleteFunc(want, func(_ pair, at int64) bool { return at > clock-timeout })
			if r.HasExpired(clock-timeout) != (len(want) > 0) || r.Expire(clock-timeout, 100) != len(want) {
				t.Fatalf("at %d these should have expired: %v", clock, want)
			}
			expired += len(want)
		}

		maps.DeleteFunc(evictedAt, func(p pair, _ int64) bool { return !r.Evicted(Client{1, p.client}, p.name) })
		owned := 0
		for _, name := range names {
			owners := slices.DeleteFunc(slices.Clone(clients), func(id string) bool { return !r.Subscribed(Client{1, id}, name) })
			if owned += len(owners); len(owners) > 1 || len(owners) == 1 && r.Evicted(Client{1, owners[0]}, name) {
				t.Fatalf("%s is owned by %v", name, owners)
			}
		}
		if subscriptions, tombstones := r.Counts(); subscriptions != uint64(owned) || tombstones != uint64(len(evictedAt)) {
			t.Fatalf("counted %d and %d, want %d and %d", subscriptions, tombstones, owned, len(evictedAt))
		}
		if err := store.Commit(); err != nil {
			t.Fatal(err)
		}
	}

	r.Clients(func(client Client, _ uint64, changed int64) {
		if r.Lapse(client, changed-1, clock) || !r.Lapse(client, changed, clock) {
			t.Errorf("%v lapsed on a stale report, or did not on a true one", client)
		}
	})
	r.Expire(clock, 100)
	store.Scan(kv.Key{0}, kv.Key{255}, func(key kv.Key, _ []byte) bool {
		if kv.Table(key[0]) != kv.TableLiteCounts {
			t.Errorf("the key %q is left", key)
		}
		return true
	})
	if expired == 0 {
		t.Error("no tombstone ever expired")
	}
}
