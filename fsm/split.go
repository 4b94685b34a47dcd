package fsm

import (
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/fsm/schedule"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/internal/shardid"
)

const (
	// firstHistory is the catalog's revision before anything is in it.
	firstHistory = 1
	// These bound one command of the fill.
	fillEntries   = 1024
	fillSchedules = 8192
	fillUserBytes = 1 << 20
)

// splitHandler freezes shard 0's names, and fills the catalog with them.
type splitHandler struct {
	state    *state.State
	registry *registryHandler
}

func (h *splitHandler) split(command *statepb.Split) {
	if h.state.Root.Sharding == nil {
		h.state.ChangeSharding(func(sharding *statepb.Sharding) { sharding.Founders, sharding.History = command.Founders, firstHistory })
	}
}

func (h *splitHandler) fill(command *statepb.FillCatalog, result *statepb.Result) error {
	s := h.state
	if s.Root.Sharding == nil {
		s.ChangeSharding(func(sharding *statepb.Sharding) {
			sharding.Shard, sharding.History, sharding.Revision = shardid.Catalog, firstHistory, firstHistory
		})
	}
	if !s.IsCatalog() {
		return refusal.WrongGroup()
	} else if s.Root.Sharding.Filled {
		return nil
	}
	users := make([]*statepb.User, len(command.Users))
	for i, encoded := range command.Users {
		users[i] = &statepb.User{}
		if err := users[i].UnmarshalVT(encoded); err != nil {
			return err
		}
	}
	if len(users) > 0 {
		s.Root.UsersIndex = result.Index
		s.Users.Put(result.Index, slices.DeleteFunc(users, func(user *statepb.User) bool { return user.Name == "" })...)
	}
	h.registry.adopt(command.Entries)
	if command.Settings != nil {
		s.Root.Settings = command.Settings
	}
	s.ChangeSharding(func(sharding *statepb.Sharding) {
		for _, name := range command.Schedules {
			if name > sharding.FilledSchedule {
				s.PutClaim(&statepb.ScheduleClaim{Name: name, Generation: firstHistory})
				sharding.FilledSchedule, sharding.Claims = name, sharding.Claims+1
			}
		}
		if sharding.Filled = command.Settings != nil; sharding.Filled {
			sharding.FilledSchedule = ""
			sharding.Placements = []*statepb.ShardPlacement{{Replicas: command.Nodes, Goal: command.Nodes, Serving: true}}
		}
	})
	return nil
}

// NextFill returns the command that gives the catalog more of what this replica of shard 0 had at the
// split, or nil if the catalog has it all. A command may be repeated, or proposed late.
func (f *FSM) NextFill(catalog *FSM) (*statepb.Command, error) {
	if f.Sharding() == nil {
		return nil, refusal.NotSplitHere()
	}
	// The fill goes in name order, so the catalog's last names say how far it has come.
	type progress struct {
		sharding     *statepb.Sharding
		topic, group string
		users        map[string]*statepb.User
	}
	have, err := state.Inspect(catalog.guard, func(s *state.State) (have progress, _ error) {
		have.sharding, have.users = s.Root.Sharding, s.Users.All()
		have.topic, _, _ = s.Catalog.Topics.Max()
		have.group, _, _ = s.Catalog.Groups.Max()
		return have, nil
	})
	if err != nil || have.sharding.GetFilled() {
		return nil, err
	}
	fill, err := state.Inspect(f.guard, func(s *state.State) (fill *statepb.FillCatalog, err error) {
		fill = &statepb.FillCatalog{Entries: entriesAfter(s, have.topic, have.group), Schedules: schedulesAfter(s, have.sharding.GetFilledSchedule())}
		if fill.Users, err = encodeUsers(s.Users.All(), have.users); fill.SizeVT() == 0 {
			fill.Settings = s.Root.Settings
			// A user with no name says that there have been users, so that none is made the first again.
			if s.Root.UsersIndex != 0 {
				fill.Users = [][]byte{{}}
			}
			for _, member := range s.Root.Members {
				fill.Nodes = append(fill.Nodes, member.Name)
			}
			slices.Sort(fill.Nodes)
		}
		return fill, err
	})
	if err != nil {
		return nil, err
	}
	return &statepb.Command{Kind: &statepb.Command_FillCatalog{FillCatalog: fill}}, nil
}

func entriesAfter(s *state.State, lastTopic, lastGroup string) (entries []*statepb.CatalogEntry) {
	s.Catalog.Topics.Ascend(lastTopic+"\x00", func(name string, topic *statepb.Topic) bool {
		entry := state.TopicEntry(topic)
		if !state.IsDeadLetterTopic(name) {
			entry.Shards = []uint32{0}
		}
		entries = append(entries, entry)
		return len(entries) < fillEntries/2
	})
	s.Catalog.Groups.Ascend(lastGroup+"\x00", func(_ string, group *statepb.Group) bool {
		entries = append(entries, state.GroupEntry(group))
		return len(entries) < fillEntries
	})
	return entries
}

// schedulesAfter includes those of deleted topics that await their sweep, which bounds its work.
func schedulesAfter(s *state.State, last string) (names []string) {
	s.Schedules.Scan(schedule.Query{After: last}, func(name string, _ *statepb.Schedule) bool {
		names = append(names, name)
		return len(names) < fillSchedules
	})
	return names
}

func encodeUsers(all, filled map[string]*statepb.User) (users [][]byte, _ error) {
	bytes := 0
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if filled[name] != nil || bytes >= fillUserBytes {
			continue
		}
		encoded, err := all[name].MarshalVT()
		if err != nil {
			return nil, err
		}
		users, bytes = append(users, encoded), bytes+len(encoded)
	}
	return users, nil
}

// fork has each shard compare all its names with the catalog's, since either may have lost changes
// that the other has. The catalog skips the revisions that its lost history may have used. They
// follow the clock, so that they also pass those of an earlier fork which this replica never saw.
func (h *splitHandler) fork(now time.Time) {
	if s := h.state; s.IsShard() {
		s.ChangeSharding(func(sharding *statepb.Sharding) { sharding.History = 0 })
	} else if s.IsCatalog() {
		s.ChangeSharding(func(sharding *statepb.Sharding) {
			next := max(sharding.Revision+skippedIDs, uint64(now.UnixMilli())<<16)
			sharding.Lost = append(sharding.Lost, &statepb.Revisions{After: sharding.Revision, Before: next})
			sharding.Revision, sharding.History, sharding.UsersRevision = next, next, next
		})
	}
}
