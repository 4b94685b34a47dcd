package fsm

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/compact"
	"github.com/ferrymq/ferry/fsm/imports"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// catalogHandler creates, changes and deletes topics and groups, and ties them together.
type catalogHandler struct {
	state     *state.State
	picker    *compact.Picker
	broadcast *broadcastHandler
}

func (h *catalogHandler) createTopic(command *apipb.TopicRequest, result *statepb.Result) error {
	err := h.checkCreateTopic(command)
	if err == nil {
		result.Topic = h.state.DescribeTopic(h.addTopic(command.Name, command.Config))
	}
	return err
}

func (h *catalogHandler) updateTopic(command *apipb.TopicRequest, result *statepb.Result) error {
	topic, err := h.checkUpdateTopic(command)
	if err != nil {
		return err
	}
	if topic == nil {
		topic = h.addTopic(command.Name, nil)
	}
	h.configureTopic(topic, command.Config)
	result.Topic = h.state.DescribeTopic(topic)
	return nil
}

// configureTopic keeps the queues that are in use, since a shard may have begun to use them after
// it was asked whether the catalog could lower their number.
func (h *catalogHandler) configureTopic(topic *statepb.Topic, change *apipb.TopicConfig) {
	if index, queues := h.state.Queues.Index(topic.Id), change.GetQueues(); queues > 0 && index.Queues() > 0 {
		if queues < index.Queues() && index.QueuesInUse() {
			change = change.CloneVT()
			change.Queues = new(index.Queues())
		}
		index.SetQueues(change.GetQueues())
	}
	h.state.Catalog.ConfigureTopic(topic, change)
}

func (h *catalogHandler) deleteTopic(name string) error {
	topic, err := h.state.Catalog.Topic(name)
	if err == nil {
		h.removeTopic(topic)
	}
	return err
}

func (h *catalogHandler) addTopic(name string, config *apipb.TopicConfig) *statepb.Topic {
	s := h.state
	// The name may share the memory of a produce entry.
	topic := &statepb.Topic{Id: s.NewID(), Name: strings.Clone(name), Config: limits.DefaultTopicConfig(name, s.Root.FeatureLevel), CreatedMs: s.Root.StampMs}
	if s.IsShard() { // A part of a dead-letter queue is newer than the tombstones that the shard has read.
		topic.Revision = max(s.Root.Sharding.Cursor, s.Root.Sharding.Revision)
	}
	s.Catalog.AddTopic(topic)
	s.Queues.CreateTopic(topic.Id)
	s.Catalog.ConfigureTopic(topic, config)
	for _, group := range s.Catalog.LiteGroups(name) {
		h.tieToLiteParent(group)
	}
	h.tieToWaitingConsumers(topic)
	return topic
}

// tieToWaitingConsumers ties a new topic to the groups whose classic members subscribe to its
// name, so that they miss none of its messages.
func (h *catalogHandler) tieToWaitingConsumers(topic *statepb.Topic) {
	s := h.state
	for _, id := range s.Roster.Readers(topic.Name) {
		if s.CheckRoomForCursors(1) != nil {
			return
		}
		if slices.ContainsFunc(s.Roster.Members(id), func(m *statepb.Consumer) bool { return roster.Shares(m) && roster.SubscriptionTo(m, topic.Name) != nil }) {
			h.tie(topic, s.Catalog.GroupsByID[id])
		} else {
			s.Queues.Tie(id, topic.Id)
		}
	}
}

func (h *catalogHandler) removeTopic(topic *statepb.Topic) {
	s := h.state
	var startLatest []uint64
	s.Catalog.Groups.Scan(func(_ string, group *statepb.Group) bool {
		if group.Config.GetStartLatest() {
			startLatest = append(startLatest, group.Id)
		}
		if group.Config.GetLiteParent() == topic.Name {
			h.dropLiteState(group)
		}
		return true
	})
	h.picker.AddUnplaced(int64(s.Queues.Index(topic.Id).Bytes() + s.Timers.Lane(topic.Id).Bytes + s.Transactions.DeleteTopic(topic.Id)))
	s.LiteTopics.DeleteParent(topic.Id)
	s.Queues.DeleteTopic(topic.Id, startLatest)
	s.Timers.DeleteTopic(topic.Id)
	s.Schedules.DeleteTopic(topic.Id)
	if s.Imported[topic.Id] {
		imports.Of(s.KV, topic.Id).Delete()
		delete(s.Imported, topic.Id)
	}
	s.Catalog.RemoveTopic(topic)
	s.Changes.AddEverything()
}

// topicOrCreate creates a missing topic if auto-create allows that.
func (h *catalogHandler) topicOrCreate(name string) (*statepb.Topic, error) {
	topic, err := h.state.UsableTopic(name)
	if topic == nil && err == nil {
		topic = h.addTopic(name, nil)
	}
	return topic, err
}

// pairOrCreate creates neither unless both are usable.
func (h *catalogHandler) pairOrCreate(topicName, groupName string) (*statepb.Topic, *statepb.Group, error) {
	group, err := h.state.UsableGroup(groupName)
	if err != nil {
		return nil, nil, err
	}
	topic, err := h.topicOrCreate(topicName)
	if group == nil && err == nil {
		group = h.addGroup(groupName, nil)
	}
	return topic, group, err
}

func (h *catalogHandler) createGroup(command *apipb.GroupRequest, result *statepb.Result) error {
	if err := h.checkCreateGroup(command); err != nil {
		return err
	}
	topics, err := h.topicsToTie(command)
	if err == nil {
		h.tieAndDescribe(h.addGroup(command.Name, command.Config), topics, result)
	}
	return err
}

// updateGroup takes the consumers that are connected, which become the first clients of a
// group that turns to broadcast.
func (h *catalogHandler) updateGroup(command *apipb.GroupRequest, connected []*statepb.Connected, result *statepb.Result) error {
	group, err := h.checkUpdateGroup(command, connected)
	if err != nil {
		return err
	}
	topics, err := h.topicsToTie(command)
	if err != nil {
		return err
	}
	h.changeGroup(group, command.Config, connected)
	h.tieAndDescribe(group, topics, result)
	return nil
}

// changeGroup is configureGroup for a change that may turn broadcast on.
func (h *catalogHandler) changeGroup(group *statepb.Group, change *apipb.GroupConfig, connected []*statepb.Connected) {
	if group.Config.GetBroadcast() || !change.GetBroadcast() {
		h.configureGroup(group, change)
		return
	}
	starts := map[uint64]uint64{}
	for topic, cursors := range h.state.CursorsByTopic(group) {
		starts[topic] = h.broadcast.resumeAt(topic, cursors)
	}
	h.configureGroup(group, change)
	h.broadcast.addConnected(group, connected, starts)
}

func (h *catalogHandler) deleteGroup(name string) error {
	s := h.state
	group, err := s.Catalog.Group(name)
	if err != nil {
		return err
	}
	if deadLetters := s.Catalog.DeadLetterTopic(name); deadLetters != nil {
		h.removeTopic(deadLetters)
	}
	h.broadcast.removeClients(group)
	s.Roster.DeleteGroup(group.Id)
	s.Queues.DeleteGroup(group.Id)
	h.dropLiteState(group)
	s.Catalog.RemoveGroup(group)
	s.Changes.AddEverything()
	return nil
}

func (h *catalogHandler) addGroup(name string, config *apipb.GroupConfig) *statepb.Group {
	s := h.state
	group := &statepb.Group{Id: s.NewID(), Name: name, Config: state.DefaultGroupConfig(s.Root.FeatureLevel), CreatedMs: s.Root.StampMs}
	group.AlwaysFifo = config.GetFifo() && s.Root.FeatureLevel >= 3
	s.Catalog.AddGroup(group)
	h.configureGroup(group, config)
	return group
}

// configureGroup applies the fields that change sets, and all that follows from them.
func (h *catalogHandler) configureGroup(group *statepb.Group, change *apipb.GroupConfig) {
	s, old, config := h.state, group.Config, group.Config.CloneVT()
	if len(change.GetBackoffMs()) > 0 {
		config.BackoffMs = nil // Merge appends to a list.
	}
	if proto.Merge(config, change); config.GetBroadcast() {
		config.StartLatest, config.BroadcastTimeoutMs = new(true), cmp.Or(config.BroadcastTimeoutMs, new(int64(defaultSilenceMillis)))
	}
	group.AlwaysFifo = group.AlwaysFifo && config.GetFifo()
	s.Catalog.SetGroupConfig(group, config)
	switch {
	case config.GetBroadcast() && !old.GetBroadcast():
		h.broadcast.enable(group)
	case old.GetBroadcast() && !config.GetBroadcast():
		h.broadcast.disable(group)
	case config.GetStartLatest() != old.GetStartLatest():
		s.Queues.SetStart(group.Id, config.GetStartLatest())
	}
	// Lite subscriptions made under the old rules could break the new ones. Clients make them
	// again at their next full sync.
	if config.GetExclusive() != old.GetExclusive() || config.GetLiteParent() != old.GetLiteParent() {
		s.Subscriptions.DeleteGroup(group.Id)
		s.Changes.AddEverything()
	}
	if config.GetLiteParent() != old.GetLiteParent() {
		s.LiteTopics.ClearProgress(group.Id)
		for cursor := range s.Queues.CursorsOf(group.Id) {
			if isParent := s.Catalog.TopicsByID[cursor.Topic].Name == config.GetLiteParent(); isParent != cursor.Lite() {
				cursor.SetLite(isParent)
			}
		}
	}
	h.tieToLiteParent(group)
}

func (h *catalogHandler) dropLiteState(group *statepb.Group) {
	if group.Config.GetLiteParent() != "" {
		h.state.Subscriptions.DeleteGroup(group.Id)
		h.state.LiteTopics.ClearProgress(group.Id)
	}
}

// topicsToTie returns the topics that a request names and that its group is not yet tied to,
// if there is room for their cursors.
func (h *catalogHandler) topicsToTie(request *apipb.GroupRequest) (topics []*statepb.Topic, _ error) {
	group, _ := h.state.Catalog.Groups.Get(request.Name)
	for _, name := range request.Topics {
		topic, err := h.topicOrCreate(name)
		if err != nil {
			return nil, err
		}
		if queues := h.state.Queues; queues.Cursor(group.GetId(), topic.Id) == nil && (!group.GetConfig().GetBroadcast() || !queues.HasTie(group.Id, topic.Id)) {
			topics = append(topics, topic)
		}
	}
	return topics, h.state.CheckRoomForCursors(len(topics))
}

// tieAndDescribe ends a change to a group. From feature level 3 the result does not describe
// the group, since that reads files which may be damaged on one replica alone.
func (h *catalogHandler) tieAndDescribe(group *statepb.Group, topics []*statepb.Topic, result *statepb.Result) {
	for _, topic := range topics {
		h.tie(topic, group)
	}
	if s := h.state; s.Root.FeatureLevel < 3 {
		result.Group = s.DescribeGroup(group, s.Root.Clock)
		result.Group.Fault = nil
		for _, progress := range result.Group.Topics {
			progress.Fault = nil
		}
	}
}

// cursorOrCreate is for a group that does not broadcast.
func (h *catalogHandler) cursorOrCreate(topic *statepb.Topic, group *statepb.Group) (*queue.Cursor, error) {
	if cursor := h.state.Queues.Cursor(group.Id, topic.Id); cursor != nil {
		return cursor, nil
	}
	if err := h.state.CheckRoomForCursors(1); err != nil {
		return nil, err
	}
	h.tie(topic, group)
	return h.state.Queues.Cursor(group.Id, topic.Id), nil
}

func (h *catalogHandler) tie(topic *statepb.Topic, group *statepb.Group) {
	switch queues := h.state.Queues; {
	case queues.Cursor(group.Id, topic.Id) != nil:
	case group.Config.GetBroadcast():
		queues.Tie(group.Id, topic.Id)
	default:
		cursor := queues.CreateCursor(group.Id, topic.Id, group.Config.GetLiteParent() == topic.Name)
		for selection := range h.state.MemberFilters(cursor) {
			cursor.Remember(selection, h.state.Root.Clock, queue.GroupFilterMillis)
		}
	}
}

// tieToLiteParent ties a lite group to its parent, once both exist. That is at most one
// cursor for each group, so it checks no limit.
func (h *catalogHandler) tieToLiteParent(group *statepb.Group) {
	if parent, exists := h.state.Catalog.Topics.Get(group.Config.GetLiteParent()); exists && h.state.Root.FeatureLevel >= 3 && !h.state.IsCatalog() {
		h.tie(parent, group)
	}
}

// forget unties a group, or one of its broadcast clients, from a topic.
func (h *catalogHandler) forget(command *apipb.ForgetRequest) error {
	s := h.state
	topic, group, err := s.Catalog.Pair(command.Topic, command.Group)
	if err != nil {
		return err
	}
	if command.ClientId != "" {
		return h.broadcast.forget(topic, group, command.ClientId)
	}
	if !s.Queues.Tied(group.Id, topic.Id) {
		return refusal.GroupDoesNotRead(group.Name, topic.Name)
	}
	if s.IsShard() && group.Config.GetLiteParent() == topic.Name { // The catalog must unbind it first.
		return refusal.WrongGroup()
	}
	for _, cursor := range s.CursorsIn(group, topic.Id, "") {
		if cursor.Lite() {
			h.configureGroup(group, &apipb.GroupConfig{LiteParent: new(string)})
		}
		s.Queues.ForgetCursor(cursor)
	}
	if s.Queues.HasTie(group.Id, topic.Id) {
		s.Queues.Untie(group.Id, topic.Id)
	}
	if group.Config.GetStartLatest() {
		s.Queues.SkipExisting(group.Id, topic.Id)
	}
	s.Changes.AddEverything()
	return nil
}

// upgrade gives topics and groups the defaults of feature level 3. A stored config does not
// say which settings were chosen and which were defaults, so all get the new ones.
func (h *catalogHandler) upgrade() {
	s := h.state
	for _, topic := range s.Catalog.Topics.Values() {
		change := &apipb.TopicConfig{KeepUnacked: new(true)}
		if state.IsDeadLetterTopic(topic.Name) { // Its limits had no effect, and must not gain one unasked.
			change = limits.DefaultTopicConfig(topic.Name, s.Root.FeatureLevel)
		}
		s.Catalog.ConfigureTopic(topic, change)
	}
	for _, group := range s.Catalog.Groups.Values() {
		for cursor := range s.Queues.CursorsOf(group.Id) {
			cursor.RememberLastFilter()
		}
		h.configureGroup(group, &apipb.GroupConfig{MaxHoldMs: new(int64(state.DefaultHoldMillis))})
	}
}
