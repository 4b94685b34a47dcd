package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/topiccheck"
)

// readLimit ends a read that a fault holds up, so that deletions meet faults too.
const readLimit = 3 * time.Second

// topics uses a name again and again: it creates the topic, sends, reads and deletes it. The broker chooses
// the shards each time, and the group outlives most of its topics.
type topics struct{ *base }

func newTopics(env Env) topics {
	return topics{newBase(env, "topics", apipb.TopicType_TOPIC_TYPE_NORMAL, readerAttempts, nil)}
}

func (topics) Setup(context.Context) error { return nil }

func (w topics) Run(ctx context.Context) {
	w.start("p", 2, func(a process) {
		p, group := &producer{process: a}, w.Topic+"-"+a.name
		for names := 0; ctx.Err() == nil; names++ {
			p.topic = fmt.Sprint(group, "-", names)
			for w.live(ctx, p, group) {
			}
			// An unanswered deletion may still arrive, which excuses any loss. One more life shows what it left.
			w.live(ctx, p, group)
		}
	})
	w.tasks.Wait()
}

// live is one life of a topic. It reports whether each try of its deletion had a known outcome.
func (w topics) live(ctx context.Context, p *producer, group string) (known bool) {
	if !sleep(ctx, p.between(0, 500*time.Millisecond)) {
		return false
	}
	// Else the first send creates it.
	if p.chance(75) {
		p.CreateTopic(ctx, p.topic, 1+p.IntN(w.clusterShards))
	}
	for range 1 + p.IntN(4) {
		p.Send(ctx, p.topic, p.newMessages(1+p.IntN(3), call.Message{}))
		sleep(ctx, p.between(0, 200*time.Millisecond))
	}
	// Unread messages are what a deletion could leave behind.
	if p.chance(70) {
		reading, stop := context.WithTimeout(ctx, readLimit)
		_ = w.readAll(reading, p.process, p.topic, group) // Only a read that ends proves a loss.
		stop()
	}
	if p.chance(15) {
		p.DeleteGroup(ctx, group)
	}
	known = true
	err := until(ctx, "the deletion of "+p.topic, func() bool {
		result := p.DeleteTopic(ctx, p.topic)
		known = known && result.Outcome != history.Unknown
		return result.Answered()
	})
	return known && err == nil
}

// Drain has nothing to finish, since each life is judged as it ends.
func (w topics) Drain(context.Context) error {
	w.pool.Close()
	return nil
}

func (w topics) Check(ops []history.Op, _ []history.Span) []history.Anomaly {
	return topiccheck.All(w.Workload, ops)
}
