package fsm

import (
	"cmp"
	"strings"

	"github.com/ferrymq/ferry/fsm/dedup"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/timer"
)

// sendTokens is how many sends are remembered for the pipelined ones behind them. Forgetting one
// early costs its successor a retry. Replicas must agree on it.
const sendTokens = 4096

// sendHandler stores the messages of a send.
type sendHandler struct {
	state    *state.State
	metrics  *metrics.Set
	messages *messageWriter
	catalog  *catalogHandler
	timers   *timerHandler
	// replaced is what the send that is being applied has cancelled, and mayReplace bounds it.
	replaced   cancelWork
	mayReplace int
	// inSend is checkIDs' map from id to fingerprint, which is empty between calls.
	inSend map[string]uint64
}

// produce stores all of a send's messages, or refuses them all.
func (h *sendHandler) produce(command *statepb.Produce, result *statepb.Result) error {
	root := h.state.Root
	if after := command.After; after != 0 && (len(root.SendTokens) == 0 || root.SendTokens[after%sendTokens] != after) {
		return refusal.SendOutOfOrder()
	}
	topic, err := h.catalog.topicOrCreate(command.Topic)
	switch routed := command.Revision != 0; {
	case err != nil && !routed && h.state.IsShard(): // It was on its way at the split, and the catalog may make its topic.
		return refusal.WrongGroup()
	case err != nil:
		return err
	case routed && command.Revision < topic.CreatedRevision:
		return refusal.TopicReplaced(topic.Name)
	}
	kind := topic.Config.GetType()
	for _, message := range command.Messages {
		if !accepts(kind, message) {
			return refusal.WrongMessageType(topic.Name, kind, message.Id, message.Type)
		}
	}
	if len(command.Messages) > 1 {
		h.state.Dedup.Prefetch(topic.Id, command.Messages)
	}
	fresh, err := h.checkIDs(topic, command.Messages)
	if err := cmp.Or(state.StorageError(err), h.checkRoomForLiteTopics(topic, command.Messages), h.checkRoomForTransactions(command.Messages), err); err != nil {
		return err
	}
	// Nothing is refused from here on, so a refused send cancels nothing.
	h.replaced, h.mayReplace = cancelWork{}, cancelTimers+len(command.Messages)
	result.TopicId = topic.Id
	result.Stored = make([]*statepb.Stored, len(command.Messages))
	for i, message := range command.Messages {
		if result.Stored[i], err = h.store(topic, command.Producer, message, fresh); err == nil {
			err = h.place(topic.Id, message, result.Stored[i])
		}
		if err != nil {
			return err
		}
	}
	if command.Token != 0 {
		if len(root.SendTokens) == 0 {
			root.SendTokens = make([]uint64, sendTokens)
		}
		root.SendTokens[command.Token%sendTokens] = command.Token
	}
	return nil
}

func accepts(kind apipb.TopicType, message *statepb.Produced) bool {
	// Some clients give a normal message the lowest priority.
	lowest := message.Type == apipb.TopicType_TOPIC_TYPE_PRIORITY && message.Priority == 0
	return kind == apipb.TopicType_TOPIC_TYPE_MIXED || kind == message.Type || lowest && kind == apipb.TopicType_TOPIC_TYPE_NORMAL
}

// store adds one message as a half message, a timer or a visible message. Unless the message
// is known to be fresh, it first looks for an earlier copy.
func (h *sendHandler) store(to *statepb.Topic, producer string, message *statepb.Produced, fresh bool) (_ *statepb.Stored, err error) {
	s, topic := h.state, to.Id
	var first *statepb.Stored
	if !fresh {
		first, _, err = s.Dedup.Find(topic, message)
	}
	if err = cmp.Or(err, s.KV.Err()); err != nil {
		return nil, err
	} else if first != nil {
		// A retry cancels only what its first try had to leave.
		if first.Unfinished {
			more, unfinished := h.replace(topic, message, first.Position)
			first.Replaced, first.Unfinished = first.Replaced+more, unfinished
		}
		return first, nil
	}
	replaced, unfinished := h.replace(topic, message, s.Log().End())
	stored := statepb.Record{
		TopicId: topic, Id: message.Id, DueMs: message.DueMs, Message: message.Message, Fingerprint: message.Fingerprint,
		LiteTopic: message.LiteTopic, Half: message.Type == apipb.TopicType_TOPIC_TYPE_TRANSACTION, Replaced: replaced, Unfinished: unfinished,
	}
	if message.Queue != nil {
		stored.Queue = new(*message.Queue % limits.QueuesOf(to.Name, to.Config))
		if index := s.Queues.Index(topic); index.Next() == 0 { // A topic that has messages is listed in steps.
			index.SetQueues(limits.QueuesOf(to.Name, to.Config))
		}
	}
	var (
		position uint64
		length   uint32
	)
	switch {
	case stored.Half:
		if position, length, err = h.messages.appendRecord(&stored); err == nil {
			// The strings share the memory of the entry, so they are copied.
			s.Transactions.Add(&statepb.Transaction{
				Position: position, Length: length, TopicId: topic, MessageId: strings.Clone(message.Id), TagHash: message.TagHash,
				Producer: strings.Clone(producer), StoredMs: s.Root.StampMs, Clock: s.Root.Clock, CheckAfterMs: message.CheckAfterMs,
			})
		}
	// On a paused topic even a timer that is due must wait.
	case message.DueMs != nil && (*message.DueMs > s.Root.StampMs || s.Timers.Lane(topic).Paused):
		if position, length, err = h.messages.appendRecord(&stored); err == nil {
			s.Timers.Add(timer.Timer{
				Topic: topic, Due: max(*message.DueMs, 1), Position: position, Length: length, Tag: message.TagHash, Tokens: message.KeyTokens,
				Queue: queue.SentTo(stored.Queue),
			})
		}
	default:
		position, err = h.messages.publish(&stored, queue.Entry{Tag: message.TagHash, Order: message.OrderHash, Priority: uint8(message.Priority)})
	}
	if err != nil {
		return nil, err
	}
	s.Timers.KeysUsed(topic, message.KeyTokens)
	s.Dedup.Add(position, &stored)
	h.metrics.Sent.Inc()
	return record.Receipt(position, &stored), nil
}

// replace cancels the timers that a message at a position replaces, if it asks for that.
func (h *sendHandler) replace(topic uint64, message *statepb.Produced, position uint64) (count uint64, unfinished bool) {
	if message.ReplaceToken == "" {
		return 0, false
	}
	return h.timers.replace(topic, message.ReplaceToken, position, h.mayReplace, &h.replaced)
}

// place says where a visible message is in the queue that its sender chose. The list of a
// retried one may have been trimmed, and its receipt then has no placement.
func (h *sendHandler) place(topic uint64, message *statepb.Produced, stored *statepb.Stored) error {
	index := h.state.Queues.Index(topic)
	if message.Queue == nil || message.LiteTopic != "" || stored.Offset == nil || !index.Listed() || !index.Holds(*stored.Offset) {
		return nil
	}
	entry, err := index.Get(*stored.Offset)
	if err == nil {
		stored.Placement = &apipb.Placement{TopicOffset: *stored.Offset}
		stored.Placement.Queue, stored.Placement.QueueOffset = index.Place(*stored.Offset, entry)
	}
	return err
}

// checkIDs refuses a send in which a message has the id of a different one. Fresh says that
// no message is a retry, which spares store a second lookup.
func (h *sendHandler) checkIDs(topic *statepb.Topic, messages []*statepb.Produced) (fresh bool, _ error) {
	defer func() { clear(h.inSend) }()
	fresh = true
	for _, message := range messages {
		if fingerprint := dedup.Fingerprint(message.Fingerprint); fingerprint == 0 || fingerprint.MayCollide() {
			fresh = false
			continue
		}
		earlier, repeated := h.inSend[message.Id]
		first, conflict, err := h.state.Dedup.Find(topic.Id, message)
		if err != nil {
			return false, err
		}
		if conflict || repeated && earlier != message.Fingerprint {
			return false, refusal.MessageIDTaken(message.Id, topic.Name, h.state.Root.Settings.GetDedupWindowMs())
		}
		if fresh = fresh && first == nil && !repeated; len(messages) > 1 {
			if h.inSend == nil {
				h.inSend = make(map[string]uint64)
			}
			h.inSend[message.Id] = message.Fingerprint
		}
	}
	return fresh, nil
}

func (h *sendHandler) checkRoomForLiteTopics(parent *statepb.Topic, messages []*statepb.Produced) error {
	count := h.state.LiteTopics.Count(parent.Id)
	if count+uint64(len(messages)) <= limits.LiteTopics {
		return nil
	}
	added := make(map[string]bool)
	for _, message := range messages {
		if _, exists := h.state.LiteTopics.Get(parent.Id, message.LiteTopic); !exists && message.LiteTopic != "" {
			added[message.LiteTopic] = true
		}
	}
	if len(added) == 0 || count+uint64(len(added)) <= limits.LiteTopics {
		return nil
	}
	return refusal.TooManyLiteTopics(parent.Name, count)
}

func (h *sendHandler) checkRoomForTransactions(messages []*statepb.Produced) error {
	undecided, _ := h.state.Transactions.Counts()
	room := limits.Transactions - undecided
	for _, message := range messages {
		if message.Type != apipb.TopicType_TOPIC_TYPE_TRANSACTION {
			continue
		}
		if room--; room < 0 {
			return refusal.TooManyTransactions(undecided)
		}
	}
	return nil
}
