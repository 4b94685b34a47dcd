package fsm

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// catalog is the topics and groups, all in memory and written through to the
// keyed store. A config is replaced, never changed, so it can be handed out.
type catalog struct {
	topics     btree.Map[string, *statepb.Topic]
	groups     btree.Map[string, *statepb.Group]
	topicsByID map[uint64]*statepb.Topic
	groupsByID map[uint64]*statepb.Group
	// bound has the groups that name each lite parent, which need not exist.
	bound map[string][]*statepb.Group
}

func isDeadLetters(topic string) bool { return strings.HasPrefix(topic, limits.DeadLetterPrefix) }

// Apply fills defaults in, so changing one needs a new feature level.
func (f *FSM) defaultTopicConfig(name string) *apipb.TopicConfig {
	config := &apipb.TopicConfig{
		Type: apipb.TopicType_TOPIC_TYPE_MIXED.Enum(), RetentionMs: millis(72 * time.Hour),
		MaxBytes: new(int64), KeepUnacked: new(f.root.FeatureLevel >= 3), LiteIdleMs: new(int64),
	}
	if isDeadLetters(name) && f.root.FeatureLevel >= 3 {
		config.RetentionMs = new(int64)
	}
	return config
}

func (f *FSM) defaultGroupConfig() *apipb.GroupConfig {
	const second, minute = 1000, 60_000
	config := &apipb.GroupConfig{
		MaxAttempts: new(uint32(17)),
		BackoffMs: []int64{
			second, 5 * second, 10 * second, 30 * second,
			minute, 2 * minute, 3 * minute, 4 * minute, 5 * minute, 6 * minute, 7 * minute, 8 * minute, 9 * minute,
			10 * minute, 20 * minute, 30 * minute, 60 * minute, 120 * minute,
		},
		StartLatest: new(bool), Fifo: new(bool), LiteParent: new(string), Exclusive: new(bool), LiteQuota: new(uint32(2000)),
	}
	if f.root.FeatureLevel >= 3 {
		config.MaxHoldMs = new(int64(defaultHoldMillis))
	}
	return config
}

func millis(duration time.Duration) *int64 { return new(duration.Milliseconds()) }

func (c *catalog) load(keyed *kv.Store) {
	*c = catalog{topicsByID: make(map[uint64]*statepb.Topic), groupsByID: make(map[uint64]*statepb.Group), bound: make(map[string][]*statepb.Group)}
	keyed.ScanPrefix(kv.TableTopics.Key(), func(_ kv.Key, value []byte) bool {
		topic := &statepb.Topic{}
		keyed.Fail(topic.UnmarshalVT(value))
		c.putTopic(topic)
		return true
	})
	keyed.ScanPrefix(kv.TableGroups.Key(), func(_ kv.Key, value []byte) bool {
		group := &statepb.Group{}
		keyed.Fail(group.UnmarshalVT(value))
		c.putGroup(group)
		return true
	})
}

func (c *catalog) putTopic(topic *statepb.Topic) {
	c.topics.Set(topic.Name, topic)
	c.topicsByID[topic.Id] = topic
}

func (c *catalog) putGroup(group *statepb.Group) {
	c.groups.Set(group.Name, group)
	c.groupsByID[group.Id] = group
	c.rebind(group, "", group.Config.GetLiteParent())
}

func (c *catalog) rebind(group *statepb.Group, from, to string) {
	if c.bound[from] = slices.DeleteFunc(c.bound[from], func(other *statepb.Group) bool { return other == group }); len(c.bound[from]) == 0 {
		delete(c.bound, from)
	}
	if to != "" {
		c.bound[to] = append(c.bound[to], group)
	}
}

func (c *catalog) topic(name string) (*statepb.Topic, error) {
	if topic, exists := c.topics.Get(name); exists {
		return topic, nil
	}
	if group, isQueue := strings.CutPrefix(name, limits.DeadLetterPrefix); isQueue {
		return nil, fault.New(apipb.Code_TOPIC_NOT_FOUND, "topic %q does not exist; it appears with the first dead letter of group %q", name, group)
	}
	return nil, fault.New(apipb.Code_TOPIC_NOT_FOUND, "topic %q does not exist; make it with `ferry topic create %s`", name, name)
}

func (c *catalog) group(name string) (*statepb.Group, error) {
	if group, exists := c.groups.Get(name); exists {
		return group, nil
	}
	return nil, fault.New(apipb.Code_GROUP_NOT_FOUND, "group %q does not exist; make it with `ferry group create %s`", name, name)
}

func (c *catalog) pair(topicName, groupName string) (*statepb.Topic, *statepb.Group, error) {
	group, err := c.group(groupName)
	if err != nil {
		return nil, nil, err
	}
	topic, err := c.topic(topicName)
	return topic, group, err
}

func checkRoom(kind string, count, limit int) error {
	if count < limit {
		return nil
	}
	return fault.New(apipb.Code_LIMIT_REACHED, "there are %d %ss, and the limit is %d; delete a %s that is not in use", count, kind, limit, kind)
}

// usableTopic returns a topic, or nil and no error if using it would create it.
func (f *FSM) usableTopic(name string) (*statepb.Topic, error) {
	topic, err := f.catalog.topic(name)
	if err == nil {
		return topic, nil
	}
	// A consumer may wait for a group's first dead letter.
	owner, isQueue := strings.CutPrefix(name, limits.DeadLetterPrefix)
	if _, ownerExists := f.catalog.groups.Get(owner); f.root.Settings.GetAutoCreate() || isQueue && ownerExists {
		err = checkRoom("topic", f.catalog.topics.Len(), limits.Topics)
	}
	return nil, err
}

// usableGroup is usableTopic for a group.
func (f *FSM) usableGroup(name string) (*statepb.Group, error) {
	group, err := f.catalog.group(name)
	if err != nil && f.root.Settings.GetAutoCreate() {
		err = checkRoom("group", f.catalog.groups.Len(), limits.Groups)
	}
	return group, err
}

func (f *FSM) topicOrCreate(name string) (*statepb.Topic, error) {
	topic, err := f.usableTopic(name)
	if topic == nil && err == nil {
		topic = f.addTopic(name, nil)
	}
	return topic, err
}

func (f *FSM) pairOrCreate(topicName, groupName string) (*statepb.Topic, *statepb.Group, error) {
	group, err := f.usableGroup(groupName)
	if err != nil {
		return nil, nil, err
	}
	topic, err := f.topicOrCreate(topicName)
	if group == nil && err == nil {
		group = f.addGroup(groupName, nil)
	}
	return topic, group, err
}

func (f *FSM) newID() uint64 {
	f.root.LastId++
	return f.root.LastId
}

func (f *FSM) addTopic(name string, config *apipb.TopicConfig) *statepb.Topic {
	// The name may share the memory of a produce entry.
	topic := &statepb.Topic{Id: f.newID(), Name: strings.Clone(name), Config: f.defaultTopicConfig(name), CreatedMs: f.root.StampMs}
	f.catalog.putTopic(topic)
	f.queues.CreateTopic(topic.Id)
	f.configureTopic(topic, config)
	for _, group := range f.catalog.bound[name] {
		f.tieToParent(group)
	}
	return topic
}

func (f *FSM) configureTopic(topic *statepb.Topic, change *apipb.TopicConfig) {
	topic.Config = topic.Config.CloneVT()
	proto.Merge(topic.Config, change)
	f.keyed.Write(kv.TableTopics.Key().Uint(topic.Id), topic)
}

func (f *FSM) createTopic(command *apipb.TopicRequest, result *statepb.Result) error {
	if _, exists := f.catalog.topics.Get(command.Name); exists {
		return fault.New(apipb.Code_ALREADY_EXISTS, "topic %q exists already; change it with `ferry topic update`", command.Name)
	}
	if err := checkRoom("topic", f.catalog.topics.Len(), limits.Topics); err != nil {
		return err
	}
	result.Topic = f.describeTopic(f.addTopic(command.Name, command.Config))
	return nil
}

func (f *FSM) updateTopic(command *apipb.TopicRequest, result *statepb.Result) error {
	topic, err := f.catalog.topic(command.Name)
	if err == nil {
		f.configureTopic(topic, command.Config)
		result.Topic = f.describeTopic(topic)
	}
	return err
}

func (f *FSM) deleteTopic(name string) error {
	topic, err := f.catalog.topic(name)
	if err != nil {
		return err
	}
	var skipping []uint64
	f.catalog.groups.Scan(func(_ string, group *statepb.Group) bool {
		if group.Config.GetStartLatest() {
			skipping = append(skipping, group.Id)
		}
		if group.Config.GetLiteParent() == name {
			f.dropLiteState(group)
		}
		return true
	})
	f.garbage.unplaced += int64(f.queues.Index(topic.Id).Bytes() + f.timers.Lane(topic.Id).Bytes + f.transactions.DeleteTopic(topic.Id))
	f.liteTopics.DeleteParent(topic.Id)
	f.queues.DeleteTopic(topic.Id, skipping)
	f.timers.DeleteTopic(topic.Id)
	f.keyed.Delete(kv.TableTopics.Key().Uint(topic.Id))
	f.catalog.topics.Delete(name)
	delete(f.catalog.topicsByID, topic.Id)
	f.changed(0, 0)
	return nil
}

func (f *FSM) addGroup(name string, config *apipb.GroupConfig) *statepb.Group {
	group := &statepb.Group{Id: f.newID(), Name: name, Config: f.defaultGroupConfig(), CreatedMs: f.root.StampMs}
	f.catalog.putGroup(group)
	f.configureGroup(group, config)
	return group
}

func (f *FSM) configureGroup(group *statepb.Group, change *apipb.GroupConfig) {
	old, config := group.Config, group.Config.CloneVT()
	if len(change.GetBackoffMs()) > 0 {
		config.BackoffMs = nil // Merge appends to a list.
	}
	if proto.Merge(config, change); config.GetBroadcast() {
		config.StartLatest, config.BroadcastTimeoutMs = new(true), cmp.Or(config.BroadcastTimeoutMs, new(int64(defaultSilenceMillis)))
	}
	group.Config = config
	f.keyed.Write(kv.TableGroups.Key().Uint(group.Id), group)
	switch {
	case config.GetBroadcast() && !old.GetBroadcast():
		f.beginBroadcast(group)
	case old.GetBroadcast() && !config.GetBroadcast():
		f.endBroadcast(group)
	case config.GetStartLatest() != old.GetStartLatest():
		f.queues.SetStart(group.Id, config.GetStartLatest())
	}
	// Subscriptions made under the old rules could break the new ones. Clients
	// make them again at their next full sync.
	if config.GetExclusive() != old.GetExclusive() || config.GetLiteParent() != old.GetLiteParent() {
		f.lites.DeleteGroup(group.Id)
		f.changed(0, 0)
	}
	if config.GetLiteParent() != old.GetLiteParent() {
		f.catalog.rebind(group, old.GetLiteParent(), config.GetLiteParent())
		f.rebind(group)
	}
	f.tieToParent(group)
}

func (f *FSM) createGroup(command *apipb.GroupRequest, result *statepb.Result) error {
	if _, exists := f.catalog.groups.Get(command.Name); exists {
		return fault.New(apipb.Code_ALREADY_EXISTS, "group %q exists already; change it with `ferry group update`", command.Name)
	}
	if err := cmp.Or(checkRoom("group", f.catalog.groups.Len(), limits.Groups), f.checkBroadcast(nil, command, nil)); err != nil {
		return err
	}
	topics, err := f.topicsToTie(command)
	if err == nil {
		f.settleGroup(f.addGroup(command.Name, command.Config), topics, result)
	}
	return err
}

func (f *FSM) updateGroup(command *apipb.GroupRequest, connected []*statepb.Connected, result *statepb.Result) error {
	group, err := f.catalog.group(command.Name)
	if err == nil {
		err = f.checkBroadcast(group, command, connected)
	}
	if err != nil {
		return err
	}
	topics, err := f.topicsToTie(command)
	if err != nil {
		return err
	}
	wasBroadcast := group.Config.GetBroadcast()
	if f.configureGroup(group, command.Config); group.Config.GetBroadcast() && !wasBroadcast {
		// Otherwise each would miss, and not hold, what is sent before its next call.
		for _, consumer := range connected {
			client := f.addClient(group, consumer.ClientId, "")
			for _, topic := range f.topicsOf(consumer, f.queues.TiesOf(group.Id)) {
				f.queues.CreateCursorAt(client.Id, topic, f.queues.Index(topic).Next(), false)
			}
		}
	}
	f.settleGroup(group, topics, result)
	return nil
}

// settleGroup ties a group to more topics. From feature level 3 the result does not
// describe it, since that reads files which may be damaged on one replica alone.
func (f *FSM) settleGroup(group *statepb.Group, topics []*statepb.Topic, result *statepb.Result) {
	for _, topic := range topics {
		f.tie(topic, group)
	}
	if f.root.FeatureLevel < 3 {
		result.Group = f.describeGroup(group, f.root.StampMs)
		result.Group.Fault = nil
		for _, progress := range result.Group.Topics {
			progress.Fault = nil
		}
	}
}

func (f *FSM) deleteGroup(name string) error {
	group, err := f.catalog.group(name)
	if err != nil {
		return err
	}
	_ = f.deleteTopic(limits.DeadLetterPrefix + name) // It may have no dead letters.
	f.disband(group)
	f.queues.DeleteGroup(group.Id)
	f.dropLiteState(group)
	f.keyed.Delete(kv.TableGroups.Key().Uint(group.Id))
	f.catalog.rebind(group, group.Config.GetLiteParent(), "")
	f.catalog.groups.Delete(name)
	delete(f.catalog.groupsByID, group.Id)
	f.changed(0, 0)
	return nil
}
