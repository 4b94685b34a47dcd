package workload

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// liteTimeout is short, so that subscriptions and tombstones expire during a run.
const liteTimeout = 4 * time.Second

// lite tests an exclusive group whose clients take lite topics from each other.
type lite struct {
	*base
	keys    keys
	clients atomic.Int64
}

func newLite(env Env) *lite {
	l := &lite{base: newBase(env, "lite", apipb.TopicType_TOPIC_TYPE_LITE, 5, checker.Coverage{
		checker.Sent: 20, checker.Acks: 10, checker.OrderedDeliveries: 5, checker.TakeOvers: 2, checker.EvictedSyncs: 1,
	})}
	l.LiteTimeout = liteTimeout
	l.settings = &apipb.Settings{LiteSubscriptionTimeoutMs: new(liteTimeout.Milliseconds())}
	l.group.LiteParent, l.group.Exclusive, l.group.LiteQuota = &l.Topic, new(true), new(uint32(100_000))
	return l
}

func (l *lite) Run(ctx context.Context) {
	l.produce(ctx, 2, 90*time.Millisecond, func(p *producer) {
		p.send(ctx, p.newMessages(1, call.Message{Lite: l.keys.next(p.process)}))
	})
	for range 3 {
		l.tasks.Go(func() {
			for ctx.Err() == nil {
				l.runConsumer(ctx, l.process("c", int(l.clients.Add(1))))
			}
		})
	}
	l.tasks.Wait()
}

// runConsumer runs one client, which finally disappears without unregistering. Like most official clients it
// ignores evictions, and keeps listing the lite topics that it has lost.
func (l *lite) runConsumer(ctx context.Context, a process) {
	ctx, cancel := context.WithTimeout(ctx, a.between(3*time.Second, 12*time.Second))
	defer cancel()
	var listed []string
	a.pace(ctx, 80*time.Millisecond, func() {
		switch n := a.IntN(100); {
		case n < 14, len(listed) == 0:
			// The keys just retired may still have messages.
			name := keyName(max(0, l.keys.oldest()-2) + a.IntN(liveKeys+2))
			if a.Sync(ctx, l.Topic, l.Group, call.Subscribe, name).OK() && !slices.Contains(listed, name) {
				listed = append(listed, name)
			}
		case n < 16:
			if a.Sync(ctx, l.Topic, l.Group, call.Unsubscribe, listed[0]).OK() {
				listed = listed[1:]
			}
		case n < 17:
			listed = listed[1:] // The next full sync drops it.
		case n < 30:
			a.Sync(ctx, l.Topic, l.Group, call.FullSync, listed...)
		default:
			l.consume(ctx, a, l.work(a), 5)
		}
	})
}

// Drain subscribes one client to every lite topic, which evicts the last owners.
func (l *lite) Drain(ctx context.Context) error {
	a := l.process("drain", 0)
	names := make([]string, l.keys.oldest()+liveKeys)
	for i := range names {
		names[i] = keyName(i)
	}
	return l.drain(ctx, a, func(ctx context.Context) error {
		// Subscribe in every round: an indeterminate subscribe by another client may still take a lite topic
		// away.
		return until(ctx, "group "+l.Group+" to finish its lite topics", func() bool {
			if a.Sync(ctx, l.Topic, l.Group, call.Subscribe, names...).OK() {
				l.readReady(ctx, a, l.Topic, l.Group)
			}
			return a.Empty(ctx, call.Count{Of: call.Backlog, Topic: l.Topic, Group: l.Group})
		})
	})
}
