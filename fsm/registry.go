package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// confirmRows bounds the tombstones that one command changes. Replicas must agree on it.
const confirmRows = 1024

// registryHandler changes topics and groups in the catalog of a split cluster. It places each new
// topic, gives each change a revision, and leaves a tombstone for each deletion.
type registryHandler struct {
	state   *state.State
	catalog *catalogHandler
}

func (h *registryHandler) nextRevision() uint64 {
	h.state.ChangeSharding(func(sharding *statepb.Sharding) { sharding.Revision++ })
	return h.state.Root.Sharding.Revision
}

// reviseUsers has the shards note a change to a user, so that they can vouch for a node's copy of the users.
func (h *registryHandler) reviseUsers() {
	h.state.ChangeSharding(func(sharding *statepb.Sharding) {
		sharding.Revision++
		sharding.UsersRevision = sharding.Revision
	})
}

// reviseTopic lists a topic's change for the shards, and stores the topic.
func (h *registryHandler) reviseTopic(topic *statepb.Topic, revision uint64) {
	h.state.Revisions.Move(state.Name{Text: topic.Name}, topic.Revision, revision)
	topic.Revision = revision
	h.state.Catalog.ConfigureTopic(topic, nil)
}

func (h *registryHandler) reviseGroup(group *statepb.Group, revision uint64) {
	h.state.Revisions.Move(state.Name{Text: group.Name, Group: true}, group.Revision, revision)
	group.Revision = revision
	h.state.Catalog.StoreGroup(group)
}

// addTopic gives a dead-letter queue no list of shards, since it has a part on each.
func (h *registryHandler) addTopic(request *apipb.TopicRequest, rooms []*statepb.ShardRoom) *statepb.Topic {
	topic := h.catalog.addTopic(request.Name, request.Config)
	if request.Shard != nil {
		topic.Shards = []uint32{*request.Shard}
	} else if !state.IsDeadLetterTopic(topic.Name) {
		topic.Shards = h.state.Roomiest(int(max(request.Shards, 1)), rooms)
	}
	h.state.Revisions.CountTopic(topic.Shards)
	topic.CreatedRevision = h.nextRevision()
	h.reviseTopic(topic, topic.CreatedRevision)
	return topic
}

func (h *registryHandler) createTopic(command *statepb.Command, result *statepb.Result) error {
	err := h.catalog.checkCreateTopic(command.GetCreateTopic())
	if err == nil {
		result.Topic = h.state.DescribeTopic(h.addTopic(command.GetCreateTopic(), command.Rooms))
	}
	return err
}

func (h *registryHandler) updateTopic(command *statepb.Command, result *statepb.Result) error {
	request := command.GetUpdateTopic()
	topic, err := h.catalog.checkUpdateTopic(request)
	if err != nil {
		return err
	}
	if topic == nil {
		topic = h.addTopic(request, nil)
	} else {
		h.state.Catalog.ConfigureTopic(topic, request.Config)
		h.reviseTopic(topic, h.nextRevision())
	}
	result.Topic = h.state.DescribeTopic(topic)
	return nil
}

func (h *registryHandler) deleteTopic(command *statepb.Command, _ *statepb.Result) error {
	name := command.GetDeleteTopic().GetName()
	err := h.catalog.checkDeleteTopic(name)
	if err == nil {
		h.buryTopic(name)
	}
	return err
}

// buryTopic also takes a dead-letter queue that only the shards have.
func (h *registryHandler) buryTopic(name string) {
	s := h.state
	tombstone := &statepb.Tombstone{Name: name, Revision: h.nextRevision(), Shards: s.PlacedShards()}
	if earlier := s.Revisions.Tombstone(state.Name{Text: name}); earlier != nil {
		s.Revisions.Unbury(earlier)
	}
	topic, exists := s.Catalog.Topics.Get(name)
	if exists {
		s.Revisions.UncountTopic(topic.Shards)
		h.catalog.removeTopic(topic)
	}
	if !state.IsDeadLetterTopic(name) {
		tombstone.Shards = topic.Shards
	}
	s.Revisions.Bury(tombstone, topic.GetRevision())
}

func (h *registryHandler) addGroup(name string, config *apipb.GroupConfig) *statepb.Group {
	group := h.catalog.addGroup(name, config)
	group.CreatedRevision, group.LatestSinceMs = h.nextRevision(), h.state.Root.StampMs
	h.reviseGroup(group, group.CreatedRevision)
	return group
}

func (h *registryHandler) configureGroup(group *statepb.Group, change *apipb.GroupConfig) {
	if !group.Config.GetStartLatest() {
		group.LatestSinceMs = h.state.Root.StampMs
	}
	h.catalog.configureGroup(group, change)
	h.reviseGroup(group, h.nextRevision())
}

// createGroup makes the topics that the group is to read. Their shards tie it to them.
func (h *registryHandler) createGroup(command *statepb.Command, _ *statepb.Result) error {
	request := command.GetCreateGroup()
	err := h.catalog.checkCreateGroup(request)
	if err == nil {
		err = h.useTopics(request.Topics, command.Rooms)
	}
	if err == nil {
		h.addGroup(request.Name, request.Config)
	}
	return err
}

func (h *registryHandler) updateGroup(command *statepb.Command, _ *statepb.Result) error {
	request := command.GetUpdateGroup()
	group, err := h.catalog.checkUpdateGroup(request, nil)
	if err == nil {
		err = h.useTopics(request.Topics, command.Rooms)
	}
	if err == nil && request.Config.SizeVT() > 0 {
		h.configureGroup(group, request.Config)
	}
	return err
}

func (h *registryHandler) deleteGroup(command *statepb.Command, _ *statepb.Result) error {
	s, name := h.state, command.GetDeleteGroup().GetName()
	group, err := s.Catalog.Group(name)
	if err != nil {
		return err
	}
	if s.Catalog.DeadLetterTopic(name) != nil {
		h.buryTopic(limits.DeadLetterPrefix + name)
	}
	s.Revisions.Bury(&statepb.Tombstone{Name: name, Group: true, Revision: h.nextRevision(), Shards: s.PlacedShards()}, group.Revision)
	return h.catalog.deleteGroup(name)
}

// useTopics makes the topics that are missing, as far as auto-create allows.
func (h *registryHandler) useTopics(names []string, rooms []*statepb.ShardRoom) error {
	for _, name := range names {
		if missing, err := h.checkUseTopic(name); err != nil {
			return err
		} else if missing {
			h.addTopic(&apipb.TopicRequest{Name: name}, rooms)
		}
	}
	return nil
}

func (h *registryHandler) checkUseTopic(name string) (missing bool, _ error) {
	if name == "" || h.state.OwnerOf(name) != nil { // Each shard makes its own part of a dead-letter queue.
		return false, nil
	}
	topic, err := h.state.UsableTopic(name)
	if topic != nil || err != nil {
		return false, err
	}
	return true, h.state.Revisions.CheckFree(state.Name{Text: name})
}

// checkUseNames returns the group if it exists.
func (h *registryHandler) checkUseNames(names *statepb.UseNames) (group *statepb.Group, err error) {
	s := h.state
	if names.Group != "" {
		if group, err = s.UsableGroup(names.Group); group == nil {
			err = cmp.Or(err, s.Revisions.CheckFree(state.Name{Text: names.Group, Group: true}))
		}
	}
	if err == nil {
		_, err = h.checkUseTopic(names.Topic)
	}
	if err == nil && names.Lite {
		topic, _ := s.Catalog.Topics.Get(names.Topic)
		err = checkLiteParent(names.Topic, topic.GetConfig(), names.Group, group.GetConfig())
	}
	return group, err
}

// useNames creates neither name unless both are usable.
func (h *registryHandler) useNames(command *statepb.Command, _ *statepb.Result) error {
	names := command.GetUseNames()
	group, err := h.checkUseNames(names)
	if err == nil {
		err = h.useTopics([]string{names.Topic}, command.Rooms)
	}
	if err != nil || names.Group == "" {
		return err
	}
	if group == nil {
		group = h.addGroup(names.Group, nil)
	}
	if names.Lite && group.Config.GetLiteParent() == "" {
		h.configureGroup(group, &apipb.GroupConfig{LiteParent: &names.Topic})
	}
	return nil
}

// confirm takes a shard off the tombstones that it has applied.
func (h *registryHandler) confirm(command *statepb.Command, result *statepb.Result) error {
	confirmed, revisions := command.GetConfirmShard(), &h.state.Revisions
	var applied []*statepb.Tombstone
	for revision, tombstone := range revisions.Tombstones() {
		if result.Unfinished = len(applied) == confirmRows; result.Unfinished || revision > confirmed.Revision {
			break
		} else if slices.Contains(tombstone.Shards, confirmed.Shard) {
			applied = append(applied, tombstone)
		}
	}
	for _, tombstone := range applied {
		rest := tombstone.CloneVT()
		if rest.Shards = slices.DeleteFunc(rest.Shards, func(shard uint32) bool { return shard == confirmed.Shard }); len(rest.Shards) > 0 {
			revisions.Bury(rest, 0)
		} else {
			revisions.Unbury(tombstone)
		}
	}
	return nil
}

// adopt lists topics and groups as a shard has them, and passes over those of which the catalog knows better.
func (h *registryHandler) adopt(entries []*statepb.CatalogEntry) (adopted uint32) {
	s := h.state
	for _, entry := range entries {
		name := state.NameOf(entry)
		if listed := s.Entry(name); listed != nil && !state.Supersedes(entry, listed) {
			continue
		} else if listed.GetDeleted() {
			s.Revisions.Unbury(s.Revisions.Tombstone(name))
		}
		if adopted++; entry.Group {
			h.adoptGroup(entry)
		} else {
			h.adoptTopic(entry)
		}
	}
	return adopted
}

func (h *registryHandler) adoptTopic(entry *statepb.CatalogEntry) {
	topic, exists := h.state.Catalog.Topics.Get(entry.Name)
	if exists {
		h.state.Catalog.ConfigureTopic(topic, entry.TopicConfig)
	} else {
		topic = h.catalog.addTopic(entry.Name, entry.TopicConfig)
		h.state.Revisions.CountTopic(entry.Shards)
	}
	copyTopicFields(topic, entry)
	h.reviseTopic(topic, h.nextRevision())
}

func (h *registryHandler) adoptGroup(entry *statepb.CatalogEntry) {
	group, exists := h.state.Catalog.Groups.Get(entry.Name)
	if exists {
		h.catalog.configureGroup(group, entry.GroupConfig)
	} else {
		group = h.catalog.addGroup(entry.Name, entry.GroupConfig)
	}
	copyGroupFields(group, entry)
	h.reviseGroup(group, h.nextRevision())
}

// copyTopicFields leaves out the config and the revision.
func copyTopicFields(topic *statepb.Topic, entry *statepb.CatalogEntry) {
	topic.CreatedMs, topic.CreatedRevision, topic.Shards = entry.CreatedMs, entry.CreatedRevision, entry.Shards
}

func copyGroupFields(group *statepb.Group, entry *statepb.CatalogEntry) {
	group.CreatedMs, group.CreatedRevision, group.AlwaysFifo, group.LatestSinceMs = entry.CreatedMs, entry.CreatedRevision, entry.AlwaysFifo, entry.LatestSinceMs
}
