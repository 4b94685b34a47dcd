package fsm

import (
	"cmp"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/lite"
)

// These bound one retention command: its messages, and the bytes of those that it reads.
// Replicas must agree on them.
const (
	ExpireMessages = 8192
	expireBytes    = 64 << 20
)

// lowered applies a command's own limit, if it has one, to a bound.
func lowered(bound, limit uint32) uint32 { return min(bound, cmp.Or(limit, bound)) }

// expiryHandler deletes what has had its time. It goes by the entry's stamp, so every replica
// deletes the same things at the same index.
type expiryHandler struct {
	state     *state.State
	metrics   *metrics.Set
	events    *eventLogs
	messages  *messageWriter
	broadcast *broadcastHandler
	lite      *liteHandler
}

// expire applies retention to some topics, which share the command's budget equally.
func (h *expiryHandler) expire(command *statepb.Expire, result *statepb.Result) error {
	s, read, limit := h.state, 0, lowered(ExpireMessages, command.Limit)
	for i, id := range command.TopicIds {
		topic := s.Catalog.TopicsByID[id]
		if topic == nil {
			continue
		}
		rules := s.RetentionOf(topic, s.Root.Clock)
		index, expiresOldest := rules.Index, rules.ExpiresOldest()
		until := result.Count + (limit-result.Count)/uint32(len(command.TopicIds)-i)
		step := func() bool {
			if result.Count == until || read >= expireBytes {
				result.Unfinished = true
				return false
			}
			result.Count++
			return true
		}
		letters := s.Root.FeatureLevel >= 3 && state.IsDeadLetterTopic(topic.Name)
		expiring := func(offset uint64, entry queue.Entry) error {
			if entry.Lite || letters { // Only their records are read.
				read += int(entry.Length)
			}
			if letters {
				if err := expireLetter(s, entry.Position); err != nil {
					return err
				}
			}
			return h.expireMessage(id, offset, entry)
		}
		unread, err := index.Expire(s.Root.Clock, func(entry queue.Entry) bool { return expiresOldest(entry.Clock) && step() }, expiring)
		if err == nil && rules.Sweeps {
			err = index.Sweep(rules.VisibleBy, step, expiring)
		}
		if err != nil {
			return err
		}
		work, err := h.expireIdleLiteTopics(topic, until-result.Count)
		if err != nil {
			return err
		}
		result.Count += work
		for _, lost := range unread {
			h.countUnread(topic, lost)
		}
		s.Changes.Add(Change{Topic: id})
	}
	result.Unfinished = result.Unfinished || read >= expireBytes
	return nil
}

// expireMessage drops all that refers to a message which is about to leave its index.
func (h *expiryHandler) expireMessage(topic, offset uint64, entry queue.Entry) error {
	if entry.Lite {
		if err := h.lite.trim(topic, offset, entry); err != nil {
			return err
		}
	}
	if entry.Due != 0 {
		h.state.Timers.Expired(topic, entry.Position)
	}
	h.messages.addGarbage(entry.Position, entry.Length)
	h.metrics.Expired.Inc()
	return nil
}

// expireIdleLiteTopics returns its work, counted in lite topics and messages, which room bounds.
func (h *expiryHandler) expireIdleLiteTopics(parent *statepb.Topic, room uint32) (work uint32, err error) {
	if room < 2 {
		return 0, nil
	}
	looked := h.state.LiteTopics.Idle(state.LiteIdleness(parent, h.state.Root.Clock), int(room/2), func(topic *lite.Topic) bool {
		var deleted uint32
		deleted, err = h.lite.drop(topic, room/2-work, func(group uint64) { h.countUnread(parent, queue.Unread{Group: group, Count: 1}) })
		work += deleted
		return err == nil && work < room/2
	})
	h.metrics.Expired.Add(float64(work))
	return work + uint32(looked), err
}

func (h *expiryHandler) countUnread(topic *statepb.Topic, lost queue.Unread) {
	h.metrics.ExpiredUnread.Add(float64(lost.Count))
	h.events.unread[[2]string{topic.Name, h.state.GroupOf(lost.Group).GetName()}] += lost.Count
}

// cleanup drops silent clients, tombstones, fired timers' keys, deleted topics' schedules and what is
// remembered for retries. The cluster's first cleanup also brings the key that signs handles.
func (h *expiryHandler) cleanup(command *statepb.Cleanup, result *statepb.Result) error {
	s, clock := h.state, h.state.Root.Clock
	if len(s.Root.HandleKey) == 0 {
		s.Root.HandleKey = command.HandleKey
		s.PublishCluster()
	}
	for _, lapsed := range command.Lapsed {
		if s.Subscriptions.Lapse(lite.Client{Group: lapsed.GroupId, ID: lapsed.ClientId}, lapsed.Changed, clock) {
			result.Count++
		}
	}
	for _, id := range command.SilentClients {
		if client := s.Clients.ByID[id]; client != nil {
			h.broadcast.dropClient(client, leftBySilence)
			result.Count++
		}
	}
	result.Count += uint32(s.Subscriptions.Expire(s.LiteExpiredBy(clock), state.CleanupRows))
	s.Timers.Forget(s.CancelMemory(clock))
	s.Timers.DropStaleKeys(state.CleanupRows)
	s.Schedules.Sweep(state.CleanupRows)
	s.Recent.Forget(s.RecentExpiredBy(clock), state.CleanupRows)
	s.Results.Expire(clock)
	h.metrics.Cleanups.Inc()
	return nil
}
