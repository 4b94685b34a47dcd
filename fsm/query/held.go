package query

import (
	"github.com/ferrymq/ferry/fsm/queue"
	"github.com/ferrymq/ferry/fsm/state"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// heldBudget bounds the leases that one call looks at, while apply waits. See queue.CountHeld.
const heldBudget = 128 << 10

// Held counts the messages that each of some consumers holds in its group and topic. Puller names the
// classic consumer that reads a queue. A retry queue's topic is empty.
func (r *Reader) Held(consumers []*apipb.Client, now int64, puller func(group, topic, holder string) string) ([]*apipb.Held, error) {
	type tally struct {
		byClient map[string]uint64
		whole    bool
	}
	return state.Read(r.state, func(v *state.View) (counts []*apipb.Held, _ error) {
		tallies, budget := make(map[*queue.Cursor]tally), heldBudget
		for _, consumer := range consumers {
			cursor := cursorOf(v, consumer)
			if cursor == nil {
				counts = append(counts, &apipb.Held{})
				continue
			}
			counted, found := tallies[cursor]
			if !found {
				counted.byClient, counted.whole = queue.CountHeld(cursor, v.ClockAt(now), &budget)
				for _, holder := range cursor.PulledHolders() {
					topic := consumer.Topic
					if state.IsRetryHolder(holder) {
						topic = ""
					}
					id := puller(consumer.Group, topic, holder)
					counted.byClient[id] += counted.byClient[holder]
					counted.whole = counted.whole && id != ""
				}
				tallies[cursor] = counted
			}
			counts = append(counts, &apipb.Held{Count: counted.byClient[consumer.ClientId], AtLeast: !counted.whole})
		}
		return counts, nil
	})
}

// cursorOf returns nil for a consumer that has not read its topic.
func cursorOf(v *state.View, consumer *apipb.Client) *queue.Cursor {
	group, isGroup := v.Catalog.Groups.Get(consumer.Group)
	topic, isTopic := v.Catalog.Topics.Get(consumer.Topic)
	if !isGroup || !isTopic {
		return nil
	}
	if client := v.Clients.Get(group.Id, consumer.ClientId); client != nil {
		return v.Queues.Cursor(client.Id, topic.Id)
	}
	return v.Queues.Cursor(group.Id, topic.Id)
}

// Holding counts, by client id, the messages that the consumers of a group hold. One that gave no id
// has the empty id. Classic consumers are left out.
func (r *Reader) Holding(name string, now int64) (map[string]uint64, error) {
	return state.Read(r.state, func(v *state.View) (map[string]uint64, error) {
		group, err := v.Catalog.Group(name)
		if err != nil {
			return nil, err
		}
		all, budget := make(map[string]uint64), heldBudget
		for cursor := range v.Queues.CursorsOf(group.Id) {
			held, _ := queue.CountHeld(cursor, v.ClockAt(now), &budget)
			for _, holder := range cursor.PulledHolders() {
				delete(held, holder)
			}
			for id, count := range held {
				all[id] += count
			}
		}
		return all, nil
	})
}
