package fsm

import (
	"cmp"
	"slices"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/record"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
	"github.com/ferrymq/ferry/lite"
)

// Replicas must agree on these.
const (
	// leaseBytes bounds what one command hands out. It does not follow the limit that users
	// see, which may change.
	leaseBytes = 4 << 20
	// leaveLeases bounds what one leave command releases in each topic.
	leaveLeases = 8192
)

// consumeHandler leases messages to consumers, and takes their answers.
type consumeHandler struct {
	state     *state.State
	metrics   *metrics.Set
	events    *eventLogs
	catalog   *catalogHandler
	broadcast *broadcastHandler
	lite      *liteHandler
	// filterWork is what the SQL filters of the entry being applied have cost so far.
	filterWork int
}

// holdMillis is the longest that a group's push consumers keep a message.
func holdMillis(config *apipb.GroupConfig) int64 {
	return cmp.Or(config.GetMaxHoldMs(), state.DefaultHoldMillis)
}

// lease is a poll.
func (h *consumeHandler) lease(command *statepb.Lease, result *statepb.Result) error {
	s := h.state
	if _, err := s.SQL.Parse(command.Filter.GetSql()); err != nil {
		return err
	}
	cursor, err := h.cursorToPoll(command)
	if err != nil {
		return err
	}
	config, invisible := s.GroupOf(cursor.Group).Config, command.InvisibleMs
	if command.Push && s.Root.FeatureLevel >= 3 {
		invisible = min(invisible, holdMillis(config))
	}
	if config.GetFifo() && s.Root.FeatureLevel >= 3 {
		cursor.OrderByQueue()
	}
	batch := cursor.Lease(queue.Poll{
		MaxMessages: int(command.MaxMessages), MaxBytes: leaseBytes,
		Filter: command.Filter, MatchesSQL: sqlMatcher(&s.View), Spent: h.filterWork,
		MaxAttempts: config.GetMaxAttempts(), Holder: command.Holder, Push: command.Push, Whole: invisible == holdMillis(config),
		Clock: s.Root.Clock, Until: s.Root.Clock + invisible, RunLength: s.RunLength(cursor, command), GoesOn: command.FifoPush,
	})
	if cursor.Lite() {
		err = h.lite.fill(batch, cursor, command)
	}
	return cmp.Or(err, h.deliver(cursor, batch, result))
}

// deliver puts what a poll or a pull has leased in its result.
func (h *consumeHandler) deliver(cursor *queue.Cursor, batch *queue.Batch, result *statepb.Result) error {
	if err := batch.Err(); err != nil {
		return err
	}
	h.metrics.Delivered.Add(float64(len(batch.Leased)))
	for _, leased := range batch.Leased {
		if leased.Attempt > 1 {
			h.metrics.Redelivered.Inc()
		}
	}
	h.filterWork += batch.Read
	result.TopicId, result.GroupId = cursor.Topic, cursor.Group
	result.Leased, result.Unfinished, result.Crowded = batch.Leased, batch.Unfinished, batch.Crowded
	h.state.Changes.AddCursor(cursor)
	return nil
}

// sqlMatcher tests messages against SQL that is known to parse. It reads a message once for
// all of a group's filters.
func sqlMatcher(v *state.View) func(sql string, entry queue.Entry) (bool, error) {
	var (
		last    queue.Entry
		subject filter.Subject
	)
	return func(sql string, entry queue.Entry) (bool, error) {
		if entry != last {
			stored, err := record.ReadLive(v.Log(), entry.Position)
			if err != nil {
				return false, err
			}
			message, err := record.Message(stored)
			if err != nil {
				return false, err
			}
			last, subject = entry, v.Subject(stored, message)
		}
		condition, _ := v.SQL.Parse(sql)
		return condition.Matches(subject), nil
	}
}

// cursorToPoll ties a poll's group to its topic, and has the cursor remember the filter.
func (h *consumeHandler) cursorToPoll(poll *statepb.Lease) (cursor *queue.Cursor, err error) {
	level3 := h.state.Root.FeatureLevel >= 3
	if level3 && poll.GetLite() {
		// The group may have been deleted, and must not come back as one that reads everything.
		cursor, _, err = h.lite.bind(poll.Topic, poll.Group)
	} else if topic, group, missing := h.catalog.pairOrCreate(poll.Topic, poll.Group); missing != nil {
		return nil, missing
	} else if group.Config.GetBroadcast() {
		cursor, err = h.broadcast.cursorOrCreate(topic, group, poll)
	} else {
		cursor, err = h.catalog.cursorOrCreate(topic, group)
	}
	if err != nil || !level3 {
		return cursor, err
	}
	if err := h.state.CheckPollKind(cursor, poll); err != nil {
		return nil, err
	}
	return cursor, h.rememberFilter(cursor, poll.Filter)
}

// rememberFilter records a poll's filter, or refuses it as one too many. Even a refused poll
// ages the other filters, which makes room in the end.
func (h *consumeHandler) rememberFilter(cursor *queue.Cursor, polled *statepb.Filter) error {
	const longUnused = "the polls have long gone on without it"
	s, forgetMillis := h.state, int64(queue.GroupFilterMillis)
	if s.Clients.ByID[cursor.Group] != nil {
		forgetMillis = queue.ClientFilterMillis
	}
	if cursor.FilterCount() > 1 { // A classic member's filter is in use even if it has no queue to pull.
		for selection := range s.MemberFilters(cursor) {
			_, _, forgotten := cursor.Remember(selection, s.Root.Clock, forgetMillis)
			h.reportForgotten(cursor, forgotten, longUnused)
		}
	}
	remembered, gained, forgotten := cursor.Remember(polled, s.Root.Clock, forgetMillis)
	h.reportForgotten(cursor, forgotten, longUnused)
	if gained && cursor.Lite() {
		s.Subscriptions.ChangedAll(cursor.Group)
		s.Changes.AddEverything()
	}
	if !remembered {
		return refusal.TooManyFilters(s.GroupOf(cursor.Group).Name, s.Catalog.TopicsByID[cursor.Topic].Name, forgetMillis)
	}
	return nil
}

func (h *consumeHandler) reportForgotten(cursor *queue.Cursor, forgotten []*statepb.Filter, why string) {
	for _, selection := range forgotten {
		h.metrics.FiltersForgotten.Inc()
		h.events.forgottenFilters.add(func() []any {
			tags, sql := filter.Describe(selection)
			return []any{
				"group", h.state.GroupOf(cursor.Group).Name, "topic", h.state.Catalog.TopicsByID[cursor.Topic].Name,
				"filter", fault.Quote(cmp.Or(sql, tags, "*")), "why", why,
			}
		})
	}
}

// claimedCursor returns the cursor that a consumer's handle names, or refuses the handle.
func claimedCursor(s *state.State, claim *statepb.Claim) (*queue.Cursor, error) {
	cursor := s.Queues.Cursor(claim.GetGroupId(), claim.GetTopicId())
	if cursor == nil {
		return nil, refusal.HandleOrphaned()
	}
	if client := s.Clients.ByID[cursor.Group]; client != nil {
		client.ActiveClock = s.Root.Clock
	}
	if cursor.Lost(claim.Token) {
		return nil, refusal.HandleFromLostHistory()
	}
	s.Changes.AddCursor(cursor)
	return cursor, nil
}

// ack answers each claim by itself.
func (h *consumeHandler) ack(command *statepb.Ack, result *statepb.Result) error {
	result.Acks = make([]*apipb.Fault, len(command.Claims))
	accepted := fault.Encode(nil)
	for i, claim := range command.Claims {
		cursor, err := claimedCursor(h.state, claim)
		if err == nil {
			repeat := cursor.Finished(claim.Offset)
			if err = cursor.Ack(claim.Offset, claim.Token, h.state.Root.Clock); err == nil && !repeat {
				h.metrics.Acked.Inc()
			}
		}
		if result.Acks[i] = accepted; err != nil {
			result.Acks[i] = fault.Encode(err)
		}
	}
	return nil
}

func (h *consumeHandler) changeInvisible(command *statepb.ChangeInvisible) error {
	cursor, err := claimedCursor(h.state, command.Claim)
	if err != nil {
		return err
	}
	config := h.state.GroupOf(cursor.Group).Config
	return cursor.Postpone(command.Claim.Offset, command.Claim.Token, queue.Delay{
		Clock: h.state.Root.Clock, Millis: command.InvisibleMs, Suspend: command.Suspend, Nack: command.Nack,
		MaxAttempts: config.GetMaxAttempts(), Backoff: config.BackoffMs,
	})
}

// renew extends the leases of deliveries that have reached their push consumer.
func (h *consumeHandler) renew(command *statepb.Renew) error {
	s := h.state
	for _, claim := range command.Claims {
		if cursor := s.Queues.Cursor(claim.GroupId, claim.TopicId); cursor != nil {
			cursor.Renew(claim.Offset, claim.Token, s.Root.Clock, holdMillis(s.GroupOf(cursor.Group).Config))
		}
	}
	return nil
}

// leave ends the leases of consumers that have gone. One that unregistered also loses its
// lite subscriptions, or its place in a broadcast group.
func (h *consumeHandler) leave(command *statepb.Leave, result *statepb.Result) error {
	s, unregistered := h.state, command.Farewell
	for _, consumer := range command.Consumers {
		if client := s.Clients.ByID[consumer.GroupId]; client != nil && unregistered {
			h.broadcast.dropClient(client, leftByUnregistering)
			continue
		}
		gone := queue.Departure{Group: consumer.GroupId, Holder: consumer.ClientId, Unregistered: unregistered, Clock: s.Root.Clock}
		s.Queues.Release(gone, leaveLeases, func(cursor *queue.Cursor, count int) {
			result.Count += uint32(count)
			s.Changes.AddCursor(cursor)
		})
		if unregistered {
			s.Subscriptions.RemoveClient(lite.Client{Group: consumer.GroupId, ID: consumer.ClientId}, s.Root.Clock)
		}
	}
	return nil
}

// reset moves a group, or some of its broadcast clients, to a time or to the end of a topic.
func (h *consumeHandler) reset(command *statepb.Command, result *statepb.Result) error {
	s, request := h.state, command.GetResetGroup()
	topic, group, err := s.Catalog.Pair(request.Topic, request.Group)
	if err != nil {
		return err
	}
	cursors, err := s.TargetCursors(group, topic, request.ClientId)
	if err == nil && len(cursors) == 0 {
		cursors = make([]*queue.Cursor, 1)
		cursors[0], err = h.catalog.cursorOrCreate(topic, group)
	}
	if err != nil {
		return err
	}
	index := s.Queues.Index(topic.Id)
	offset := index.Next()
	if request.FromMs != nil {
		if offset, err = index.Search(*request.FromMs); err != nil {
			return err
		}
	}
	for _, cursor := range cursors {
		if cursor.Reset(offset); !command.KeepFilters {
			inUse := slices.Clone(command.FiltersInUse)
			for selection := range s.MemberFilters(cursor) {
				inUse = append(inUse, filter.Key(selection))
			}
			h.reportForgotten(cursor, cursor.ForgetFilters(inUse), "the group was reset")
		}
	}
	if cursors[0].Lite() {
		s.LiteTopics.ClearProgress(group.Id)
		s.Subscriptions.ChangedAll(group.Id)
	}
	s.Changes.AddEverything()
	if s.Root.FeatureLevel < 3 {
		result.Progress = s.DescribeProgress(topic.Id, s.Root.Clock, cursors...)
		result.Progress.Fault = nil
	}
	return nil
}
