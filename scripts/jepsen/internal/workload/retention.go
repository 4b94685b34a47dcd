package workload

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

const (
	shortRetention = 2 * time.Second
	// pinID names the topic's first message, which is left unfinished until the audit is over.
	pinID = "retention-pin"
	// pinAttempts is the most that a group may have.
	pinAttempts = 10_000
)

// retention tests that a short retention deletes what the group has finished, and nothing else.
type retention struct {
	*base
	// pinBytes is the size of the topic with only the pin in it.
	pinBytes uint64
}

func newRetention(env Env) *retention {
	r := &retention{base: newBase(env, "retention", apipb.TopicType_TOPIC_TYPE_NORMAL, pinAttempts, checker.Coverage{
		checker.Sent: 20, checker.OutlivedRetention: 1, checker.Expiries: 5,
	})}
	r.Retention, r.topic.RetentionMs = shortRetention, new(shortRetention.Milliseconds())
	return r
}

func (r *retention) Setup(ctx context.Context) (err error) {
	if err := errors.Join(r.base.Setup(ctx), r.firstPoll(ctx, call.Filter{})); err != nil {
		return err
	}
	a := r.process("setup", 0)
	err = until(ctx, "the pin to be sent", func() bool {
		_, result := a.Send(ctx, r.Topic, []call.Message{{ID: pinID}})
		return result.OK()
	})
	if err == nil {
		r.pinBytes, err = r.bytes(ctx, a)
	}
	return err
}

func (r *retention) bytes(ctx context.Context, a process) (bytes uint64, _ error) {
	err := a.Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		topic, err := admin.DescribeTopic(ctx, &apipb.Name{Name: r.Topic})
		bytes = topic.GetBytes()
		return err
	})
	return bytes, err
}

func (r *retention) Run(ctx context.Context) {
	r.produce(ctx, 1, 150*time.Millisecond, func(p *producer) { p.send(ctx, p.newMessages(1+p.IntN(3), call.Message{})) })
	r.start("c", 1, func(a process) {
		// The group is away for twice the retention, and then works for as long.
		for sleep(ctx, 2*shortRetention) {
			shift, cancel := context.WithTimeout(ctx, 2*shortRetention)
			a.pace(shift, 200*time.Millisecond, func() { r.handle(ctx, a, 15) })
			cancel()
		}
	})
	r.tasks.Wait()
}

// handle is consume, but never acks the pin. It reports whether it got anything else.
func (r *retention) handle(ctx context.Context, a process, lapsePercent int) (busy bool) {
	from := r.work(a)
	deliveries, _ := a.Receive(ctx, from, drainBatch)
	others := slices.DeleteFunc(slices.Clone(deliveries), func(d call.Delivery) bool { return d.ID == pinID })
	busy = len(others) > 0
	r.ack(ctx, a, from, slices.DeleteFunc(others, func(call.Delivery) bool { return a.chance(lapsePercent) })...)
	return busy
}

// Drain makes the final read while the pin is still unfinished, after all other old messages should have
// expired and before a few new ones do.
func (r *retention) Drain(ctx context.Context) error {
	p := &producer{process: r.process("drain", 0), topic: r.Topic}
	return r.drain(ctx, p.process, r.retryIndeterminate, func(ctx context.Context) error {
		lastWork := time.Now()
		err := until(ctx, "retention to take what is finished in "+r.Topic, func() bool {
			if r.handle(ctx, p.process, 0) {
				lastWork = time.Now()
			}
			// After the time limit, the final read reports what was not deleted.
			bytes, err := r.bytes(ctx, p.process)
			return err == nil && bytes <= r.pinBytes || time.Since(lastWork) > shortRetention+checker.ExpiryLimit
		})
		p.send(ctx, p.newMessages(3, call.Message{}))
		r.handle(ctx, p.process, 0)
		sleep(ctx, shortRetention/2)
		return errors.Join(err, r.readAll(ctx, p.process, r.Topic, r.Audit))
	})
}
