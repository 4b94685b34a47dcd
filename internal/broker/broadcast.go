package broker

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ferrymq/ferry/fsm"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/limits"
	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// The range of a group's --broadcast-timeout.
const (
	shortestSilence = time.Second
	longestSilence  = 7 * 24 * time.Hour
)

var leaveGroupMethod = define("leave-group", (*tenure).leaveGroup)

func checkBroadcastTimeout(config *apipb.GroupConfig) error {
	if config == nil || config.BroadcastTimeoutMs == nil {
		return nil
	}
	return limits.CheckMillis(apipb.Code_BAD_REQUEST, "broadcast-timeout", *config.BroadcastTimeoutMs, shortestSilence, longestSilence)
}

// LeaveGroup takes a client out of a broadcast group.
func (b *Broker) LeaveGroup(ctx context.Context, request *apipb.LeaveRequest) (*apipb.Empty, error) {
	if err := cmp.Or(limits.CheckGroup(request.Group), limits.CheckClientID(request.ClientId)); err != nil {
		return nil, err
	}
	known, _ := b.fsm.Membership(request.Group, request.ClientId, "")
	tries := 0
	response, err := leaveGroupMethod.callAdjusting(ctx, b, request, func(*route) { tries++ })
	if fault.CodeOf(err) == apipb.Code_NOT_FOUND && known.Joined && tries > 1 {
		return &apipb.Empty{}, nil // An earlier try did it, and its answer was lost.
	}
	return response, err
}

func (t *tenure) leaveGroup(ctx context.Context, _ []byte, request *apipb.LeaveRequest) (*apipb.Empty, error) {
	leave, err := t.fsm.Removal(request)
	if err != nil {
		return nil, err
	}
	t.clients.left(request.Group, request.ClientId, true)
	_, err = t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Leave{Leave: leave}})
	return &apipb.Empty{}, err
}

// join gives a client its place in a broadcast group, or notes that it sends heartbeats.
func (t *tenure) join(ctx context.Context, join *statepb.Join, known fsm.Membership) (err error) {
	if !known.Broadcast || join.ClientId == "" || known.Joined && (known.Heartbeats || !join.Heartbeats) {
		return nil
	}
	if !known.Joined {
		// Or a full group would cost a write for each heartbeat.
		if err = t.fsm.CheckRoomToJoin(join.Group); err == nil {
			join.Since, err = t.arrivalOf(ctx, join.ClientId)
		}
	}
	if err == nil {
		_, err = t.cluster.Propose(ctx, &statepb.Command{Kind: &statepb.Command_Join{Join: join}})
	}
	return err
}

// connectedTo lists the consumers that a group takes along as it becomes a broadcast one.
func (t *tenure) connectedTo(name string) (connected []*statepb.Connected, _ error) {
	group, err := t.fsm.Group(name, t.cluster.Now())
	if err != nil || group.Config.GetBroadcast() {
		return nil, nil // Apply has the last word on both.
	}
	// A group that was read under an earlier leader may have consumers that this one has yet to hear from.
	if left := listedFor - t.clients.silence("", ""); left > 0 && group.CreatedMs < t.beganMs && len(group.Topics) > 0 {
		return nil, fault.New(apipb.Code_FAILED_PRECONDITION,
			"the leader is new, and a consumer of group %q that it has not heard from yet would miss messages; repeat this in %s", name, left.Truncate(time.Second)+time.Second)
	}
	for _, id := range t.clients.of(name) {
		t.clients.note(name, id, func(h *habits) {
			consumer := &statepb.Connected{ClientId: id}
			if len(h.filters) < habitTopics {
				consumer.Topics = slices.Sorted(maps.Keys(h.filters))
			}
			if !h.sharedID {
				connected = append(connected, consumer)
			}
		})
	}
	return connected, nil
}

// dropUnsubscribed ends a client's place in each topic that it does not name, and has not polled
// for its group's timeout. Nobody else would finish that backlog. The client names its topics
// every few minutes, which makes up for a failure here.
func (t *tenure) dropUnsubscribed(ctx context.Context, presence *apipb.Presence) {
	topics, timeout, _ := t.fsm.TopicsOf(presence.Group, presence.ClientId)
	polledBy := t.cluster.Now() - (timeout + limits.LongestPoll).Milliseconds()
	for _, topic := range topics {
		idle := false
		t.clients.note(presence.Group, presence.ClientId, func(h *habits) {
			if at := h.polledMs[topic]; at != nil {
				idle = *at <= polledBy
			} else {
				idle = t.beganMs <= polledBy && len(h.filters) < habitTopics
			}
		})
		if idle && !slices.Contains(presence.Subscribed.Topics, topic) {
			forget := &apipb.ForgetRequest{Group: presence.Group, Topic: topic, ClientId: presence.ClientId}
			_, _ = t.cluster.Propose(ctx, &statepb.Command{Term: t.term, Kind: &statepb.Command_Forget{Forget: forget}})
		}
	}
}

// awaitPlace is Presence for a client that is starting. It would miss what is sent before
// it has a place, so this waits out an election.
func (b *Broker) awaitPlace(ctx context.Context, presence *apipb.Presence) error {
	for {
		_, err := presenceMethod.call(ctx, b, presence)
		if !fault.Transient(err) && fault.CodeOf(err) != apipb.Code_OVERLOADED {
			return err
		}
		select {
		case <-time.After(releasePeriod):
		case <-ctx.Done():
			return err
		case <-b.ctx.Done():
			return errStopping
		}
	}
}

// describeSilence adds what only the leader has heard of a broadcast group's clients. One
// that has lost its place is no longer listed, however lately it called.
func (t *tenure) describeSilence(group *apipb.Group) {
	placed := make(map[string]bool)
	for _, client := range group.BroadcastClients {
		placed[client.ClientId] = true
		client.SilentMs = min(client.SilentMs, t.clients.silence(group.Name, client.ClientId).Milliseconds())
	}
	if group.Config.GetBroadcast() {
		group.ClientIds = slices.DeleteFunc(group.ClientIds, func(id string) bool { return !placed[id] })
	}
}

// silence is for how long a client has not been heard from, at least.
func (c *clients) silence(group, id string) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.silenceOf(c.byGroup[group][id])
}

func (c *clients) silenceOf(who *client) time.Duration {
	switch {
	case who == nil:
		return time.Since(c.completeSince)
	case who.calls > 0:
		return 0
	}
	return time.Since(who.lastHeard)
}

// losesPlace reports whether a broadcast client has gone.
func (c *clients) losesPlace(quiet fsm.QuietClient) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	who, timeout := c.byGroup[quiet.Group][quiet.ClientID], quiet.Timeout
	if who != nil && who.saidFarewell { // A poll that was under way has given it a place again.
		return who.calls == 0
	}
	if quiet.Heartbeats && !who.lapsed() { // A live one is this quiet between two heartbeats.
		timeout = max(timeout, listedFor)
	}
	return min(c.silenceOf(who), quiet.Idle) >= timeout
}

// justLeft reports whether a client has said farewell so lately that a heartbeat may be from before.
func (c *clients) justLeft(group, id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := c.byGroup[group][id]
	return who != nil && who.saidFarewell && time.Since(who.goneAt) < overtakenFor
}
