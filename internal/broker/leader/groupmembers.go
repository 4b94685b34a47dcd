package leader

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm/plan"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// groupMembers proposes the commands by which consumers join and leave groups. Only a
// broadcast group has members in the replicated state.
type groupMembers struct {
	*term
	sessions *sessions
	// unregistering serialises the Leave commands of consumers that shut down.
	unregistering sync.Mutex
}

// join makes a client a member of a broadcast group, or notes that a member sends heartbeats.
func (g *groupMembers) join(ctx context.Context, join *statepb.Join, current plan.Membership) (err error) {
	if !current.Broadcast || join.ClientId == "" || current.Joined && (current.Heartbeats || !join.Heartbeats) {
		return nil
	}
	if !current.Joined {
		// Without this check, a full group would cost a write for each heartbeat.
		if err = g.fsm.Plan().CheckRoomToJoin(join.Group); err == nil {
			join.Since, err = g.arrivalOf(ctx, join.ClientId)
		}
	}
	if err == nil {
		_, err = g.shard.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Join{Join: join}})
	}
	return err
}

// arrivalOf returns the moment of a client's first route query to any node, or else the present moment.
func (g *groupMembers) arrivalOf(ctx context.Context, clientID string) (*statepb.Moment, error) {
	earliest, err := g.fsm.Plan().Moment(g.shard.Now())
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	g.onEveryNode(func(node *apipb.Member) {
		since := g.nodes.Arrival(ctx, node, &forwardpb.ClientOnShard{ClientId: clientID, Shard: g.shardID()}).GetSince()
		mu.Lock()
		defer mu.Unlock()
		if since != nil && cmp.Or(cmp.Compare(since.Clock, earliest.Clock), cmp.Compare(since.Position, earliest.Position)) < 0 {
			earliest = since
		}
	})
	if ctx.Err() != nil { // Some node's answer may have been cut off.
		return nil, ErrNotLeader
	}
	return earliest, nil
}

// unregister ends the leases, subscriptions and membership of a consumer that has shut down.
// If the command fails, the session timeout ends them.
func (g *groupMembers) unregister(gone *apipb.Presence) {
	if leave, _ := g.fsm.Plan().Unregister(gone.Group, gone.ClientId, gone.Presumed); leave != nil {
		// The command is tiny and its work is not, so those of a whole fleet must not share an entry.
		g.unregistering.Lock()
		defer g.unregistering.Unlock()
		g.proposeOwn(&statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}})
	}
}

// connectedTo lists the consumers that become members when a group becomes a broadcast group.
func (g *groupMembers) connectedTo(name string) (connected []*statepb.Connected, _ error) {
	group, err := g.fsm.Query().Group(name, g.shard.Now())
	if err != nil || group.Config.GetBroadcast() {
		return nil, nil // Apply decides both cases.
	}
	// A group that was read under an earlier leader may have consumers that this leader has not heard from yet.
	if left := sessionTimeout - g.sessions.silence("", ""); left > 0 && group.CreatedMs < g.startedMs && len(group.Topics) > 0 {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION,
			"the leader is new, and a consumer of group %q that it has not heard from yet would miss messages; repeat this in %s", name, left.Truncate(time.Second)+time.Second)
	}
	return g.heardFrom(name), nil
}

// heardFrom lists the consumers of a group that have called this leader.
func (g *groupMembers) heardFrom(name string) (connected []*statepb.Connected) {
	for _, id := range g.sessions.liveIDs(name) {
		g.sessions.withProfile(name, id, func(p *profile) {
			consumer := &statepb.Connected{ClientId: id}
			if !p.full() {
				consumer.Topics = slices.Sorted(maps.Keys(p.polls))
			}
			if !p.sharedID {
				connected = append(connected, consumer)
			}
		})
	}
	return connected
}

// dropUnsubscribed drops a member's cursor in each topic that it no longer names, and has not polled
// for its group's timeout, since nobody else would finish that backlog. The client names its topics
// every few minutes, so a failure here is retried then.
func (g *groupMembers) dropUnsubscribed(ctx context.Context, presence *apipb.Presence) {
	topics, timeout, _ := g.fsm.Plan().TopicsOf(presence.Group, presence.ClientId)
	cutoff := g.shard.Now() - (timeout + limits.LongestPoll).Milliseconds()
	for _, topic := range topics {
		idle := false
		g.sessions.withProfile(presence.Group, presence.ClientId, func(p *profile) {
			if last := p.polls[topic]; last != nil {
				idle = last.atMs <= cutoff
			} else {
				idle = g.startedMs <= cutoff && !p.full()
			}
		})
		if idle && !slices.Contains(presence.Subscribed.Topics, topic) {
			forget := &apipb.ForgetRequest{Group: presence.Group, Topic: topic, ClientId: presence.ClientId}
			_, _ = g.shard.Propose(ctx, &statepb.Command{Term: g.number, Kind: &statepb.Command_Forget{Forget: forget}})
		}
	}
}

// describe adds what only the leader knows of a group's consumers. A client that is no longer
// a member of a broadcast group is not listed, however recently it called.
func (g *groupMembers) describe(group *apipb.Group) {
	group.ClientIds = g.sessions.liveIDs(group.Name)
	isMember := make(map[string]bool)
	for _, client := range group.BroadcastClients {
		isMember[client.ClientId] = true
		client.SilentMs = min(client.SilentMs, g.sessions.silence(group.Name, client.ClientId).Milliseconds())
	}
	if group.Config.GetBroadcast() {
		group.ClientIds = slices.DeleteFunc(group.ClientIds, func(id string) bool { return !isMember[id] })
	}
}
