package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// timerKeys tests cancels by key, of keys that several producers go on using.
type timerKeys struct{ *base }

func newTimerKeys(env Env) timerKeys {
	return timerKeys{newBase(env, "keys", apipb.TopicType_TOPIC_TYPE_DELAY, 5, checker.Coverage{
		checker.Sent: 20, checker.Fired: 5, checker.KeyCancels: 3, checker.KeyReuses: 1,
	})}
}

func (w timerKeys) Run(ctx context.Context) {
	began := time.Now()
	w.produce(ctx, 2, 200*time.Millisecond, func(p *producer) {
		// A key is in use for a few seconds. Some keys are prefixes of others, as order-1 is of order-10.
		key := fmt.Sprint("order-", int(time.Since(began).Seconds())+p.IntN(3))
		due := dueIn(p.between(0, longestDelay))
		p.send(ctx, p.newMessages(1+p.IntN(3), call.Message{Key: key, FirstKey: w.placingKey(p.process), Due: due}))
		cancel := func() { p.CancelKey(ctx, w.Topic, key) }
		switch n := p.IntN(100); {
		case n < 12:
			cancel()
		case n < 20:
			w.after(ctx, time.Until(due)+p.between(-25*time.Millisecond, 15*time.Millisecond), cancel)
		case n < 28:
			w.after(ctx, p.between(0, 2*longestDelay), cancel)
		}
	})
	w.consumers(ctx, 1, 150*time.Millisecond, 3)
	w.tasks.Wait()
}

func (w timerKeys) Drain(ctx context.Context) error { return timers(w).Drain(ctx) }
