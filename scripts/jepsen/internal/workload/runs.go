package workload

import (
	"context"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

const runLength = 5

// runs tests consumers that take several messages of a message group at once, and fail in mid-run.
type runs struct {
	*base
	keys keys
}

func newRuns(env Env) *runs {
	r := &runs{base: newBase(env, "runs", apipb.TopicType_TOPIC_TYPE_FIFO, 3, checker.Coverage{
		checker.Sent: 20, checker.Acks: 10, checker.Followers: 10, checker.Returns: 1,
	})}
	r.RunLength, r.group.OrderBatch = runLength, new(uint32(runLength))
	return r
}

func (r *runs) Run(ctx context.Context) {
	r.produce(ctx, 2, 250*time.Millisecond, func(p *producer) {
		p.send(ctx, p.newMessages(2+p.IntN(runLength), call.Message{Group: r.keys.next(p.process)}))
	})
	r.start("c", 3, func(a process) {
		a.pace(ctx, 150*time.Millisecond, func() {
			from := r.work(a)
			for deliveries, _ := a.Receive(ctx, from, 32); len(deliveries) > 0; {
				key := deliveries[0].Group
				run := slices.DeleteFunc(slices.Clone(deliveries), func(d call.Delivery) bool { return d.Group != key })
				deliveries = slices.DeleteFunc(slices.Clone(deliveries), func(d call.Delivery) bool { return d.Group == key })
				r.answer(ctx, a, from, run)
			}
		})
	})
	r.tasks.Wait()
}

// answer acks a run up to a failure, which is a suspension or a lease left to run out. The answers come in
// any order, as those of a pipelining client can.
func (r *runs) answer(ctx context.Context, a process, from call.Receive, run []call.Delivery) {
	done := len(run)
	if a.chance(35) {
		done = a.IntN(len(run))
	}
	split := a.IntN(done + 1)
	answers := []func(){
		func() { r.ack(ctx, a, from, run[:split]...) },
		func() { r.ack(ctx, a, from, run[split:done]...) },
	}
	if done < len(run) && a.chance(60) {
		answers = append(answers, func() { a.Suspend(ctx, from, run[done:], a.between(0, 300*time.Millisecond)) })
	}
	for _, i := range a.Perm(len(answers)) {
		answers[i]()
	}
}
