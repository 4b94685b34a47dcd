package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// pullHandler serves the consumers that read a topic as queues.
type pullHandler struct {
	state   *state.State
	metrics *metrics.Set
	catalog *catalogHandler
	consume *consumeHandler
}

// listQueues does one step of dividing a topic into queues.
func (h *pullHandler) listQueues(name string, result *statepb.Result) error {
	topic, err := h.catalog.topicOrCreate(name)
	if err != nil {
		return err
	}
	index := h.state.Queues.Index(topic.Id)
	index.SetQueues(limits.QueuesOf(topic.Name, topic.Config))
	err = index.ListMore()
	result.Unfinished = !index.Listed()
	return err
}

// subscribe ties a member's group to a topic, where its consumeFromWhere says, and has the
// group remember its filter.
func (h *pullHandler) subscribe(group *statepb.Group, topic *statepb.Topic, member *statepb.Consumer, selection *statepb.Filter) error {
	cursor, err := h.cursorFor(group, topic, member)
	if err != nil {
		return err
	}
	return h.consume.rememberFilter(cursor, selection)
}

// cursorFor returns a group's cursor, and creates it for a member, which may be nil.
func (h *pullHandler) cursorFor(group *statepb.Group, topic *statepb.Topic, member *statepb.Consumer) (*queue.Cursor, error) {
	queues := h.state.Queues
	if err := state.CheckPullable(group, topic.Name); err != nil {
		return nil, err
	}
	if cursor := queues.Cursor(group.Id, topic.Id); cursor != nil {
		return cursor, nil
	}
	young := state.IsYoung(queues.Index(topic.Id))
	cursor, err := h.catalog.cursorOrCreate(topic, group)
	switch start, pushed := member.GetStart(), member != nil && member.Kind == statepb.ConsumerKind_CONSUMER_KIND_PUSH; {
	case err != nil, group.Config.GetStartLatest():
	case pushed && start == statepb.StartFrom_START_FROM_TIME, !pushed && !young: // Only the client knows where.
		cursor.LetClientStart(limits.QueuesOf(topic.Name, topic.Config))
	case pushed && start == statepb.StartFrom_START_FROM_LAST && !young:
		cursor.Reset(queues.Index(topic.Id).Next())
	}
	return cursor, err
}

// pull commits, and then leases. If it may not lease, it does nothing more, and the leader's next
// peek says why.
func (h *pullHandler) pull(command *statepb.Pull, result *statepb.Result) error {
	s, name := h.state, command.GetQueue()
	group, err := s.Catalog.Group(name.GetGroup())
	if err != nil {
		return err
	}
	if result.GroupId, result.Next = group.Id, command.From; name.Topic == "" {
		return h.pullRetries(group, command, result)
	}
	topic, _ := s.Catalog.Topics.Get(name.Topic)
	member, reading := s.Puller(group.Id, s.Queues.Cursor(group.Id, topic.GetId()), name)
	if reading != state.WithLeases {
		return nil
	}
	if topic, err = h.catalog.topicOrCreate(name.Topic); err != nil {
		return err
	}
	cursor, err := h.cursorFor(group, topic, member)
	if err != nil {
		return err
	}
	selection := roster.SubscriptionTo(member, name.Topic).Filter
	if err := h.consume.rememberFilter(cursor, selection); err != nil {
		return err
	}
	if cursor.Queue(name.Id).AwaitsStart() {
		if err := h.move(cursor, name.Id, command.From, nil, result); err != nil || result.Unfinished {
			return err
		}
	}
	if command.Commit != nil {
		h.ackQueue(cursor, name.Id, *command.Commit)
	}
	if command.From > cursor.Queue(name.Id).Frontier() {
		return nil
	}
	pull := s.PullOf(cursor, command)
	if pull.Orderly {
		cursor.OrderByQueue()
	}
	batch, next := cursor.Queue(name.Id).Pull(pull, h.pollFor(command, selection))
	result.Next = next
	return h.consume.deliver(cursor, batch, result)
}

func (h *pullHandler) pollFor(command *statepb.Pull, selection *statepb.Filter) queue.Poll {
	return queue.Poll{
		MaxMessages: int(command.GetMaxMessages()), MaxBytes: uint64(min(cmp.Or(command.GetMaxBytes(), leaseBytes), leaseBytes)),
		Filter: selection, MatchesSQL: sqlMatcher(&h.state.View), Spent: h.consume.filterWork, Clock: h.state.Root.Clock,
	}
}

// pullRetries answers from one topic, and the topics take turns.
func (h *pullHandler) pullRetries(group *statepb.Group, command *statepb.Pull, result *statepb.Result) error {
	retries, reading := h.state.RetriesOf(group.Id, command.Queue)
	if reading != state.WithLeases || command.From > group.RetryEnd {
		return nil
	}
	if command.Commit != nil {
		h.ackRetries(group, retries, *command.Commit)
	}
	if source, before := retries.FirstHeld(command.From, group.RetryEnd); source != nil {
		batch, next := source.Cursor.PulledBy(retries.Holder).RepeatRetries(h.pollFor(command, source.Filter), command.From, before)
		result.Next = next
		return h.consume.deliver(source.Cursor, batch, result)
	}
	turn := int(result.Index % uint64(max(len(retries.Sources), 1)))
	for _, source := range slices.Concat(retries.Sources[turn:], retries.Sources[:turn]) {
		held := source.Cursor.PulledBy(retries.Holder)
		if ready, _ := held.RetriesReady(source.Filter, h.state.Root.Clock); ready {
			batch := held.PullRetries(h.pollFor(command, source.Filter), group.RetryEnd)
			group.RetryEnd += uint64(len(batch.Leased))
			h.state.Catalog.StoreGroup(group)
			result.Next = group.RetryEnd
			return h.consume.deliver(source.Cursor, batch, result)
		}
	}
	return nil
}

// commit acks a push consumer's leases, or moves the position of any other consumer.
func (h *pullHandler) commit(command *statepb.Commit, result *statepb.Result) error {
	s, name := h.state, command.GetQueue()
	group, _ := s.Catalog.Groups.Get(name.GetGroup())
	if name.GetTopic() == "" {
		if retries, reading := s.RetriesOf(group.GetId(), name); reading == state.WithLeases {
			h.ackRetries(group, retries, command.Offset)
		}
		return nil
	}
	topic, _ := s.Catalog.Topics.Get(name.Topic)
	cursor := s.Queues.Cursor(group.GetId(), topic.GetId())
	switch {
	case command.Start && (cursor == nil || !cursor.Queue(name.Id).AwaitsStart()):
		return nil
	case !command.Start && !s.CommitsPlainly(group.GetId(), cursor, name):
		if cursor != nil {
			h.ackQueue(cursor, name.Id, command.Offset)
		}
		return nil
	}
	topic, group, err := h.catalog.pairOrCreate(name.Topic, name.Group)
	if err != nil {
		return err
	}
	if cursor, err = h.cursorFor(group, topic, nil); err != nil {
		return err
	}
	if cursor.Queue(name.Id).AwaitsStart() { // The group skips what is before its start, whatever the filters.
		return h.move(cursor, name.Id, command.Offset, nil, result)
	}
	selection := s.CommitFilter(group.Id, cursor, command)
	if err := h.consume.rememberFilter(cursor, selection); err != nil {
		return err
	}
	return h.move(cursor, name.Id, command.Offset, selection, result)
}

func (h *pullHandler) move(cursor *queue.Cursor, id uint32, to uint64, selection *statepb.Filter, result *statepb.Result) error {
	s := h.state
	index := s.Queues.Index(cursor.Topic)
	if id >= index.Queues() || to > index.Queue(id).End() {
		return refusal.NoSuchQueueOffset(s.Catalog.TopicsByID[cursor.Topic].Name, id, to, index.Queues(), index.Queue(id).End())
	}
	starting := cursor.Queue(id).AwaitsStart()
	finished, batch := cursor.Queue(id).Move(to, h.pollFor(nil, selection))
	if !starting {
		h.metrics.Acked.Add(float64(finished))
	}
	h.consume.filterWork += batch.Read
	result.Unfinished = batch.Unfinished
	s.Changes.AddCursor(cursor)
	return batch.Err()
}

// ackQueue ignores an offset that no pull has answered with. It dates from before a reset or a lapse.
func (h *pullHandler) ackQueue(cursor *queue.Cursor, id uint32, offset uint64) {
	if offset <= cursor.Queue(id).Frontier() {
		h.ack(cursor, queue.QueueHolder(id), offset)
	}
}

func (h *pullHandler) ackRetries(group *statepb.Group, retries state.Retries, offset uint64) {
	if offset <= group.RetryEnd {
		for _, source := range retries.Sources {
			h.ack(source.Cursor, retries.Holder, offset)
		}
	}
}

func (h *pullHandler) ack(cursor *queue.Cursor, holder string, before uint64) {
	if acked := cursor.PulledBy(holder).Ack(before, h.state.Root.Clock); acked > 0 {
		h.metrics.Acked.Add(float64(acked))
		h.state.Changes.AddCursor(cursor)
	}
}

// sendBack fails a delivery. The client's wait and limit win over the group's, if it has chosen them.
func (h *pullHandler) sendBack(command *statepb.SendBack) error {
	s := h.state
	topic, group, err := s.Catalog.Pair(command.Topic, command.Group)
	if err != nil {
		return err
	}
	index, cursor := s.Queues.Index(topic.Id), s.Queues.Cursor(group.Id, topic.Id)
	switch {
	case cursor == nil || cursor.Lite():
		return refusal.GroupDoesNotRead(group.Name, topic.Name)
	case command.Offset >= index.Next():
		return refusal.NoSuchOffset(topic.Name, command.Offset, index.Next())
	case !index.Holds(command.Offset): // Retention has deleted it, and a refusal would be retried for ever.
		return nil
	}
	entry, err := index.Get(command.Offset)
	if err != nil {
		return err
	}
	failure := queue.Failure{
		Clock: s.Root.Clock, Backoff: group.Config.BackoffMs, MaxAttempts: cmp.Or(command.MaxAttempts, group.Config.GetMaxAttempts()), Consumer: command.ClientId,
	}
	if command.DelayMs != nil {
		failure.Backoff = []int64{*command.DelayMs}
	} else if slices.Equal(failure.Backoff, state.DefaultGroupConfig(s.Root.FeatureLevel).BackoffMs) {
		failure.Backoff = failure.Backoff[2:] // RocketMQ starts these consumers at its third level, 10 s.
	}
	cursor.SendBack(command.Offset, entry, failure)
	s.Changes.AddCursor(cursor)
	return nil
}

// lapse ends the leases of queues that are no longer read.
func (h *pullHandler) lapse(command *statepb.Lapse, result *statepb.Result) error {
	s := h.state
	for _, holder := range command.Holders {
		if cursor := s.Queues.Cursor(holder.GroupId, holder.TopicId); cursor != nil && result.Count < queue.MaxPulled {
			result.Count += uint32(cursor.PulledBy(holder.Name).Lapse(s.Root.Clock))
			s.Changes.AddCursor(cursor)
		}
	}
	return nil
}
