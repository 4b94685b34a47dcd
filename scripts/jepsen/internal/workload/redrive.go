package workload

import (
	"context"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// redrive tests messages that go to the dead letters and back, some of them several times.
type redrive struct{ *base }

func newRedrive(env Env) redrive {
	// With one attempt, each failure makes a dead letter.
	r := redrive{newBase(env, "redrive", apipb.TopicType_TOPIC_TYPE_NORMAL, 1, checker.Coverage{
		checker.Sent: 10, checker.Acks: 3, checker.Redrives: 2,
	})}
	r.Redrives = true
	return r
}

func (r redrive) Run(ctx context.Context) {
	r.produce(ctx, 1, 200*time.Millisecond, func(p *producer) { p.send(ctx, p.newMessages(1+p.IntN(3), call.Message{})) })
	r.start("c", 2, func(a process) { a.pace(ctx, 200*time.Millisecond, func() { r.handle(ctx, a) }) })
	r.start("operator", 1, func(a process) { a.pace(ctx, 2*time.Second, func() { a.Redrive(ctx, r.Group) }) })
	r.tasks.Wait()
}

func (r redrive) handle(ctx context.Context, a process) {
	from := r.work(a)
	deliveries, _ := a.Receive(ctx, from, 16)
	var done []call.Delivery
	for _, delivery := range deliveries {
		switch n := a.IntN(100); {
		case n < 25:
			a.Extend(ctx, from, delivery, 0)
			// Two redrives race for this dead letter.
			delay := a.between(0, time.Second)
			for range 2 {
				r.after(ctx, delay, func() { a.Redrive(ctx, r.Group, delivery.ID) })
			}
		case n < 35:
			// This ack races the dead-lettering and the redrive.
			r.after(ctx, from.Invisible+a.between(-40*time.Millisecond, time.Second), func() { r.ack(ctx, a, from, delivery) })
		case n < 40:
		default:
			done = append(done, delivery)
		}
	}
	r.ack(ctx, a, from, done...)
}
