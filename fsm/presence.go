package fsm

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// What the leader asks about the clients of broadcast groups. It alone hears their
// heartbeats and empty polls, so it alone can say which have gone.

// Membership is what a group knows of a client.
type Membership struct {
	// Broadcast says that the group is a broadcast one.
	Broadcast bool
	// Joined says that it has a place for the client, and Heartbeats that the client sends those.
	Joined, Heartbeats bool
}

// Membership looks a client up, and refuses a user that may not speak for it.
func (f *FSM) Membership(groupName, clientID, user string) (Membership, error) {
	if _, broadcast := f.broadcasts.Load(groupName); !broadcast {
		return Membership{}, nil
	}
	return query(f, func() (Membership, error) {
		group, _ := f.catalog.groups.Get(groupName)
		if !group.GetConfig().GetBroadcast() {
			return Membership{}, nil
		}
		if f.audience.get(group.Id, clientID) == nil {
			return Membership{Broadcast: true}, nil
		}
		client, err := f.findClient(group, clientID, user)
		return Membership{Broadcast: true, Joined: true, Heartbeats: err == nil && client.Heartbeats}, err
	})
}

// Moment returns the point between what this replica has applied, by a cluster time, and
// whatever follows.
func (f *FSM) Moment(now int64) (*statepb.Moment, error) {
	return query(f, func() (*statepb.Moment, error) {
		// One more than the last entry's clock leaves out the timers that it fired.
		return &statepb.Moment{Clock: min(f.clockAt(now), f.root.Clock+1), Position: f.log.Load().End()}, nil
	})
}

// MomentByTime is Moment on a replica that may be behind. It is as exact as the time.
func (f *FSM) MomentByTime(now int64) (*statepb.Moment, error) {
	return query(f, func() (*statepb.Moment, error) { return &statepb.Moment{Clock: f.clockAt(now)}, nil })
}

// CheckRoomToJoin refuses a new client of a group as its join would.
func (f *FSM) CheckRoomToJoin(groupName string) error {
	_, err := query(f, func() (any, error) {
		group, err := f.catalog.group(groupName)
		if err != nil {
			return nil, err
		}
		return nil, f.checkRoomForClients(group, 1)
	})
	return err
}

// Removal returns the command that takes a client out of a broadcast group.
func (f *FSM) Removal(request *apipb.LeaveRequest) (*statepb.Leave, error) {
	return query(f, func() (*statepb.Leave, error) {
		group, err := f.catalog.group(request.Group)
		switch {
		case err != nil:
			return nil, err
		case !group.Config.GetBroadcast():
			return nil, errNotBroadcast(group)
		case f.audience.get(group.Id, request.ClientId) == nil:
			return nil, fault.New(apipb.Code_NOT_FOUND, "group %q has no client %s; see `ferry group describe %s`", group.Name, fault.Quote(request.ClientId), group.Name)
		}
		client, err := f.findClient(group, request.ClientId, request.User)
		if err != nil {
			return nil, err
		}
		return leaveOf(client.Id, client.ClientId, true), nil
	})
}

// TopicsOf lists the topics in which a broadcast client has a place, and gives its group's timeout.
func (f *FSM) TopicsOf(groupName, clientID string) (topics []string, timeout time.Duration, err error) {
	topics, err = query(f, func() (topics []string, _ error) {
		group, _ := f.catalog.groups.Get(groupName)
		if client := f.audience.get(group.GetId(), clientID); client != nil {
			timeout = silenceOf(group)
			for cursor := range f.queues.CursorsOf(client.Id) {
				topics = append(topics, f.catalog.topicsByID[cursor.Topic].Name)
			}
		}
		return topics, nil
	})
	return topics, timeout, err
}

// QuietClient is a broadcast client, as far as the state knows of its silence.
type QuietClient struct {
	Group, ClientID string
	// Timeout is its group's, and Idle the time since its last command that this replica knows of.
	Timeout, Idle time.Duration
	Heartbeats    bool
}

func silenceOf(group *statepb.Group) time.Duration {
	return time.Duration(group.Config.GetBroadcastTimeoutMs()) * time.Millisecond
}

// BroadcastTimeouts returns the timeout of each broadcast group that has a client.
func (f *FSM) BroadcastTimeouts() (map[string]time.Duration, error) {
	return query(f, func() (map[string]time.Duration, error) {
		timeouts := make(map[string]time.Duration, len(f.audience.byGroup))
		for id := range f.audience.byGroup {
			group := f.catalog.groupsByID[id]
			timeouts[group.Name] = silenceOf(group)
		}
		return timeouts, nil
	})
}

// SilentClients returns, for a cleanup command at a cluster time, some of the broadcast
// clients of which gone says so.
func (f *FSM) SilentClients(now int64, gone func(QuietClient) bool) ([]uint64, error) {
	return query(f, func() (ids []uint64, _ error) {
		rows := 0
		for id, client := range f.audience.byID {
			group, idle := f.catalog.groupsByID[client.GroupId], time.Duration(f.clockAt(now)-client.activeClock)*time.Millisecond
			if !gone(QuietClient{Group: group.Name, ClientID: client.ClientId, Timeout: silenceOf(group), Idle: idle, Heartbeats: client.Heartbeats}) {
				continue
			}
			ids, rows = append(ids, id), rows+1
			for range f.queues.CursorsOf(id) {
				rows++
			}
			if rows >= cleanupRows {
				break
			}
		}
		return ids, nil
	})
}

// describeClients lists as many of a group's clients as a reply holds, those with the
// greatest backlog first. Their silence is the time since their last command.
func (f *FSM) describeClients(group *statepb.Group, clock int64) (described []*apipb.BroadcastClient) {
	clients, backlogs := f.audience.of(group.Id), make(map[uint64]uint64)
	for _, client := range clients {
		for cursor := range f.queues.CursorsOf(client.Id) {
			backlogs[client.Id] += cursor.Backlog()
		}
	}
	slices.SortStableFunc(clients, func(a, b *broadcastClient) int { return cmp.Compare(backlogs[b.Id], backlogs[a.Id]) })
	bytes := 0
	for _, client := range clients {
		row := &apipb.BroadcastClient{ClientId: client.ClientId, User: client.User, ConnectedMs: client.JoinedMs, SilentMs: clock - client.activeClock}
		for cursor := range f.queues.CursorsOf(client.Id) {
			progress := f.describeProgress(cursor.Topic, clock, cursor)
			progress.Filters = describeFilters(cursor)
			row.Topics = append(row.Topics, progress)
		}
		slices.SortFunc(row.Topics, func(a, b *apipb.Progress) int { return strings.Compare(a.Topic, b.Topic) })
		if bytes += row.SizeVT(); bytes > limits.ReplyBytes {
			break
		}
		described = append(described, row)
	}
	return described
}
