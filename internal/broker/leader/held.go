package leader

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/internal/pb/forwardpb"
	"github.com/ferrymq/ferry/internal/pb/statepb"
)

// CountHeld counts the messages that each of some consumers holds.
func (l *Leader) CountHeld(_ context.Context, request *forwardpb.HeldRequest) (_ *forwardpb.HeldCounts, err error) {
	if request.Topic != "" {
		_, err = l.fsm.Query().TopicID(request.Topic)
	}
	if err == nil && request.Group != "" {
		_, err = l.fsm.Query().Holding(request.Group, l.shard.Now())
	}
	if err != nil {
		return nil, err
	}
	held, err := l.fsm.Query().Held(request.Consumers, l.shard.Now(), l.queueReader.holders.pullers.of)
	return &forwardpb.HeldCounts{Held: held}, err
}

// pullers remembers which classic consumer last pulled or committed each queue, since the
// leases name only the queue.
type pullers struct {
	mu       sync.Mutex
	last     map[holderKey]*puller
	prunedAt time.Time
}

type puller struct {
	clientID string
	at       time.Time
}

func (p *pullers) heard(queue *statepb.GroupQueue, holder string) {
	if queue.ClientId == "" || holder == "" {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if now.Sub(p.prunedAt) >= lapseTimeout {
		p.prunedAt = now
		maps.DeleteFunc(p.last, func(_ holderKey, last *puller) bool { return now.Sub(last.at) >= 2*lapseTimeout })
	}
	if last := p.last[holderKey{queue.Group, queue.Topic, holder}]; last != nil && last.clientID == queue.ClientId {
		last.at = now
		return
	}
	if p.last == nil {
		p.last = make(map[holderKey]*puller)
	}
	p.last[holderKey{strings.Clone(queue.Group), strings.Clone(queue.Topic), holder}] = &puller{strings.Clone(queue.ClientId), now}
}

// of returns "" for a queue that nobody has read lately.
func (p *pullers) of(group, topic, holder string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := p.last[holderKey{group, topic, holder}]; last != nil {
		return last.clientID
	}
	return ""
}

// addUnheard completes a group's consumers, of which the sessions have only those that have lately
// called this leader. A new leader takes a lease as a sign of life, as it does before it ends one.
func (g *groupMembers) addUnheard(group *apipb.Group) error {
	newLeader := g.sessions.silence("", "") < sessionTimeout && group.CreatedMs < g.startedMs && len(group.Topics) > 0
	if newLeader {
		group.Unheard = apipb.Unheard_UNHEARD_NEW_LEADER
	}
	if group.Config.GetBroadcast() {
		for _, client := range group.BroadcastClients {
			if !newLeader && len(group.ClientIds) == 0 && !g.sessions.hasGone(group.Name, client.ClientId) &&
				slices.ContainsFunc(client.Topics, func(read *apipb.Progress) bool { return read.InFlight > 0 }) {
				group.Unheard = apipb.Unheard_UNHEARD_BUSY
			}
		}
		return nil
	}
	if group.InFlight == 0 || !newLeader && len(group.ClientIds) > 0 {
		return nil
	}
	holding, err := g.fsm.Query().Holding(group.Name, g.shard.Now())
	for id := range holding {
		switch {
		case g.sessions.hasGone(group.Name, id):
		case !newLeader:
			group.Unheard = apipb.Unheard_UNHEARD_BUSY
		case id != "":
			group.ClientIds = append(group.ClientIds, id)
		}
	}
	slices.Sort(group.ClientIds)
	group.ClientIds = slices.Compact(group.ClientIds)
	return err
}

// hasGone reports whether a consumer has unregistered, or lost its connection and not come back.
func (s *sessions) hasGone(group, id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byGroup[group][id].expired()
}
