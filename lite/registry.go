package lite

import (
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/refusal"
)

// freshMillis protects a new subscription from a full sync that omits it. A client lists a
// name only once its subscribe is answered, so a sync can be older than a subscription that
// precedes it in the log.
const freshMillis = 5000

// Config is what a Registry or Topics needs.
type Config struct {
	KV *kv.Store
	// ForkClock is when a restore or a recovery began this history, or 0. An owner from before
	// then may have been evicted in the lost history, so it yields to another client's full
	// sync until it has made its own.
	ForkClock int64
}

// Registry holds the subscriptions and tombstones of every group.
type Registry struct {
	forkClock                 int64
	kv                        *kv.Store
	subscriptions, tombstones uint64
	// No tombstone is older than oldest. Scans by age start there, so they do not pass the same
	// deleted rows again and again.
	oldest int64

	boxes    map[Client]*Mailbox
	watchers map[watched][]*watch
}

// Client is one consumer in one group. Its id holds no zero byte, nor does the
// name of a lite topic.
type Client struct {
	Group uint64
	ID    string
}

// Rules are a group's settings.
type Rules struct {
	Exclusive bool
	// Quota is the most subscriptions that one client may have.
	Quota int
}

// Eviction says that a client does not hold a lite topic.
type Eviction struct {
	ClientID, Name string
}

// Load reads the registry from the KV store.
func Load(config Config) *Registry {
	r := &Registry{kv: config.KV, forkClock: config.ForkClock, boxes: make(map[Client]*Mailbox), watchers: make(map[watched][]*watch)}
	r.subscriptions, r.tombstones = r.readPair(kv.TableLiteCounts.Key())
	return r
}

// Counts returns how many subscriptions and tombstones exist.
func (r *Registry) Counts() (subscriptions, tombstones uint64) { return r.subscriptions, r.tombstones }

func (c Client) key(table kv.Table) kv.Key { return table.Key().Uint(c.Group).Text(c.ID) }

func (c Client) subscriptionKey(name string) kv.Key {
	return c.key(kv.TableLiteByClient).Text(name)
}

func ownerKey(group uint64, name string) kv.Key {
	return kv.TableLiteOwners.Key().Uint(group).Text(name)
}

func (r *Registry) readPair(key kv.Key) (first, second uint64) {
	if value, found := r.kv.Get(key); found {
		first, rest := kv.Key(value).CutUint()
		second, _ = rest.CutUint()
		return first, second
	}
	return 0, 0
}

func (r *Registry) saveCounts() {
	if key := kv.TableLiteCounts.Key(); r.subscriptions+r.tombstones == 0 {
		r.kv.Delete(key)
	} else {
		r.kv.Set(key, kv.Key(nil).Uint(r.subscriptions, r.tombstones))
	}
}

// Subscribed reports whether a client holds a lite topic.
func (r *Registry) Subscribed(client Client, name string) bool {
	return r.kv.Has(client.subscriptionKey(name))
}

// Subscribers counts a lite topic's subscribers in a group, and names its owner
// if the group is exclusive.
func (r *Registry) Subscribers(group uint64, name string) (count uint64, owner string) {
	value, found := r.kv.Get(ownerKey(group, name))
	if !found {
		return 0, ""
	}
	count, rest := kv.Key(value).CutUint()
	return count, string(rest)
}

// Names returns up to limit of the lite topics that a group subscribes to, after a name.
func (r *Registry) Names(group uint64, after string, limit int) []string {
	return namesAfter(r.kv, kv.TableLiteOwners.Key().Uint(group), after, limit)
}

// Knows reports whether a client has a subscription or a tombstone.
func (r *Registry) Knows(client Client) bool {
	return r.kv.Has(client.key(kv.TableLiteClients)) || len(namesAfter(r.kv, client.key(kv.TableTombstones), "", 1)) > 0
}

// Admission is permission for a client to subscribe to some lite topics. It is valid until the
// next change of any subscription.
type Admission struct {
	client  Client
	rules   Rules
	missing []string
}

// Count returns how many subscriptions a client has, and how many some names would add.
func (r *Registry) Count(client Client, names []string) (held, added int) {
	count, _ := r.readPair(client.key(kv.TableLiteClients))
	return int(count), len(r.missing(client, names))
}

// Admit checks an explicit subscribe against the quotas, and changes nothing.
func (r *Registry) Admit(client Client, rules Rules, names []string) (Admission, error) {
	held, _ := r.readPair(client.key(kv.TableLiteClients))
	missing := r.missing(client, names)
	if err := r.admit(client, rules, int(held), len(missing)); err != nil {
		return Admission{}, err
	}
	return Admission{client, rules, missing}, nil
}

// Subscribe carries out an admitted subscribe. In an exclusive group it evicts the owners.
func (r *Registry) Subscribe(admitted Admission, clock int64) (evictions []Eviction) {
	client, rules := admitted.client, admitted.rules
	for _, name := range admitted.missing {
		others, owner := r.Subscribers(client.Group, name)
		if owner != "" {
			// The owner's row is overwritten, not deleted, since reading a deleted row passes all its
			// versions.
			loser := Client{Group: client.Group, ID: owner}
			r.release(loser, name, clock)
			others--
			r.addTombstone(loser, name, clock)
			evictions = append(evictions, Eviction{ClientID: loser.ID, Name: name})
		}
		r.removeTombstone(client, name)
		r.add(client, rules, name, others, clock)
	}
	r.saveCounts()
	return evictions
}

// fullSync is the difference between a client's list and its stored subscriptions.
type fullSync struct {
	added, dropped, cleared, confirmed []string
	refused                            []Eviction
}

func (r *Registry) compare(client Client, rules Rules, names []string, clock int64) (sync fullSync, err error) {
	listed, held := make(map[string]bool, len(names)), make(map[string]bool, len(names))
	for _, name := range names {
		listed[name] = true
	}
	r.eachName(client.key(kv.TableLiteByClient), func(name string, made int64) {
		if listed[name] || clock-made < freshMillis {
			held[name] = true
		} else {
			sync.dropped = append(sync.dropped, name)
		}
		if listed[name] && rules.Exclusive && made < r.forkClock {
			sync.confirmed = append(sync.confirmed, name)
		}
	})
	for _, name := range names {
		if held[name] || !listed[name] {
			continue
		}
		listed[name] = false // A name may be listed twice.
		if _, owner := r.Subscribers(client.Group, name); owner != "" && !r.predatesFork(Client{client.Group, owner}, name) || r.Evicted(client, name) {
			sync.refused = append(sync.refused, Eviction{ClientID: client.ID, Name: name})
		} else {
			sync.added = append(sync.added, name)
		}
	}
	r.eachName(client.key(kv.TableTombstones), func(name string, _ int64) {
		if _, isListed := listed[name]; !isListed {
			sync.cleared = append(sync.cleared, name)
		}
	})
	return sync, r.admit(client, rules, len(held), len(sync.added))
}

// predatesFork reports whether a subscription is from before the fork.
func (r *Registry) predatesFork(owner Client, name string) bool {
	if r.forkClock == 0 {
		return false
	}
	value, _ := r.kv.Get(owner.subscriptionKey(name))
	made, _ := kv.Key(value).CutUint()
	return int64(made) < r.forkClock
}

// Unchanged reports whether Replace would change nothing, and what it would return.
func (r *Registry) Unchanged(client Client, rules Rules, names []string, clock int64) (refused []Eviction, unchanged bool) {
	sync, _ := r.compare(client, rules, names, clock)
	return sync.refused, len(sync.added)+len(sync.dropped)+len(sync.cleared)+len(sync.confirmed) == 0
}

// Replace is a full sync: names is the client's whole set. It evicts only owners from before a
// fork, and also returns the listed names that the client cannot have.
func (r *Registry) Replace(client Client, rules Rules, names []string, clock int64) ([]Eviction, error) {
	sync, err := r.compare(client, rules, names, clock)
	if err != nil {
		return nil, err
	}
	for _, name := range sync.dropped {
		r.remove(client, name, clock)
	}
	for _, name := range sync.confirmed {
		r.kv.Set(client.subscriptionKey(name), kv.Key(nil).Uint(uint64(clock)))
	}
	for _, name := range sync.cleared {
		r.removeTombstone(client, name)
	}
	return append(sync.refused, r.Subscribe(Admission{client, rules, sync.added}, clock)...), nil
}

// Unsubscribe gives lite topics up, and clears the client's tombstones for them.
func (r *Registry) Unsubscribe(client Client, names []string, clock int64) {
	for _, name := range names {
		if r.Subscribed(client, name) {
			r.remove(client, name, clock)
		}
		r.removeTombstone(client, name)
	}
	r.saveCounts()
}

// RemoveClient drops all of a client's subscriptions and tombstones.
func (r *Registry) RemoveClient(client Client, clock int64) {
	r.eachName(client.key(kv.TableLiteByClient), func(name string, _ int64) { r.remove(client, name, clock) })
	r.eachName(client.key(kv.TableTombstones), func(name string, _ int64) { r.removeTombstone(client, name) })
	r.saveCounts()
}

// Clients visits each client that has a subscription, with how many, and the
// time of its last change.
func (r *Registry) Clients(visit func(client Client, held uint64, changed int64)) {
	if r.subscriptions == 0 {
		return
	}
	r.kv.ScanPrefix(kv.TableLiteClients.Key(), func(key kv.Key, value []byte) bool {
		group, rest := key.CutUint()
		id, _ := rest.CutText()
		held, rest := kv.Key(value).CutUint()
		changed, _ := rest.CutUint()
		visit(Client{Group: group, ID: id}, held, int64(changed))
		return true
	})
}

// Lapse removes a client, unless it has changed since Clients reported it.
func (r *Registry) Lapse(client Client, changed, clock int64) bool {
	held, current := r.readPair(client.key(kv.TableLiteClients))
	if held == 0 || int64(current) != changed {
		return false
	}
	r.RemoveClient(client, clock)
	return true
}

// DeleteGroup drops all of a group's subscriptions and tombstones.
func (r *Registry) DeleteGroup(group uint64) {
	before := r.subscriptions
	r.kv.ScanPrefix(kv.TableLiteClients.Key().Uint(group), func(key kv.Key, value []byte) bool {
		id, _ := key.CutText()
		held, _ := kv.Key(value).CutUint()
		r.subscriptions -= held
		if box := r.boxes[Client{Group: group, ID: id}]; box != nil {
			for name := range box.watches {
				r.unwatch(box.Client, name)
			}
		}
		return true
	})
	if r.subscriptions < before {
		for _, table := range []kv.Table{kv.TableLiteClients, kv.TableLiteByClient, kv.TableLiteOwners} {
			r.kv.DeletePrefix(table.Key().Uint(group))
		}
	}
	r.removeGroupTombstones(group)
	r.saveCounts()
}

func (r *Registry) admit(client Client, rules Rules, held, added int) error {
	switch {
	case added == 0:
		return nil
	case held+added > rules.Quota:
		return refusal.LiteQuotaExceeded(client.ID, held+added, rules.Quota)
	case r.subscriptions+uint64(added) > limits.LiteSubscriptions:
		return refusal.TooManyLiteSubscriptions(r.subscriptions)
	}
	return nil
}

// missing returns, once each, the names that a client does not hold.
func (r *Registry) missing(client Client, names []string) (missing []string) {
	seen := make(map[string]bool, len(names))
	for _, name := range names {
		if !seen[name] && !r.Subscribed(client, name) {
			missing = append(missing, name)
		}
		seen[name] = true
	}
	return missing
}

func (r *Registry) eachName(prefix kv.Key, visit func(name string, made int64)) {
	r.kv.ScanPrefix(prefix, func(key kv.Key, value []byte) bool {
		name, _ := key.CutText()
		made, _ := kv.Key(value).CutUint()
		visit(name, int64(made))
		return true
	})
}

func (r *Registry) add(client Client, rules Rules, name string, others uint64, clock int64) {
	r.kv.Set(client.subscriptionKey(name), kv.Key(nil).Uint(uint64(clock)))
	subscribers := kv.Key(nil).Uint(others + 1)
	if rules.Exclusive {
		subscribers = append(subscribers, client.ID...)
	}
	r.kv.Set(ownerKey(client.Group, name), subscribers)
	r.watch(client, name)
	r.count(client, +1, clock)
}

func (r *Registry) remove(client Client, name string, clock int64) {
	if count, _ := r.Subscribers(client.Group, name); count > 1 {
		r.kv.Set(ownerKey(client.Group, name), kv.Key(nil).Uint(count-1))
	} else {
		r.kv.Delete(ownerKey(client.Group, name))
	}
	r.release(client, name, clock)
}

// release is remove without the update of the name's subscriber count.
func (r *Registry) release(client Client, name string, clock int64) {
	r.kv.Delete(client.subscriptionKey(name))
	r.unwatch(client, name)
	r.count(client, -1, clock)
}

func (r *Registry) count(client Client, change int, clock int64) {
	key := client.key(kv.TableLiteClients)
	held, _ := r.readPair(key)
	r.subscriptions += uint64(change)
	if held += uint64(change); held == 0 {
		r.kv.Delete(key)
	} else {
		r.kv.Set(key, kv.Key(nil).Uint(held, uint64(clock)))
	}
}
