package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// priority tests which messages a poll takes from a backlog.
type priority struct{ *base }

func newPriority(env Env) priority {
	return priority{newBase(env, "priority", apipb.TopicType_TOPIC_TYPE_MIXED, 3, checker.Coverage{
		checker.Sent: 20, checker.Acks: 10, checker.Overtakes: 3,
	})}
}

func (w priority) Run(ctx context.Context) {
	w.produce(ctx, 2, 350*time.Millisecond, func(p *producer) {
		messages := p.newMessages(1+p.IntN(8), call.Message{})
		for i := range messages {
			messages[i].Priority = max(0, p.IntN(13)-3)
		}
		p.send(ctx, messages)
	})
	// A poll takes less than a batch brings, so it has to choose.
	w.start("c", 2, func(a process) {
		a.pace(ctx, 160*time.Millisecond, func() {
			from := w.work(a)
			if deliveries, _ := a.Receive(ctx, from, 1+a.IntN(4)); a.chance(92) {
				w.ack(ctx, a, from, deliveries...)
			}
		})
	})
	w.tasks.Wait()
}
