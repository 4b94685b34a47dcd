package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// replace tests timers that replace those of their key, from several producers at once.
type replace struct{ *base }

func newReplace(env Env) replace {
	// The drain causes these, however short the run.
	return replace{newBase(env, "replace", apipb.TopicType_TOPIC_TYPE_DELAY, 5, checker.Coverage{
		checker.Replaced: 2, checker.Replacements: 1, checker.Resends: 1,
	})}
}

func (w replace) Run(ctx context.Context) {
	began := time.Now()
	w.produce(ctx, 2, 200*time.Millisecond, func(p *producer) {
		// Only a key's last timer must fire, so each key is soon left alone.
		key := fmt.Sprint("doc-", int(time.Since(began)/(500*time.Millisecond))+p.IntN(2))
		messages := p.newMessages(1+p.IntN(3), call.Message{Key: key})
		// A replace must also find the timers that another key has put on another shard.
		var firstKey string
		if w.Spread() && p.chance(25) {
			firstKey = w.placingKey(p.process)
		}
		for i := range messages {
			messages[i].Due, messages[i].Replace = dueIn(p.between(-300*time.Millisecond, longestDelay)), p.chance(75) && firstKey == ""
			messages[i].FirstKey = firstKey
		}
		p.send(ctx, messages)
	})
	w.consumers(ctx, 1, 150*time.Millisecond, 3)
	w.tasks.Wait()
}

func (w replace) Drain(ctx context.Context) error {
	p := &producer{process: w.process("last", 0), topic: w.Topic}
	next := func(delay time.Duration) []call.Message {
		return p.newMessages(1, call.Message{Key: "last", Due: dueIn(delay), Replace: true})
	}
	// The first two cannot fire before they are replaced, and the first is sent again behind the last.
	first := next(time.Hour)
	for _, messages := range [][]call.Message{first, next(time.Hour), next(time.Second), first} {
		err := until(ctx, "a send to "+w.Topic, func() bool {
			_, result := p.Send(ctx, w.Topic, messages)
			return result.OK()
		})
		if err != nil {
			w.pool.Close()
			return err
		}
	}
	return timers(w).Drain(ctx)
}
