package fsm

import (
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// LatestMarginMillis is how far the clocks of the catalog and a shard may differ. A shard that
// hears late of a group which starts at the latest message starts it this long after its creation.
// The creation is then not acknowledged for twice as long, so the group misses nothing that is sent
// afterwards. Replicas must agree on it.
const LatestMarginMillis = 1000

// followHandler brings a shard's copy of the catalog forward. It refuses no entry, since the
// catalog has accepted each.
type followHandler struct {
	state   *state.State
	catalog *catalogHandler
}

func (h *followHandler) follow(command *statepb.FollowCatalog, connected []*statepb.Connected) error {
	s := h.state
	if s.IsCatalog() {
		return refusal.WrongGroup()
	} else if s.Root.Sharding.GetCursor() != command.From {
		return nil
	}
	for i, entry := range command.Entries {
		var err error
		switch {
		case entry.Deleted:
			err = h.delete(entry)
		case !entry.Group:
			h.putTopic(entry)
		case i == len(command.Entries)-1:
			err = h.putGroup(entry, connected)
		default:
			err = h.putGroup(entry, nil)
		}
		if err != nil {
			return err
		}
	}
	if command.Settings != nil {
		s.Root.Settings = command.Settings
	}
	if s.Root.UsersIndex != 0 {
		s.Root.UsersIndex = 0
		s.Users.DeleteRows()
	}
	s.ChangeSharding(func(sharding *statepb.Sharding) {
		if sharding.History == 0 {
			sharding.BeganMs = s.Root.StampMs
		}
		sharding.Shard, sharding.Cursor, sharding.History = command.Shard, command.Cursor, command.History
		sharding.Revision, sharding.UsersRevision = max(sharding.Revision, command.Revision), max(sharding.UsersRevision, command.UsersRevision)
	})
	return nil
}

func (h *followHandler) delete(entry *statepb.CatalogEntry) error {
	switch {
	case h.state.Entry(state.NameOf(entry)) == nil:
		return nil
	case entry.Group:
		return h.catalog.deleteGroup(entry.Name)
	}
	return h.catalog.deleteTopic(entry.Name)
}

func (h *followHandler) putTopic(entry *statepb.CatalogEntry) {
	topic, exists := h.state.Catalog.Topics.Get(entry.Name)
	if !exists {
		topic = h.catalog.addTopic(entry.Name, entry.TopicConfig)
	}
	copyTopicFields(topic, entry)
	topic.Revision = entry.Revision
	h.catalog.configureTopic(topic, entry.TopicConfig)
}

func (h *followHandler) putGroup(entry *statepb.CatalogEntry, connected []*statepb.Connected) error {
	s, config := h.state, entry.GroupConfig
	group, exists := s.Catalog.Groups.Get(entry.Name)
	if !exists {
		group = h.catalog.addGroup(entry.Name, nil)
	}
	if config.GetStartLatest() && !config.GetBroadcast() && !group.Config.GetStartLatest() {
		h.catalog.configureGroup(group, &apipb.GroupConfig{StartLatest: new(true)})
		if since := entry.LatestSinceMs + LatestMarginMillis; since <= s.Root.StampMs {
			if err := s.Queues.StartSince(group.Id, since); err != nil {
				return err
			}
		}
	}
	if !proto.Equal(group.Config, config) {
		h.catalog.changeGroup(group, config, connected)
	}
	copyGroupFields(group, entry)
	group.Revision = entry.Revision
	s.Catalog.StoreGroup(group)
	return nil
}
