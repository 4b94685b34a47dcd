package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// resendWithin keeps every repeat well inside the dedup window of 2 minutes, even
// one that a paused node holds for a while.
const resendWithin = 20 * time.Second

// producer sends new messages, and repeats old ones.
type producer struct {
	actor
	topic   string
	batches int
	// recent holds the acknowledged batches that may still be repeated, oldest first.
	recent []batch
}

type batch struct {
	messages []call.Message
	first    time.Time
}

// fresh returns count messages like one, with ids of the form batch.index.
func (p *producer) fresh(count int, like call.Message) []call.Message {
	p.batches++
	messages := make([]call.Message, count)
	for i := range messages {
		like.ID = fmt.Sprintf("%s-%d.%d", p.name, p.batches, i)
		messages[i] = like
	}
	return messages
}

// send returns the receipts, or nil. It usually repeats a send whose outcome is
// unknown. It never repeats one that certainly failed, which must then stay absent.
func (p *producer) send(ctx context.Context, messages []call.Message) []call.Receipt {
	sent := batch{messages, time.Now()}
	receipts, result := p.Send(ctx, p.topic, messages)
	if result.Outcome == history.Unknown && p.chance(85) {
		for !result.OK() && sleep(ctx, 50*time.Millisecond) && time.Since(sent.first) < resendWithin {
			receipts, result = p.Send(ctx, p.topic, messages)
		}
	}
	if result.OK() {
		p.recent = append(p.recent, sent)
	}
	return receipts
}

// repeat sends an acknowledged batch again, often to a later leader than took it.
func (p *producer) repeat(ctx context.Context) {
	p.recent = slices.DeleteFunc(p.recent, func(old batch) bool { return time.Since(old.first) > resendWithin })
	if len(p.recent) > 0 {
		p.Send(ctx, p.topic, p.recent[p.IntN(len(p.recent))].messages)
	}
}

// produce starts count producers. About one turn in seven repeats an old send, and
// the others run step.
func (b *base) produce(ctx context.Context, count int, period time.Duration, step func(*producer)) {
	b.start("p", count, func(a actor) {
		p := &producer{actor: a, topic: b.Topic}
		a.pace(ctx, period, func() {
			if a.chance(15) {
				p.repeat(ctx)
			} else {
				step(p)
			}
		})
	})
}
