package plan

import (
	"time"

	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
	"github.com/ferrymq/ferry/internal/refusal"
)

// Only the leader hears the heartbeats and empty polls of broadcast clients, so only the
// leader can say which have gone.

// Membership is what a group knows of a client.
type Membership struct {
	// Broadcast says that the group is a broadcast group.
	Broadcast bool
	// Joined says that the client has a place in it, and Heartbeats that the client sends heartbeats.
	Joined, Heartbeats bool
}

// Membership looks a client up, and refuses a user that may not act for it.
func (p *Planner) Membership(groupName, clientID, user string) (Membership, error) {
	if !p.catalog.IsBroadcast(groupName) {
		return Membership{}, nil
	}
	return state.Inspect(p.guard, func(s *state.State) (Membership, error) {
		group, _ := s.Catalog.Groups.Get(groupName)
		if !group.GetConfig().GetBroadcast() {
			return Membership{}, nil
		}
		if s.Clients.Get(group.Id, clientID) == nil {
			return Membership{Broadcast: true}, nil
		}
		client, err := s.Clients.Find(group, clientID, user)
		return Membership{Broadcast: true, Joined: true, Heartbeats: err == nil && client.Heartbeats}, err
	})
}

// Moment returns the boundary between what this replica has applied and whatever follows.
// A client that joins at it gets exactly what follows.
func (p *Planner) Moment(now int64) (*statepb.Moment, error) {
	return state.Inspect(p.guard, func(s *state.State) (*statepb.Moment, error) {
		// One more than the last entry's clock leaves out the timers which that entry fired.
		return &statepb.Moment{Clock: min(s.ClockAt(now), s.Root.Clock+1), Position: s.Log().End()}, nil
	})
}

// MomentByTime is Moment for a replica that may be behind. It is only as exact as the time.
func (p *Planner) MomentByTime(now int64) (*statepb.Moment, error) {
	return state.Inspect(p.guard, func(s *state.State) (*statepb.Moment, error) { return &statepb.Moment{Clock: s.ClockAt(now)}, nil })
}

// CheckRoomToJoin refuses a new client of a group as its join command would.
func (p *Planner) CheckRoomToJoin(groupName string) error {
	_, err := state.Inspect(p.guard, func(s *state.State) (any, error) {
		group, err := s.Catalog.Group(groupName)
		if err != nil {
			return nil, err
		}
		return nil, s.Clients.CheckRoom(group, 1)
	})
	return err
}

// Removal returns the command that takes a client out of a broadcast group.
func (p *Planner) Removal(request *apipb.LeaveRequest) (*statepb.Leave, error) {
	return state.Inspect(p.guard, func(s *state.State) (*statepb.Leave, error) {
		group, err := s.Catalog.Group(request.Group)
		switch {
		case err != nil:
			return nil, err
		case !group.Config.GetBroadcast():
			return nil, refusal.NotBroadcast(group.Name)
		case s.Clients.Get(group.Id, request.ClientId) == nil:
			return nil, refusal.ClientNotFound(group.Name, request.ClientId)
		}
		client, err := s.Clients.Find(group, request.ClientId, request.User)
		if err != nil {
			return nil, err
		}
		return leaveOf(client.Id, client.ClientId, true), nil
	})
}

// TopicsOf lists the topics in which a broadcast client has a cursor, and gives its group's timeout.
func (p *Planner) TopicsOf(groupName, clientID string) (topics []string, timeout time.Duration, err error) {
	topics, err = state.Inspect(p.guard, func(s *state.State) (topics []string, _ error) {
		group, _ := s.Catalog.Groups.Get(groupName)
		if client := s.Clients.Get(group.GetId(), clientID); client != nil {
			timeout = timeoutOf(group)
			for cursor := range s.Queues.CursorsOf(client.Id) {
				topics = append(topics, s.Catalog.TopicsByID[cursor.Topic].Name)
			}
		}
		return topics, nil
	})
	return topics, timeout, err
}

func timeoutOf(group *statepb.Group) time.Duration {
	return time.Duration(group.Config.GetBroadcastTimeoutMs()) * time.Millisecond
}

// BroadcastTimeouts returns the timeout of each broadcast group that has a client.
func (p *Planner) BroadcastTimeouts() (map[string]time.Duration, error) {
	return state.Inspect(p.guard, func(s *state.State) (map[string]time.Duration, error) {
		timeouts := make(map[string]time.Duration)
		for id := range s.Clients.Groups() {
			group := s.Catalog.GroupsByID[id]
			timeouts[group.Name] = timeoutOf(group)
		}
		return timeouts, nil
	})
}

// QuietClient is what the state knows of a broadcast client's silence.
type QuietClient struct {
	Group, ClientID string
	// Timeout is the group's, and Idle the time since the last command that this replica saw from the client.
	Timeout, Idle time.Duration
	Heartbeats    bool
}

// SilentClients returns the ids of the broadcast clients that gone picks, up to what one
// cleanup command can drop.
func (p *Planner) SilentClients(now int64, gone func(QuietClient) bool) ([]uint64, error) {
	return state.Inspect(p.guard, func(s *state.State) (ids []uint64, _ error) {
		rows := 0
		for id, client := range s.Clients.ByID {
			group, idle := s.Catalog.GroupsByID[client.GroupId], time.Duration(s.ClockAt(now)-client.ActiveClock)*time.Millisecond
			if !gone(QuietClient{Group: group.Name, ClientID: client.ClientId, Timeout: timeoutOf(group), Idle: idle, Heartbeats: client.Heartbeats}) {
				continue
			}
			ids, rows = append(ids, id), rows+1
			for range s.Queues.CursorsOf(id) {
				rows++
			}
			if rows >= state.CleanupRows {
				break
			}
		}
		return ids, nil
	})
}
