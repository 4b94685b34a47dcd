package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/importer/source"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/remoting"
)

// scope is the topics that the user has named. An empty one means all.
type scope map[string]bool

func newScope(topics []string) scope {
	named := make(scope)
	for _, topic := range topics {
		named[topic] = true
	}
	return named
}

func (s scope) includes(b *source.Broker, topic string) bool {
	return s[topic] || len(s) == 0 && !b.IsSystemTopic(topic) && !belongsToGroup(topic)
}

func (s scope) needsQueues(b *source.Broker, topic string) bool {
	return belongsToGroup(topic) || s.includes(b, topic)
}

func belongsToGroup(topic string) bool {
	return strings.HasPrefix(topic, remoting.RetryPrefix) || strings.HasPrefix(topic, remoting.DeadLetterPrefix)
}

// plan is what one survey of the source calls for in Ferry.
type plan struct {
	name string
	// whole says that the user has named no topics.
	whole   bool
	brokers []*source.Broker
	topics  map[string]*topicPlan
	groups  map[string]*apipb.GroupConfig
	gaps    []Gap
}

// topicPlan is a topic, or a group's dead-letter queue.
type topicPlan struct {
	name   string
	config *apipb.TopicConfig
	// readers are the groups that consume it, in order.
	readers []string
	// shares has each broker's part of the topic's queues.
	shares map[string]share
}

type share struct{ first, count uint32 }

func (t *topicPlan) isDeadLetters() bool { return strings.HasPrefix(t.name, limits.DeadLetterPrefix) }

// queueFor numbers the brokers' queues one after another, as a producer's selector sees them. So
// a key that is hashed over the same number of queues stays behind its older messages.
func (t *topicPlan) queueFor(broker string, id int32) *uint32 {
	share := t.shares[broker]
	return new((share.first + uint32(max(id, 0))%max(share.count, 1)) % limits.Queues)
}

func newPlan(name string, brokers []*source.Broker, scope scope) (*plan, error) {
	p := &plan{name: name, whole: len(scope) == 0, brokers: brokers, topics: make(map[string]*topicPlan), groups: make(map[string]*apipb.GroupConfig)}
	names := make(map[string]bool)
	for _, b := range brokers {
		p.checkBroker(b)
		for topic := range b.Topics {
			if scope.includes(b, topic) {
				names[topic] = true
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(scope)) {
		if !names[topic] {
			return nil, fmt.Errorf("no broker of the source has the topic %s; see `mqadmin topicList`", fault.Quote(topic))
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(names)) {
		p.addTopic(topic)
	}
	for _, b := range brokers {
		for group := range b.Groups {
			if p.whole && !source.IsSystemGroup(group) {
				p.addGroup(group)
			}
		}
	}
	for _, group := range slices.Sorted(maps.Keys(p.groups)) {
		if letters := limits.DeadLetterPrefix + group; p.hasMessages(letters) {
			p.addTopic(letters)
		}
	}
	return p, nil
}

func (p *plan) checkBroker(b *source.Broker) {
	for _, unread := range []struct{ setting, what string }{
		{"popConsumerKVServiceEnable", "the messages that POP and gRPC consumers have not acked"},
		{"transRocksDBEnable", "undecided transactions"},
	} {
		if b.Settings.On(unread.setting) {
			p.addGap(Gap{Reason: fmt.Sprintf("broker %s has %s, so no request can read %s; keep it running until it has queued them, and import again",
				fault.Quote(b.Name), unread.setting, unread.what)})
		}
	}
}

func (p *plan) addGap(gap Gap) {
	if !slices.Contains(p.gaps, gap) {
		p.gaps = append(p.gaps, gap)
	}
}

func (p *plan) hasMessages(topic string) bool {
	return slices.ContainsFunc(p.brokers, func(b *source.Broker) bool {
		return slices.ContainsFunc(b.Queues[topic], func(queue source.Queue) bool { return queue.Max > queue.Min })
	})
}

func (p *plan) addTopic(name string) {
	topic := &topicPlan{name: name, config: &apipb.TopicConfig{}, shares: make(map[string]share)}
	var (
		queues  uint32
		readers []string
	)
	for _, b := range p.brokers {
		config, exists := b.Topics[name]
		if !exists {
			continue
		}
		if reason := whyNot(name, config); reason != "" {
			p.addGap(Gap{Topic: name, Reason: reason})
			return
		}
		// RocketMQ enforces a type only on gRPC clients, so any other type could refuse what it took.
		if config.Attributes["message.type"] == "FIFO" {
			topic.config.Type = apipb.TopicType_TOPIC_TYPE_FIFO.Enum()
		}
		count := uint32(max(cmp.Or(config.WriteQueues, config.ReadQueues), 1))
		topic.shares[b.Name], queues = share{queues, count}, min(queues+count, limits.Queues)
		readers = append(readers, b.Readers(name)...)
	}
	topic.config.Queues = &queues
	for _, group := range slices.Compact(slices.Sorted(slices.Values(readers))) {
		if p.addGroup(group) {
			topic.readers = append(topic.readers, group)
		}
	}
	p.topics[name] = topic
}

// whyNot says why a topic cannot be imported, or is empty.
func whyNot(name string, config source.Topic) string {
	const drain = "; let its consumers drain it on RocketMQ"
	switch err := limits.CheckTopic(name); {
	case err != nil:
		return err.Error()
	case config.Static:
		return "it is a static topic, whose queues are spread over brokers" + drain
	case config.Attributes["message.type"] == "LITE":
		return "it holds lite topics, whose offsets are not imported" + drain
	case config.Attributes["queue.type"] == "BatchCQ" || config.Attributes["cleanup.policy"] == "COMPACTION":
		return "its queues hold batches or are compacted, so an offset is no single message" + drain
	}
	return ""
}

// addGroup takes a group's settings from the first broker that has it.
func (p *plan) addGroup(name string) (added bool) {
	if p.groups[name] != nil {
		return true
	}
	if err := limits.CheckGroup(name); err != nil {
		p.addGap(Gap{Group: name, Reason: err.Error()})
		return false
	}
	for _, b := range p.brokers {
		if group, exists := b.Groups[name]; exists {
			config := &apipb.GroupConfig{MaxAttempts: new(uint32(min(max(group.MaxRetries, 0), limits.Attempts-1) + 1)), Fifo: &group.Orderly}
			for _, step := range group.Backoff(limits.BackoffSteps) {
				config.BackoffMs = append(config.BackoffMs, min(max(step, 1), limits.LongestDuration.Milliseconds()))
			}
			p.groups[name] = config
			return true
		}
	}
	return false
}

// dropGroup leaves out a group that Ferry cannot take positions for.
func (p *plan) dropGroup(name, reason string) {
	p.addGap(Gap{Group: name, Reason: reason})
	delete(p.groups, name)
	for _, topic := range p.topics {
		topic.readers = slices.DeleteFunc(topic.readers, func(group string) bool { return group == name })
	}
}

// stream is the name under which Ferry keeps positions in a queue of the source.
func (p *plan) stream(b *source.Broker, queue source.Queue) string {
	return fmt.Sprintf("%s%s/%d", p.streamPrefix(b), queue.Topic, queue.ID)
}

func (p *plan) streamPrefix(b *source.Broker) string { return p.name + "/" + b.Name + "/" }

// readable reports whether a topic may be pulled, and notes a gap if that leaves something behind.
func (p *plan) readable(b *source.Broker, queue source.Queue) bool {
	readable := b.Topics[queue.Topic].Readable()
	if !readable && queue.Max > queue.Min {
		p.addGap(Gap{Topic: queue.Topic, Reason: fmt.Sprintf("broker %s lets nobody read it; allow that with `mqadmin updateTopicPerm`", fault.Quote(b.Name))})
	}
	return readable
}
