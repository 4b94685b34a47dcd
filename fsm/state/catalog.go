package state

import (
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/ferrymq/ferry/fsm/activity"
	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// DefaultHoldMillis ends a lease whose push consumer lives but never answers. Replicas
// must agree on it.
const DefaultHoldMillis = 3 * 60 * 60 * 1000

// Catalog is the topics and groups, all in memory. A change to one is lost at restart unless
// ConfigureTopic or SetGroupConfig stores it. A config is copied on write, so it can be handed out.
type Catalog struct {
	Topics     btree.Map[string, *statepb.Topic]
	Groups     btree.Map[string, *statepb.Group]
	TopicsByID map[uint64]*statepb.Topic
	GroupsByID map[uint64]*statepb.Group

	kv       *kv.Store
	activity *activity.Log
	// liteGroups has the groups that name each lite parent, which need not exist.
	liteGroups map[string][]*statepb.Group
	// broadcasts has the names of the broadcast groups.
	broadcasts sync.Map
}

func (c *Catalog) load(store *kv.Store, log *activity.Log) {
	c.Topics, c.Groups = btree.Map[string, *statepb.Topic]{}, btree.Map[string, *statepb.Group]{}
	c.TopicsByID, c.GroupsByID = make(map[uint64]*statepb.Topic), make(map[uint64]*statepb.Group)
	c.kv, c.activity, c.liteGroups = store, log, make(map[string][]*statepb.Group)
	kv.ScanValues(store, kv.TableTopics.Key(), c.AddTopic)
	kv.ScanValues(store, kv.TableGroups.Key(), c.AddGroup)
	c.broadcasts.Clear()
	for _, group := range c.GroupsByID {
		c.noteBroadcast(group)
	}
}

// AddTopic lists a topic. ConfigureTopic stores it.
func (c *Catalog) AddTopic(topic *statepb.Topic) {
	c.Topics.Set(topic.Name, topic)
	c.TopicsByID[topic.Id] = topic
}

// ConfigureTopic applies the fields that change sets, and stores the topic.
func (c *Catalog) ConfigureTopic(topic *statepb.Topic, change *apipb.TopicConfig) {
	topic.Config = topic.Config.CloneVT()
	proto.Merge(topic.Config, change)
	c.kv.Write(kv.TableTopics.Key().Uint(topic.Id), topic)
	c.activity.Topic(topic.Id)
}

// RemoveTopic undoes AddTopic and ConfigureTopic.
func (c *Catalog) RemoveTopic(topic *statepb.Topic) {
	c.kv.Delete(kv.TableTopics.Key().Uint(topic.Id))
	c.activity.Topic(topic.Id)
	c.Topics.Delete(topic.Name)
	delete(c.TopicsByID, topic.Id)
}

// AddGroup lists a group. SetGroupConfig stores it.
func (c *Catalog) AddGroup(group *statepb.Group) {
	c.Groups.Set(group.Name, group)
	c.GroupsByID[group.Id] = group
	c.moveLiteGroup(group, "", group.Config.GetLiteParent())
}

// SetGroupConfig replaces a group's config, and stores the group.
func (c *Catalog) SetGroupConfig(group *statepb.Group, config *apipb.GroupConfig) {
	if from, to := group.Config.GetLiteParent(), config.GetLiteParent(); from != to {
		c.moveLiteGroup(group, from, to)
	}
	group.Config = config
	c.StoreGroup(group)
	c.noteBroadcast(group)
}

// StoreGroup stores a change to a group's other fields.
func (c *Catalog) StoreGroup(group *statepb.Group) {
	c.kv.Write(kv.TableGroups.Key().Uint(group.Id), group)
	c.activity.Group(group.Id)
}

// RemoveGroup undoes AddGroup and SetGroupConfig.
func (c *Catalog) RemoveGroup(group *statepb.Group) {
	c.kv.Delete(kv.TableGroups.Key().Uint(group.Id))
	c.activity.Group(group.Id)
	c.moveLiteGroup(group, group.Config.GetLiteParent(), "")
	c.broadcasts.Delete(group.Name)
	c.Groups.Delete(group.Name)
	delete(c.GroupsByID, group.Id)
}

func (c *Catalog) moveLiteGroup(group *statepb.Group, from, to string) {
	c.liteGroups[from] = slices.DeleteFunc(c.liteGroups[from], func(other *statepb.Group) bool { return other == group })
	if len(c.liteGroups[from]) == 0 {
		delete(c.liteGroups, from)
	}
	if to != "" {
		c.liteGroups[to] = append(c.liteGroups[to], group)
	}
}

func (c *Catalog) noteBroadcast(group *statepb.Group) {
	if group.Config.GetBroadcast() {
		c.broadcasts.Store(group.Name, nil)
	} else {
		c.broadcasts.Delete(group.Name)
	}
}

// IsBroadcast reports whether a broadcast group has the name. It is lock-free, so that the
// heartbeats of other groups never wait for apply.
func (c *Catalog) IsBroadcast(group string) bool {
	_, broadcast := c.broadcasts.Load(group)
	return broadcast
}

// LiteGroups returns the groups whose lite parent has a name. The caller must not change the slice.
func (c *Catalog) LiteGroups(parent string) []*statepb.Group { return c.liteGroups[parent] }

// Topic returns a topic, or refuses its name.
func (c *Catalog) Topic(name string) (*statepb.Topic, error) {
	if topic, exists := c.Topics.Get(name); exists {
		return topic, nil
	}
	return nil, refusal.TopicNotFound(name)
}

// Group returns a group, or refuses its name.
func (c *Catalog) Group(name string) (*statepb.Group, error) {
	if group, exists := c.Groups.Get(name); exists {
		return group, nil
	}
	return nil, refusal.GroupNotFound(name)
}

// Pair is Group and then Topic.
func (c *Catalog) Pair(topicName, groupName string) (*statepb.Topic, *statepb.Group, error) {
	group, err := c.Group(groupName)
	if err != nil {
		return nil, nil, err
	}
	topic, err := c.Topic(topicName)
	return topic, group, err
}

// DeadLetterTopic returns a group's dead-letter queue, or nil before its first dead letter.
func (c *Catalog) DeadLetterTopic(group string) *statepb.Topic {
	topic, _ := c.Topics.Get(limits.DeadLetterPrefix + group)
	return topic
}

// IsDeadLetterTopic reports whether a topic's name is that of a dead-letter queue.
func IsDeadLetterTopic(name string) bool { return strings.HasPrefix(name, limits.DeadLetterPrefix) }

// CheckRoomForTopics refuses some more topics if they would pass the cluster's limit.
func (c *Catalog) CheckRoomForTopics(added int) error {
	if count := c.Topics.Len(); added > 0 && count+added > limits.Topics {
		return refusal.TooManyTopics(count)
	}
	return nil
}

// CheckRoomForGroups is CheckRoomForTopics for groups.
func (c *Catalog) CheckRoomForGroups(added int) error {
	if count := c.Groups.Len(); added > 0 && count+added > limits.Groups {
		return refusal.TooManyGroups(count)
	}
	return nil
}

// UsableTopic returns a topic, or nil and no error if using the name would create it.
func (v *View) UsableTopic(name string) (*statepb.Topic, error) {
	topic, err := v.Catalog.Topic(name)
	if err == nil {
		return topic, nil
	}
	// A consumer may wait for a group's first dead letter.
	if v.OwnerOf(name) != nil || !v.IsShard() && (v.Root.Settings.GetAutoCreate() || name == limits.TraceTopic && v.Root.FeatureLevel >= 3) {
		err = v.Catalog.CheckRoomForTopics(1)
	}
	return nil, err
}

// OwnerOf returns the group whose dead-letter queue has a name, or nil. The queue need not exist.
func (v *View) OwnerOf(topic string) (group *statepb.Group) {
	if owner, isQueue := strings.CutPrefix(topic, limits.DeadLetterPrefix); isQueue {
		group, _ = v.Catalog.Groups.Get(owner)
	}
	return group
}

// UsableGroup returns a group, or nil and no error if using the name would create it.
func (v *View) UsableGroup(name string) (*statepb.Group, error) {
	group, err := v.Catalog.Group(name)
	if err != nil && v.Root.Settings.GetAutoCreate() && !v.IsShard() {
		err = v.Catalog.CheckRoomForGroups(1)
	}
	return group, err
}

// DefaultGroupConfig is limits.DefaultTopicConfig for a group.
func DefaultGroupConfig(level uint32) *apipb.GroupConfig {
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
	if level >= 3 {
		config.MaxHoldMs = new(int64(DefaultHoldMillis))
	}
	return config
}
