package workload

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
)

// resendWithin keeps every retry well inside the dedup window of 2 minutes, even if a paused node delays it.
const resendWithin = 20 * time.Second

// producer sends new messages, and resends old ones to test dedup.
type producer struct {
	process
	topic   string
	batches int
	// recent holds the acknowledged batches that may still be repeated, oldest first.
	recent []batch
}

type batch struct {
	messages []call.Message
	first    time.Time
}

// newMessages returns count copies of a template, with ids of the form batch.index.
func (p *producer) newMessages(count int, template call.Message) []call.Message {
	p.batches++
	messages := make([]call.Message, count)
	for i := range messages {
		template.ID = fmt.Sprintf("%s-%d.%d", p.name, p.batches, i)
		messages[i] = template
	}
	return messages
}

// send returns the receipts, or nil. It usually retries an indeterminate send. It never retries a definite
// failure, so that the checkers can require the message to be absent.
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

// resend sends an acknowledged batch again, often to a later leader.
func (p *producer) resend(ctx context.Context) {
	p.recent = slices.DeleteFunc(p.recent, func(old batch) bool { return time.Since(old.first) > resendWithin })
	if len(p.recent) > 0 {
		p.Send(ctx, p.topic, p.recent[p.IntN(len(p.recent))].messages)
	}
}

// produce starts count producers. About one iteration in seven resends an old batch, and the others run step.
func (b *base) produce(ctx context.Context, count int, period time.Duration, step func(*producer)) {
	b.start("p", count, func(a process) {
		p := &producer{process: a, topic: b.Topic}
		a.pace(ctx, period, func() {
			if a.chance(15) {
				p.resend(ctx)
			} else {
				step(p)
			}
		})
	})
}
