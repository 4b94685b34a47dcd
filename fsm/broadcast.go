package fsm

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/ferrymq/ferry/fsm/kv"
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/filter"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Each client of a broadcast group draws an id, and has cursors under it as a group
// does. So leases, order, filters and retention need no rules of their own, a send
// does no work for any client, and one client's handle names nothing of another's.

// Replicas must agree on these.
const (
	clientsInGroup   = 5_000
	clientsInCluster = 50_000
	// defaultSilenceMillis is for how long a silent client keeps its place.
	defaultSilenceMillis = 5 * 60 * 1000
)

// Why a client lost its place. These are a metric's label.
const (
	leftByGoodbye = "goodbye"
	leftBySilence = "silence"
	// It has left one topic, and goes on in the group.
	leftATopic = "unsubscribed"
)

func (f *FSM) loadBroadcasts() {
	f.audience = loadAudience(f.keyed, f.root.Clock)
	f.broadcasts.Clear()
	for _, group := range f.catalog.groupsByID {
		if group.Config.GetBroadcast() {
			f.broadcasts.Store(group.Name, nil)
		}
	}
}

// groupOf returns the group behind a cursor's id, or nil.
func (f *FSM) groupOf(id uint64) *statepb.Group {
	if client := f.audience.byID[id]; client != nil {
		id = client.GroupId
	}
	return f.catalog.groupsByID[id]
}

// findClient returns a client of a broadcast group, or nil if the call may add it.
func (f *FSM) findClient(group *statepb.Group, clientID, user string) (*broadcastClient, error) {
	client := f.audience.get(group.Id, clientID)
	switch {
	case clientID == "":
		return nil, fault.New(apipb.Code_BAD_REQUEST,
			"group %q is a broadcast group, which keeps a place for each client; give a client id that no other process uses", group.Name)
	case client == nil:
		return nil, f.checkRoomForClients(group, 1)
	case user != "" && client.User != "" && user != client.User:
		return nil, fault.New(apipb.Code_FORBIDDEN, "client %s of group %q belongs to another user; use another client id", fault.Quote(clientID), group.Name)
	}
	return client, nil
}

func (f *FSM) checkRoomForClients(group *statepb.Group, added int) error {
	const wayOut = "stop some, or take out dead ones with `ferry group forget --client` or a shorter --broadcast-timeout"
	if count := f.audience.count(group.Id); count+added > clientsInGroup {
		return fault.New(apipb.Code_LIMIT_REACHED, "broadcast group %q would have %d clients, and the limit is %d; "+wayOut, group.Name, count+added, clientsInGroup)
	}
	if count := len(f.audience.byID); count+added > clientsInCluster {
		return fault.New(apipb.Code_LIMIT_REACHED, "broadcast groups would have %d clients in all, and the limit is %d; "+wayOut, count+added, clientsInCluster)
	}
	return nil
}

func (f *FSM) addClient(group *statepb.Group, clientID, user string) *broadcastClient {
	client := &broadcastClient{activeClock: f.root.Clock, BroadcastClient: &statepb.BroadcastClient{
		Id: f.newID(), GroupId: group.Id, ClientId: clientID, User: user,
		JoinedMs: f.root.StampMs, Since: &statepb.Moment{Clock: f.root.Clock, Position: f.log.Load().End()},
	}}
	f.audience.put(client)
	return client
}

// clientOrAdd also gives a client that belongs to nobody to the first user that calls for it.
func (f *FSM) clientOrAdd(group *statepb.Group, clientID, user string) (client *broadcastClient, added bool, err error) {
	if client, err = f.findClient(group, clientID, user); err != nil {
		return nil, false, err
	} else if client == nil {
		return f.addClient(group, clientID, user), true, nil
	}
	if client.activeClock = f.root.Clock; client.User == "" && user != "" {
		client.User = user
		f.audience.put(client)
	}
	return client, false, nil
}

func (f *FSM) join(command *statepb.Join) error {
	group, _ := f.catalog.groups.Get(command.Group)
	if !group.GetConfig().GetBroadcast() {
		return nil
	}
	client, added, err := f.clientOrAdd(group, command.ClientId, command.User)
	if err != nil {
		return err
	}
	if since := command.Since; added && since != nil && since.Clock <= f.root.Clock+1 {
		// One that comes back has had what followed its first route query.
		if _, left := f.recent.Get(departedKey(client)); !left {
			client.Since = since
		}
	}
	client.Heartbeats = client.Heartbeats || command.Heartbeats
	f.audience.put(client)
	return nil
}

// clientCursor returns the cursor for a poll of a broadcast group, which may be its client's first.
func (f *FSM) clientCursor(topic *statepb.Topic, group *statepb.Group, poll *statepb.Lease) (*queue.Cursor, error) {
	if poll.SharedId {
		return nil, errSharedID
	}
	client, added, err := f.clientOrAdd(group, poll.Holder, poll.User)
	if err != nil {
		return nil, err
	}
	if cursor := f.queues.Cursor(client.Id, topic.Id); cursor != nil {
		return cursor, nil
	}
	if err := f.checkRoomForClientCursor(group, topic); err != nil {
		return nil, err
	}
	start := f.queues.Index(topic.Id).Next()
	if !added {
		start, err = f.startOf(client, topic)
		f.keyed.Fail(err)
	}
	f.queues.Tie(group.Id, topic.Id)
	return f.queues.CreateCursorAt(client.Id, topic.Id, start, false), nil
}

func (f *FSM) checkRoomForClientCursor(group *statepb.Group, topic *statepb.Topic) error {
	if f.queues.Tied(group.Id, topic.GetId()) {
		return f.checkRoomForCursors(1)
	}
	return f.checkRoomForCursors(2)
}

// startOf is where a client starts in a topic: at what came after it joined, since a
// client need not name its topics before it polls them.
func (f *FSM) startOf(client *broadcastClient, topic *statepb.Topic) (uint64, error) {
	joined, err := f.queues.Index(topic.Id).SearchSince(client.Since)
	forgotten, _ := f.queues.Start(client.GroupId, topic.Id)
	left, _ := f.queues.Start(client.Id, topic.Id)
	return max(joined, forgotten, left), err
}

// cursorsIn returns a group's cursor in a topic or, for a broadcast group, those of its
// clients in order of client id. A client id that is not empty narrows them to one.
func (f *FSM) cursorsIn(group *statepb.Group, topic uint64, clientID string) (cursors []*queue.Cursor) {
	add := func(id uint64) {
		if cursor := f.queues.Cursor(id, topic); cursor != nil {
			cursors = append(cursors, cursor)
		}
	}
	if clientID == "" {
		add(group.Id)
		for _, client := range f.audience.of(group.Id) {
			add(client.Id)
		}
	} else if client := f.audience.get(group.Id, clientID); client != nil {
		add(client.Id)
	}
	return cursors
}

// clientCursors is cursorsIn for a command that needs some client to act on.
func (f *FSM) clientCursors(group *statepb.Group, topic *statepb.Topic, clientID string) ([]*queue.Cursor, error) {
	switch cursors := f.cursorsIn(group, topic.Id, clientID); {
	case !group.Config.GetBroadcast():
		return nil, errNotBroadcast(group)
	case len(cursors) > 0:
		return cursors, nil
	case clientID != "":
		return nil, fault.New(apipb.Code_NOT_FOUND, "group %q has no client %s that reads topic %q; see `ferry group describe %s`",
			group.Name, fault.Quote(clientID), topic.Name, group.Name)
	}
	return nil, fault.New(apipb.Code_FAILED_PRECONDITION,
		"no client of broadcast group %q reads topic %q now, and only its clients have a place there; start one first", group.Name, topic.Name)
}

func errNotBroadcast(group *statepb.Group) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION, "group %q is no broadcast group, so its clients share one place; name no client", group.Name)
}

var errSharedID = fault.New(apipb.Code_BAD_REQUEST, "a broadcast group keeps a place for each client; give a client id that no other process uses")

func errNoLite(group string) error {
	return fault.New(apipb.Code_FAILED_PRECONDITION,
		"group %q cannot both broadcast and subscribe to lite topics; use another group, or an ordinary consumer, which reads all of a topic", group)
}

// removeClient returns how many messages the client had not finished.
func (f *FSM) removeClient(client *broadcastClient) (unfinished uint64) {
	for cursor := range f.queues.CursorsOf(client.Id) {
		unfinished += cursor.Backlog()
		f.changed(cursor.Topic, cursor.Group)
	}
	f.queues.DeleteClient(client.Id)
	f.audience.remove(client)
	return unfinished
}

// dropClient removes a client that has gone, and tells the operator what it misses.
func (f *FSM) dropClient(client *broadcastClient, why string) {
	unfinished := f.removeClient(client)
	f.recent.Put(departedKey(client), nil, f.root.Clock)
	f.metrics.BroadcastDepartures.WithLabelValues(why).Inc()
	f.metrics.BroadcastDropped.WithLabelValues(why).Add(float64(unfinished))
	if why == leftBySilence {
		f.silentLog.note(func() []any {
			return []any{"group", f.catalog.groupsByID[client.GroupId].Name, "client", fault.Quote(client.ClientId), "unfinished", unfinished}
		})
	}
}

func departedKey(client *broadcastClient) kv.Key {
	return kv.Key("B").Uint(client.GroupId, filter.Hash(client.ClientId))
}

// checkBroadcast refuses a change to a group, which may be nil, that contradicts
// broadcast or would lose a backlog.
func (f *FSM) checkBroadcast(group *statepb.Group, request *apipb.GroupRequest, connected []*statepb.Connected) error {
	old, change := group.GetConfig(), cmp.Or(request.Config, &apipb.GroupConfig{})
	broadcast := *cmp.Or(change.Broadcast, new(old.GetBroadcast()))
	switch {
	case !broadcast && change.BroadcastTimeoutMs != nil && *change.BroadcastTimeoutMs != old.GetBroadcastTimeoutMs():
		return fault.New(apipb.Code_BAD_REQUEST, "group %q is no broadcast group, so --broadcast-timeout would do nothing; add --broadcast", request.Name)
	case broadcast && (change.GetLiteParent() != "" || old.GetLiteParent() != ""):
		return errNoLite(request.Name)
	case broadcast && change.StartLatest != nil && !*change.StartLatest:
		return fault.New(apipb.Code_BAD_REQUEST,
			"a client of a broadcast group starts where it connects; leave out --start earliest, and replay with `ferry group reset` once it runs")
	case group == nil || broadcast == old.GetBroadcast():
		return nil
	}
	var backlog, filters uint64
	byTopic := f.cursorsByTopic(group)
	for _, cursors := range byTopic {
		backlog, filters = backlog+backlogOf(cursors), max(filters, uint64(len(filtersOf(cursors))))
	}
	if filters > limits.Filters {
		return fault.New(apipb.Code_LIMIT_REACHED, "the clients of group %q use %d filters on one topic, and without --broadcast the limit is %d; use other groups for some",
			group.Name, filters, limits.Filters)
	}
	if backlog > 0 {
		return fault.New(apipb.Code_FAILED_PRECONDITION,
			"group %[1]q has a backlog of %[2]d, which a change of --broadcast would lose; repeat this once its consumers have caught up, "+
				"or give the backlog up with `ferry group reset %[1]s --topic TOPIC --to latest`", group.Name, backlog)
	}
	if !broadcast {
		return nil
	}
	cursors := 0
	for _, consumer := range connected {
		cursors += len(f.topicsOf(consumer, maps.Keys(byTopic)))
	}
	return cmp.Or(f.checkRoomForClients(group, len(connected)), f.checkRoomForCursors(cursors))
}

// topicsOf returns those of its group's topics that a consumer may read.
func (f *FSM) topicsOf(consumer *statepb.Connected, tied iter.Seq[uint64]) []uint64 {
	return slices.DeleteFunc(slices.Collect(tied), func(topic uint64) bool {
		return len(consumer.Topics) > 0 && !slices.Contains(consumer.Topics, f.catalog.topicsByID[topic].Name)
	})
}

// filtersOf returns each filter that some cursors remember, once, in their order.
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

// forgetForClient drops one client's place in a topic. If it polls that again, it starts here.
func (f *FSM) forgetForClient(topic *statepb.Topic, group *statepb.Group, clientID string) error {
	cursors, err := f.clientCursors(group, topic, clientID)
	if err != nil {
		return err
	}
	cursor := cursors[0]
	f.metrics.BroadcastDropped.WithLabelValues(leftATopic).Add(float64(cursor.Backlog()))
	f.queues.ForgetCursor(cursor)
	f.queues.SkipExisting(cursor.Group, topic.Id)
	f.changed(topic.Id, cursor.Group)
	return nil
}

// beginBroadcast turns the cursors of a group that has no backlog into ties.
func (f *FSM) beginBroadcast(group *statepb.Group) {
	for cursor := range f.queues.CursorsOf(group.Id) {
		f.queues.Tie(group.Id, cursor.Topic)
		f.queues.ForgetCursor(cursor)
	}
	f.queues.SetStart(group.Id, false)
	f.broadcasts.Store(group.Name, nil)
	f.changed(0, 0)
}

// disband takes all clients out of a group that is deleted, or no longer a broadcast one.
func (f *FSM) disband(group *statepb.Group) {
	for _, client := range f.audience.of(group.Id) {
		f.removeClient(client)
	}
	f.broadcasts.Delete(group.Name)
}

// endBroadcast undoes beginBroadcast.
func (f *FSM) endBroadcast(group *statepb.Group) {
	for topic, cursors := range f.cursorsByTopic(group) {
		shared := f.queues.CreateCursorAt(group.Id, topic, f.queues.Index(topic).Next(), false)
		// Otherwise the first poll would pass over what only another consumer wants.
		for _, selection := range filtersOf(cursors) {
			shared.Remember(selection, f.root.Clock, queue.GroupFilterMillis)
		}
		f.queues.Untie(group.Id, topic)
	}
	f.disband(group)
	f.queues.SetStart(group.Id, false)
	f.queues.SetStart(group.Id, group.Config.GetStartLatest())
}
