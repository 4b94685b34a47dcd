package plan

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// followEntries bounds the changes that one command reads.
	followEntries = 1024
	// followSweeps bounds those of them that walk every topic or every group of the shard.
	followSweeps = 16
)

// NextFollow returns the command that brings this shard closer to a replica of the catalog, or nil if
// that has nothing newer. If the command turns a group to broadcast, that is its last entry, and is named.
func (p *Planner) NextFollow(shard uint32, catalog *Planner) (follow *statepb.FollowCatalog, broadcasts string, err error) {
	own, source := p.cluster().Sharding, catalog.cluster().Sharding
	// A replica of the catalog may be behind the one that an earlier leader followed. One that
	// lacks the shard may have names whose tombstones do not wait for it.
	placed := slices.ContainsFunc(source.GetPlacements(), func(placement *statepb.ShardPlacement) bool { return placement.Shard == shard })
	if !placed || source.History < own.GetHistory() || source.Revision < max(own.GetCursor(), own.GetRevision()) {
		return nil, "", nil
	}
	follow = &statepb.FollowCatalog{Shard: shard, From: own.GetCursor(), Cursor: own.GetCursor(), History: own.GetHistory()}
	if follow.History != source.History {
		if follow.Entries, err = p.deletedSinceFork(shard, catalog); len(follow.Entries) == 0 {
			follow.Cursor, follow.History = 0, source.History
		}
		return follow, "", err
	}
	if follow.Cursor == source.Revision {
		return nil, "", nil
	}
	changes, err := catalog.changesAfter(follow)
	if err != nil || changes == nil {
		return nil, "", err
	}
	broadcasts, err = state.Inspect(p.guard, func(s *state.State) (string, error) { return take(s, follow, changes), nil })
	return follow, broadcasts, err
}

// changesAfter returns a page of the catalog's changes, as a command that would take them all.
func (p *Planner) changesAfter(shard *statepb.FollowCatalog) (*statepb.FollowCatalog, error) {
	return state.Inspect(p.guard, func(s *state.State) (*statepb.FollowCatalog, error) {
		sharding := s.Root.Sharding
		if sharding.GetHistory() != shard.History || sharding.Revision < shard.From { // A snapshot has replaced the state.
			return nil, nil
		}
		page := &statepb.FollowCatalog{Cursor: sharding.Revision, Revision: sharding.Revision, Settings: s.Root.Settings, UsersRevision: sharding.UsersRevision}
		for _, name := range s.Revisions.After(shard.From) {
			if len(page.Entries) == followEntries {
				page.Cursor, page.Revision = page.Entries[followEntries-1].Revision, 0
				break
			}
			page.Entries = append(page.Entries, s.Entry(name))
		}
		return page, nil
	})
}

// take gives a command as many of the changes that concern its shard as it may have.
func take(s *state.State, follow, changes *statepb.FollowCatalog) (broadcasts string) {
	if !proto.Equal(changes.Settings, s.Root.Settings) {
		follow.Settings = changes.Settings
	}
	follow.UsersRevision = changes.UsersRevision
	sweeps := 0
	for _, entry := range changes.Entries {
		if sweeps == followSweeps || broadcasts != "" {
			return broadcasts
		}
		follow.Cursor = entry.Revision
		own := s.Entry(state.NameOf(entry))
		// A part of a dead-letter queue may be newer than a tombstone that is read again.
		if entry.Deleted && (own == nil || own.Revision >= entry.Revision) || !entry.Deleted && (!holds(follow.Shard, entry) || state.Supersedes(own, entry)) {
			continue
		}
		follow.Entries = append(follow.Entries, entry)
		before, after := own.GetGroupConfig(), entry.GroupConfig
		if entry.Deleted || after.GetStartLatest() != before.GetStartLatest() && s.Catalog.Topics.Len() > 0 {
			sweeps++
		}
		if own != nil && after.GetBroadcast() && !before.GetBroadcast() {
			broadcasts = entry.Name
		}
	}
	follow.Cursor, follow.Revision = changes.Cursor, changes.Revision
	return broadcasts
}

func holds(shard uint32, entry *statepb.CatalogEntry) bool {
	return len(entry.Shards) == 0 || slices.Contains(entry.Shards, shard)
}

// deletedSinceFork returns deletions for some of this shard's names that the catalog has deleted, or
// made again, and for which it may have no tombstone left.
func (p *Planner) deletedSinceFork(shard uint32, catalog *Planner) (deletions []*statepb.CatalogEntry, _ error) {
	err := p.compare(catalog, func(own, theirs *statepb.CatalogEntry, lost func(uint64) bool) bool {
		// A part of a dead-letter queue needs no entry, and goes with its group.
		if !state.IsDeadLetterTopic(own.Name) && !lost(own.CreatedRevision) && (theirs == nil || theirs.Deleted || theirs.CreatedRevision != own.CreatedRevision || !holds(shard, theirs)) {
			deletions = append(deletions, &statepb.CatalogEntry{Name: own.Name, Group: own.Group, Deleted: true})
		}
		return len(deletions) < followSweeps
	})
	return deletions, err
}

// Orphans returns some of this shard's topics and groups that were made or changed in a history
// which the catalog has lost.
func (p *Planner) Orphans(catalog *Planner) (orphans []*statepb.CatalogEntry, _ error) {
	err := p.compare(catalog, func(own, theirs *statepb.CatalogEntry, lost func(uint64) bool) bool {
		if theirs == nil && lost(own.CreatedRevision) || theirs != nil && lost(own.Revision) && state.Supersedes(own, theirs) {
			orphans = append(orphans, own)
		}
		return len(orphans) < limits.Batch
	})
	return orphans, err
}

// compare visits this shard's names with the catalog's entries, which may be nil, until visit returns
// false. lost says whether a fork of the catalog has skipped a revision.
func (p *Planner) compare(catalog *Planner, visit func(own, theirs *statepb.CatalogEntry, lost func(uint64) bool) bool) error {
	entries, err := state.Inspect(p.guard, func(s *state.State) (entries []*statepb.CatalogEntry, _ error) {
		for _, group := range s.Catalog.Groups.Values() {
			entries = append(entries, state.GroupEntry(group))
		}
		for _, topic := range s.Catalog.Topics.Values() {
			entries = append(entries, state.TopicEntry(topic))
		}
		return entries, nil
	})
	if err != nil {
		return err
	}
	_, err = state.Inspect(catalog.guard, func(s *state.State) (none struct{}, _ error) {
		lost := func(revision uint64) bool {
			return slices.ContainsFunc(s.Root.Sharding.GetLost(), func(skipped *statepb.Revisions) bool { return skipped.After < revision && revision < skipped.Before })
		}
		for _, own := range entries {
			if !visit(own, s.Entry(state.NameOf(own)), lost) {
				break
			}
		}
		return none, nil
	})
	return err
}

// AwaitedShards returns, for each shard that the catalog's tombstones wait for, the newest one's revision.
func (p *Planner) AwaitedShards() (map[uint32]uint64, error) {
	return state.Inspect(p.guard, func(s *state.State) (map[uint32]uint64, error) {
		newest := map[uint32]uint64{}
		for revision, tombstone := range s.Revisions.Tombstones() {
			for _, shard := range tombstone.Shards {
				newest[shard] = revision
			}
		}
		return newest, nil
	})
}
