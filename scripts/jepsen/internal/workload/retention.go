package workload

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/oracle"
)

const (
	shortRetention = 2 * time.Second
	// pinID names the topic's first message, which is left unfinished until the audit is over.
	pinID = "retention-pin"
	// pinAttempts is the most that a group may have.
	pinAttempts = 10_000
)

// retention tests that a short retention takes what the group has finished, and nothing else.
type retention struct {
	*base
	// pinBytes is the size of the topic with only the pin in it.
	pinBytes uint64
}

func newRetention(env Env) *retention {
	r := &retention{base: newBase(env, "retention", apipb.TopicType_TOPIC_TYPE_NORMAL, pinAttempts, oracle.Needs{
		oracle.Sent: 20, oracle.Waits: 1, oracle.Expiries: 5,
	})}
	r.Retention, r.topic.RetentionMs = shortRetention, new(shortRetention.Milliseconds())
	return r
}

func (r *retention) Setup(ctx context.Context) (err error) {
	if err := errors.Join(r.base.Setup(ctx), r.introduce(ctx, call.Filter{})); err != nil {
		return err
	}
	a := r.actor("setup", 0)
	err = until(ctx, "the pin to be sent", func() bool {
		_, result := a.Send(ctx, r.Topic, []call.Message{{ID: pinID}})
		return result.OK()
	})
	if err == nil {
		r.pinBytes, err = r.bytes(ctx, a)
	}
	return err
}

func (r *retention) bytes(ctx context.Context, a actor) (bytes uint64, _ error) {
	err := a.Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		topic, err := admin.DescribeTopic(ctx, &apipb.Name{Name: r.Topic})
		bytes = topic.GetBytes()
		return err
	})
	return bytes, err
}

func (r *retention) Run(ctx context.Context) {
	r.produce(ctx, 1, 150*time.Millisecond, func(p *producer) { p.send(ctx, p.fresh(1+p.IntN(3), call.Message{})) })
	r.start("c", 1, func(a actor) {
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
func (r *retention) handle(ctx context.Context, a actor, lapsePercent int) (busy bool) {
	from := r.work(a)
	deliveries, _ := a.Receive(ctx, from, drainBatch)
	others := slices.DeleteFunc(slices.Clone(deliveries), func(d call.Delivery) bool { return d.ID == pinID })
	busy = len(others) > 0
	r.ack(ctx, a, from, slices.DeleteFunc(others, func(call.Delivery) bool { return a.chance(lapsePercent) })...)
	return busy
}

// Drain audits while the pin is still unfinished: once all else has had its time to
// expire, and a few new messages have not.
func (r *retention) Drain(ctx context.Context) error {
	p := &producer{actor: r.actor("drain", 0), topic: r.Topic}
	return r.drain(ctx, p.actor, r.settle, func(ctx context.Context) error {
		lastWork := time.Now()
		err := until(ctx, "retention to take what is finished in "+r.Topic, func() bool {
			if r.handle(ctx, p.actor, 0) {
				lastWork = time.Now()
			}
			// If the time runs out, the audit shows what stayed.
			bytes, err := r.bytes(ctx, p.actor)
			return err == nil && bytes <= r.pinBytes || time.Since(lastWork) > shortRetention+oracle.ExpiryLimit
		})
		p.send(ctx, p.fresh(3, call.Message{}))
		r.handle(ctx, p.actor, 0)
		sleep(ctx, shortRetention/2)
		return errors.Join(err, r.readAll(ctx, p.actor, r.Topic, r.Audit))
	})
}
