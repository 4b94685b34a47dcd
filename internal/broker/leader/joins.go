package leader

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/fsm/roster"
	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A heartbeat starts a new group where its consumeFromWhere says. In a split cluster the consumer is
// given its queues once any one shard has that heartbeat, so its first call may reach another before it.

// A frozen node delays a call by its survey's timeout. A poll of several shards waits only 1 s for each.
const (
	positionSurvey = time.Second
	pollSurvey     = 400 * time.Millisecond
	// joinWait is how long one try of a call waits for the heartbeats.
	joinWait = time.Second
)

// awaitJoins returns once a group reads a topic, or no node has a heartbeat for the two that this shard lacks.
func (t *term) awaitJoins(ctx context.Context, topic, group string, survey time.Duration) error {
	if topic == "" || t.fsm.Sharding() == nil || t.fsm.Plan().Reads(topic, group) {
		return nil
	}
	awaited := t.subscribers(ctx, topic, group, survey)
	for end := time.Now().Add(joinWait); ; {
		members, err := t.fsm.Plan().Roster(group, t.shard.Now())
		awaited = slices.DeleteFunc(awaited, func(id string) bool { return roster.SubscriptionTo(members.Member(id), topic) != nil })
		if err != nil || len(awaited) == 0 && ctx.Err() == nil || t.fsm.Plan().Reads(topic, group) {
			return err
		}
		if time.Now().After(end) || !t.sleep(retryPause, ctx.Done()) || ctx.Err() != nil {
			return fault.New(apipb.Code_UNAVAILABLE, "it has yet to get the heartbeat that starts group %q in topic %q", group, topic)
		}
	}
}

// subscribers asks every node for the ids of a group's connected consumers of a topic.
func (t *term) subscribers(ctx context.Context, topic, group string, timeout time.Duration) (ids []string) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var mu sync.Mutex
	t.onEveryNode(func(node *apipb.Member) {
		answer := t.nodes.Consumers(ctx, node, &apipb.Name{Name: group})
		mu.Lock()
		defer mu.Unlock()
		for _, consumer := range answer.GetConsumers() {
			if slices.ContainsFunc(consumer.Subscriptions, func(s *apipb.ClassicSubscription) bool { return s.Topic == topic }) {
				ids = append(ids, consumer.ClientId)
			}
		}
	})
	return ids
}
