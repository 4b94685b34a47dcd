package state

import (
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Name is a topic's or a group's.
type Name struct {
	Text  string
	Group bool
}

// Revisions lists the catalog's topics, groups and tombstones by the revision of their latest
// change, so that a shard reads only what has changed. It is empty in any other group.
type Revisions struct {
	kv    *kv.Store
	names btree.Map[uint64, Name]
	// tombstones is in order of revision.
	tombstones btree.Map[uint64, *statepb.Tombstone]
	deleted    map[Name]*statepb.Tombstone
	topicsOn   map[uint32]uint64
}

func (r *Revisions) load(store *kv.Store, v *View) {
	*r = Revisions{kv: store, deleted: map[Name]*statepb.Tombstone{}, topicsOn: map[uint32]uint64{}}
	if !v.IsCatalog() {
		return
	}
	for _, topic := range v.Catalog.TopicsByID {
		r.names.Set(topic.Revision, Name{Text: topic.Name})
		r.CountTopic(topic.Shards)
	}
	for _, group := range v.Catalog.GroupsByID {
		r.names.Set(group.Revision, Name{Text: group.Name, Group: true})
	}
	kv.ScanValues(store, kv.TableDeletedNames.Key(), r.list)
}

// Move lists a name at a new revision. from is 0 for a name that is not listed.
func (r *Revisions) Move(name Name, from, to uint64) {
	r.names.Delete(from)
	r.names.Set(to, name)
}

// After yields in order the names that have changed since a revision.
func (r *Revisions) After(revision uint64) iter.Seq2[uint64, Name] {
	return func(yield func(uint64, Name) bool) { r.names.Ascend(revision+1, yield) }
}

// CountTopic counts a new topic on its shards.
func (r *Revisions) CountTopic(shards []uint32) {
	for _, shard := range shards {
		r.topicsOn[shard]++
	}
}

// UncountTopic undoes CountTopic.
func (r *Revisions) UncountTopic(shards []uint32) {
	for _, shard := range shards {
		r.topicsOn[shard]--
	}
}

// TopicsOn counts a shard's topics, without its dead-letter queues.
func (r *Revisions) TopicsOn(shard uint32) uint64 { return r.topicsOn[shard] }

func tombstoneKey(tombstone *statepb.Tombstone) kv.Key {
	return kv.TableDeletedNames.Key().Uint(tombstone.Revision)
}

func nameOf(tombstone *statepb.Tombstone) Name {
	return Name{Text: tombstone.Name, Group: tombstone.Group}
}

func (r *Revisions) list(tombstone *statepb.Tombstone) {
	r.names.Set(tombstone.Revision, nameOf(tombstone))
	r.tombstones.Set(tombstone.Revision, tombstone)
	r.deleted[nameOf(tombstone)] = tombstone
}

// Bury stores a tombstone in place of whatever its name had at a revision.
func (r *Revisions) Bury(tombstone *statepb.Tombstone, replaces uint64) {
	r.names.Delete(replaces)
	r.list(tombstone)
	r.kv.Write(tombstoneKey(tombstone), tombstone)
}

// Unbury drops a tombstone, which frees its name.
func (r *Revisions) Unbury(tombstone *statepb.Tombstone) {
	r.names.Delete(tombstone.Revision)
	r.tombstones.Delete(tombstone.Revision)
	delete(r.deleted, nameOf(tombstone))
	r.kv.Delete(tombstoneKey(tombstone))
}

// Tombstone returns nil unless a name is being deleted. The caller must not change it.
func (r *Revisions) Tombstone(name Name) *statepb.Tombstone { return r.deleted[name] }

// Tombstones yields them all, oldest first.
func (r *Revisions) Tombstones() iter.Seq2[uint64, *statepb.Tombstone] { return r.tombstones.Scan }

// CheckFree refuses to create a name that some shard has yet to delete. It also bounds the
// tombstones that a shard's absence can pile up.
func (r *Revisions) CheckFree(name Name) error {
	if tombstone := r.deleted[name]; tombstone != nil {
		return refusal.BeingDeleted(name.Text, name.Group, tombstone.Shards)
	}
	if count := len(r.deleted); count >= limits.Topics+limits.Groups {
		_, oldest, _ := r.tombstones.Min()
		return refusal.TooManyDeletions(count, oldest.Shards)
	}
	return nil
}

// TopicEntry is a topic as it travels between the catalog and a shard.
func TopicEntry(topic *statepb.Topic) *statepb.CatalogEntry {
	return &statepb.CatalogEntry{
		Name: topic.Name, Revision: topic.Revision, CreatedRevision: topic.CreatedRevision, CreatedMs: topic.CreatedMs,
		TopicConfig: topic.Config, Shards: topic.Shards,
	}
}

// GroupEntry is TopicEntry for a group.
func GroupEntry(group *statepb.Group) *statepb.CatalogEntry {
	return &statepb.CatalogEntry{
		Name: group.Name, Group: true, Revision: group.Revision, CreatedRevision: group.CreatedRevision, CreatedMs: group.CreatedMs,
		GroupConfig: group.Config, AlwaysFifo: group.AlwaysFifo, LatestSinceMs: group.LatestSinceMs,
	}
}

// Entry returns a topic, a group or a tombstone, or nil if the name has none.
func (v *View) Entry(name Name) *statepb.CatalogEntry {
	if group, exists := v.Catalog.Groups.Get(name.Text); exists && name.Group {
		return GroupEntry(group)
	} else if topic, exists := v.Catalog.Topics.Get(name.Text); exists && !name.Group {
		return TopicEntry(topic)
	} else if tombstone := v.Revisions.Tombstone(name); tombstone != nil {
		return &statepb.CatalogEntry{Name: name.Text, Group: name.Group, Deleted: true, Revision: tombstone.Revision}
	}
	return nil
}

// Supersedes reports whether a shard's entry has a later change than the catalog's, which only a catalog
// that has lost part of its history can lack. A topic that was made again on other shards stays as the catalog has it.
func Supersedes(own, theirs *statepb.CatalogEntry) bool {
	return own.GetRevision() > theirs.Revision && (theirs.Deleted || slices.Equal(own.Shards, theirs.Shards))
}

// NameOf is an entry's.
func NameOf(entry *statepb.CatalogEntry) Name { return Name{Text: entry.Name, Group: entry.Group} }
