package fsm

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/metrics"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// defaultSilenceMillis is for how long a silent client keeps its place. Replicas must agree on it.
const defaultSilenceMillis = 5 * 60 * 1000

// Why a client lost its place. These are a metric's label.
const (
	leftByUnregistering = "goodbye"
	leftBySilence       = "silence"
	// The client has left one topic, and stays in the group.
	leftATopic = "unsubscribed"
)

// broadcastHandler adds and removes the clients of broadcast groups.
type broadcastHandler struct {
	state   *state.State
	metrics *metrics.Set
	events  *eventLogs
}

func (h *broadcastHandler) join(command *statepb.Join) error {
	s := h.state
	group, _ := s.Catalog.Groups.Get(command.Group)
	if !group.GetConfig().GetBroadcast() {
		return nil
	}
	known, err := s.Clients.Find(group, command.ClientId, command.User)
	if err != nil {
		return err
	}
	client := h.touchOrAdd(known, group, command.ClientId, command.User)
	if since := command.Since; known == nil && since != nil && since.Clock <= s.Root.Clock+1 {
		// A client that rejoins has already had what followed its first route query.
		if _, left := s.Recent.Get(state.DepartedKey(client)); !left {
			client.Since = since
		}
	}
	client.Heartbeats = client.Heartbeats || command.Heartbeats
	s.Clients.Put(client)
	return nil
}

// touchOrAdd records a command from a client, which is added if known is nil. A client that
// has no user yet gets the command's.
func (h *broadcastHandler) touchOrAdd(known *state.BroadcastClient, group *statepb.Group, clientID, user string) *state.BroadcastClient {
	if known == nil {
		return h.addClient(group, clientID, user)
	}
	if known.ActiveClock = h.state.Root.Clock; known.User == "" && user != "" {
		known.User = user
		h.state.Clients.Put(known)
	}
	return known
}

func (h *broadcastHandler) addClient(group *statepb.Group, clientID, user string) *state.BroadcastClient {
	s := h.state
	client := &state.BroadcastClient{ActiveClock: s.Root.Clock, BroadcastClient: &statepb.BroadcastClient{
		Id: s.NewID(), GroupId: group.Id, ClientId: clientID, User: user,
		JoinedMs: s.Root.StampMs, Since: &statepb.Moment{Clock: s.Root.Clock, Position: s.Log().End()},
	}}
	s.Clients.Put(client)
	return client
}

// cursorOrCreate returns the cursor for a poll of a broadcast group, which may be its client's first.
func (h *broadcastHandler) cursorOrCreate(topic *statepb.Topic, group *statepb.Group, poll *statepb.Lease) (*queue.Cursor, error) {
	s := h.state
	known, err := s.Clients.FindPolling(group, poll)
	if err != nil {
		return nil, err
	}
	client := h.touchOrAdd(known, group, poll.Holder, poll.User)
	cursor, start, err := s.ClientCursor(group, known, topic)
	if cursor != nil || err != nil {
		return cursor, err
	}
	s.Queues.Tie(group.Id, topic.Id)
	return s.Queues.CreateCursorAt(client.Id, topic.Id, start, false), nil
}

// forget drops one client's cursor in a topic. If the client polls the topic again, it starts here.
func (h *broadcastHandler) forget(topic *statepb.Topic, group *statepb.Group, clientID string) error {
	s := h.state
	cursors, err := s.TargetCursors(group, topic, clientID)
	if err != nil {
		return err
	}
	cursor := cursors[0]
	h.metrics.BroadcastDropped.WithLabelValues(leftATopic).Add(float64(cursor.Backlog()))
	s.Queues.ForgetCursor(cursor)
	s.Queues.SkipExisting(cursor.Group, topic.Id)
	s.Changes.AddCursor(cursor)
	return nil
}

// dropClient removes a client that has gone, and tells the operator what it misses.
func (h *broadcastHandler) dropClient(client *state.BroadcastClient, why string) {
	s, unfinished := h.state, h.removeClient(client)
	s.Recent.Put(state.DepartedKey(client), nil, s.Root.Clock)
	h.metrics.BroadcastDepartures.WithLabelValues(why).Inc()
	h.metrics.BroadcastDropped.WithLabelValues(why).Add(float64(unfinished))
	if why == leftBySilence {
		h.events.silentClients.add(func() []any {
			return []any{"group", s.Catalog.GroupsByID[client.GroupId].Name, "client", fault.Quote(client.ClientId), "unfinished", unfinished}
		})
	}
}

// removeClient returns how many messages the client had not finished.
func (h *broadcastHandler) removeClient(client *state.BroadcastClient) (unfinished uint64) {
	s := h.state
	for cursor := range s.Queues.CursorsOf(client.Id) {
		unfinished += cursor.Backlog()
		s.Changes.AddCursor(cursor)
	}
	s.Queues.DeleteClient(client.Id)
	s.Clients.Remove(client)
	return unfinished
}

// removeClients empties a group that is deleted, or no longer broadcasts.
func (h *broadcastHandler) removeClients(group *statepb.Group) {
	for _, client := range h.state.Clients.Of(group.Id) {
		h.removeClient(client)
	}
}

// checkChange refuses a change to a group that contradicts broadcast, or would lose a
// backlog. The group is nil if the request creates it.
func (h *broadcastHandler) checkChange(group *statepb.Group, request *apipb.GroupRequest, connected []*statepb.Connected) error {
	old, change := group.GetConfig(), cmp.Or(request.Config, &apipb.GroupConfig{})
	broadcast := *cmp.Or(change.Broadcast, new(old.GetBroadcast()))
	switch {
	case !broadcast && change.BroadcastTimeoutMs != nil && *change.BroadcastTimeoutMs != old.GetBroadcastTimeoutMs():
		return refusal.TimeoutWithoutBroadcast(request.Name)
	case broadcast && (change.GetLiteParent() != "" || old.GetLiteParent() != ""):
		return refusal.BroadcastAndLite(request.Name)
	case broadcast && change.StartLatest != nil && !*change.StartLatest:
		return refusal.BroadcastFromEarliest()
	case group == nil || broadcast == old.GetBroadcast():
		return nil
	}
	var backlog, filters uint64
	byTopic := h.state.CursorsByTopic(group)
	for _, cursors := range byTopic {
		backlog, filters = backlog+state.Backlog(cursors), max(filters, uint64(len(filtersOf(cursors))))
	}
	switch {
	case filters > limits.Filters:
		return refusal.TooManyFiltersToShare(group.Name, filters)
	case backlog > 0:
		return refusal.BacklogWouldBeLost(group.Name, backlog)
	case !broadcast:
		return nil
	}
	cursors := 0
	for _, consumer := range connected {
		cursors += len(h.topicsOf(consumer, maps.Keys(byTopic)))
	}
	return cmp.Or(h.state.Clients.CheckRoom(group, len(connected)), h.state.CheckRoomForCursors(cursors))
}

// enable turns the cursors of a group that has no backlog into ties.
func (h *broadcastHandler) enable(group *statepb.Group) {
	s := h.state
	for cursor := range s.Queues.CursorsOf(group.Id) {
		s.Queues.Tie(group.Id, cursor.Topic)
		s.Queues.ForgetCursor(cursor)
	}
	s.Queues.SetStart(group.Id, false)
	s.Changes.AddEverything()
}

// addConnected follows enable. Without it each consumer would miss what is sent before its next call.
func (h *broadcastHandler) addConnected(group *statepb.Group, connected []*statepb.Connected, starts map[uint64]uint64) {
	queues := h.state.Queues
	for _, consumer := range connected {
		client := h.addClient(group, consumer.ClientId, "")
		for _, topic := range h.topicsOf(consumer, queues.TiesOf(group.Id)) {
			start, hadCursor := starts[topic]
			if !hadCursor {
				start = queues.Index(topic).Next()
			}
			queues.CreateCursorAt(client.Id, topic, start, false)
		}
	}
}

// resumeAt is where cursors start that take the place of others. Those have a backlog only if it
// came after the shard was asked whether the catalog could make the change.
func (h *broadcastHandler) resumeAt(topic uint64, cursors []*queue.Cursor) uint64 {
	index := h.state.Queues.Index(topic)
	if state.Backlog(cursors) == 0 {
		return index.Next()
	}
	return max(state.FurthestBack(cursors).Floor(), index.First())
}

// disable undoes enable.
func (h *broadcastHandler) disable(group *statepb.Group) {
	s := h.state
	for topic, cursors := range s.CursorsByTopic(group) {
		shared := s.Queues.CreateCursorAt(group.Id, topic, h.resumeAt(topic, cursors), false)
		// Otherwise the first poll would pass over what only another consumer wants.
		for _, selection := range filtersOf(cursors) {
			shared.Remember(selection, s.Root.Clock, queue.GroupFilterMillis)
		}
		s.Queues.Untie(group.Id, topic)
	}
	h.removeClients(group)
	s.Queues.SetStart(group.Id, false)
	s.Queues.SetStart(group.Id, group.Config.GetStartLatest())
}

// topicsOf returns those of its group's topics that a consumer may read.
func (h *broadcastHandler) topicsOf(consumer *statepb.Connected, tied iter.Seq[uint64]) []uint64 {
	return slices.DeleteFunc(slices.Collect(tied), func(topic uint64) bool {
		return len(consumer.Topics) > 0 && !slices.Contains(consumer.Topics, h.state.Catalog.TopicsByID[topic].Name)
	})
}

// filtersOf returns the distinct filters that some cursors remember, in their order.
func filtersOf(cursors []*queue.Cursor) (filters []*statepb.Filter) {
	seen := make(map[uint64]bool)
	for _, cursor := range cursors {
		for _, use := range cursor.Filters() {
			if key := filter.Key(use.Filter); !seen[key] {
				seen[key], filters = true, append(filters, use.Filter)
			}
		}
	}
	return filters
}
