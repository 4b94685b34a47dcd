package plan

import (
	"slices"

	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// Roster is a group's classic members at one moment.
type Roster struct {
	Group string
	// Members is in order of client id, and must not be changed.
	Members []*statepb.Consumer
	// UnchangedMillis is the time since a member last joined, changed or left.
	UnchangedMillis int64
	// Idle lists, in order, the topics in which the group has a backlog that its members do not
	// finish, as they all broadcast. It is kept, since a consumer that is down may still want it.
	Idle []string
}

// Member returns one member, or nil.
func (r Roster) Member(clientID string) *statepb.Consumer { return roster.Find(r.Members, clientID) }

// Roster returns a group's roster, which is empty if the group does not exist.
func (p *Planner) Roster(name string, now int64) (Roster, error) {
	return state.Read(p.guard.ReadOnly(), func(v *state.View) (Roster, error) {
		if group, exists := v.Catalog.Groups.Get(name); exists {
			return rosterOf(v, group, v.ClockAt(now)), nil
		}
		return Roster{Group: name}, nil
	})
}

// Rosters returns the roster of each group that has members.
func (p *Planner) Rosters(now int64) ([]Roster, error) {
	return state.Read(p.guard.ReadOnly(), func(v *state.View) (all []Roster, _ error) {
		for _, id := range v.Roster.Groups() {
			all = append(all, rosterOf(v, v.Catalog.GroupsByID[id], v.ClockAt(now)))
		}
		return all, nil
	})
}

func rosterOf(v *state.View, group *statepb.Group, clock int64) Roster {
	r := Roster{Group: group.Name, Members: v.Roster.Members(group.Id), UnchangedMillis: clock - v.Roster.ChangedClock(group.Id)}
	if !v.Roster.OnlyBroadcasts(group.Id) {
		return r
	}
	for cursor := range v.Queues.CursorsOf(group.Id) {
		if cursor.Backlog() > 0 && v.Queues.HasTie(group.Id, cursor.Topic) {
			r.Idle = append(r.Idle, v.Catalog.TopicsByID[cursor.Topic].Name)
		}
	}
	slices.Sort(r.Idle)
	return r
}

// Reads reports whether a group has its shared cursor in a topic.
func (p *Planner) Reads(topic, group string) bool {
	reads, _ := state.Read(p.guard.ReadOnly(), func(v *state.View) (bool, error) { // If this fails, storage has, and the process is ending.
		t, _ := v.Catalog.Topics.Get(topic)
		g, _ := v.Catalog.Groups.Get(group)
		return v.Queues.Cursor(g.GetId(), t.GetId()) != nil, nil
	})
	return reads
}

// JoinChanges reports whether a heartbeat would change anything, or refuses it as its command would.
func (p *Planner) JoinChanges(join *statepb.JoinRoster) (bool, error) {
	return state.Read(p.guard.ReadOnly(), func(v *state.View) (bool, error) {
		member, err := v.CheckJoin(join)
		return err == nil && v.JoinChanges(member), err
	})
}

// LockChanges reports whether a command would lock, renew or unlock anything, or refuses it.
func (p *Planner) LockChanges(command *statepb.LockQueues) (bool, error) {
	return state.Read(p.guard.ReadOnly(), func(v *state.View) (bool, error) {
		_, queues, err := v.Lockable(command)
		return len(queues) > 0, err
	})
}

// LocksExpire reports whether a command would free any lock.
func (p *Planner) LocksExpire(command *statepb.ExpireLocks) (bool, error) {
	return state.Read(p.guard.ReadOnly(), func(v *state.View) (bool, error) { return len(v.Roster.Expired(command, 1)) > 0, nil })
}

// LocksByClient counts the locks that each client holds in a group.
func (p *Planner) LocksByClient(name string) (map[string]uint32, error) {
	return state.Read(p.guard.ReadOnly(), func(v *state.View) (map[string]uint32, error) {
		group, _ := v.Catalog.Groups.Get(name)
		return v.Roster.LocksByClient(group.GetId()), nil
	})
}

// ResetsOnlyBroadcasters reports whether a reset is for classic consumers that keep their own
// offsets, and for nothing in the state. Applying it would give their group a backlog.
func (p *Planner) ResetsOnlyBroadcasters(reset *apipb.ResetRequest) (bool, error) {
	return state.Read(p.guard.ReadOnly(), func(v *state.View) (only bool, _ error) {
		topic, group, err := v.Catalog.Pair(reset.Topic, reset.Group)
		if err != nil || len(v.CursorsIn(group, topic.Id, reset.ClientId)) > 0 {
			return false, err
		}
		for _, member := range v.Roster.Members(group.Id) {
			if roster.SubscriptionTo(member, topic.Name) != nil && (reset.ClientId == "" || reset.ClientId == member.ClientId) {
				if only = !roster.Shares(member); !only {
					break
				}
			}
		}
		return only, nil
	})
}
