package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/oracle"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// readerAttempts is more than a group that acks everything can lose to faults.
const readerAttempts = 100

// base is what every workload has: a topic, a group that works on it during the
// run, and an audit group that reads it and the dead letters afterwards.
type base struct {
	oracle.Spec
	seed uint64
	pool *wire.Pool

	topic    *apipb.TopicConfig
	group    *apipb.GroupConfig
	settings *apipb.Settings

	// tasks holds the goroutines of Run.
	tasks sync.WaitGroup

	mu sync.Mutex
	// doubts are the calls that got no answer. Each repeats its call, and reports
	// whether that got one.
	doubts []func(context.Context) bool
}

func newBase(env Env, name string, topicType apipb.TopicType, maxAttempts int, needs oracle.Needs) *base {
	topic := fmt.Sprintf("%s-%d", name, env.Seed)
	return &base{
		Spec: oracle.Spec{Workload: name, Topic: topic, Group: topic + "-work", Audit: topic + "-audit", MaxAttempts: maxAttempts, Needs: needs},
		seed: env.Seed, topic: &apipb.TopicConfig{Type: &topicType}, group: &apipb.GroupConfig{MaxAttempts: new(uint32(maxAttempts))},
		pool: wire.NewPool(wire.Config{Workload: name, Addresses: env.Addresses, Recorder: env.Recorder, Seed: env.Seed, Gate: env.Gate, Security: env.Security}),
	}
}

func (b *base) Name() string { return b.Workload }

func (b *base) Check(ops []history.Op, faults []history.Span) []history.Anomaly {
	spec := b.Spec
	for _, span := range faults {
		if span.Fault == "recover" {
			spec.Recoveries = append(spec.Recoveries, span)
		}
	}
	return oracle.All(spec, ops)
}

func (b *base) Setup(ctx context.Context) error {
	err := b.pool.Client(b.Workload+"-setup").Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		if b.settings != nil {
			if _, err := admin.SetSettings(ctx, b.settings); err != nil {
				return err
			}
		}
		_, err := admin.CreateTopic(ctx, &apipb.TopicRequest{Name: b.Topic, Config: b.topic})
		return err
	})
	if err != nil {
		return fmt.Errorf("set up topic %s: %w", b.Topic, err)
	}
	if err := b.createGroup(ctx, b.Group, b.group); err != nil {
		return err
	}
	return b.createReader(ctx, b.Audit)
}

func (b *base) createReader(ctx context.Context, name string) error {
	return b.createGroup(ctx, name, &apipb.GroupConfig{MaxAttempts: new(uint32(readerAttempts))})
}

func (b *base) createGroup(ctx context.Context, name string, config *apipb.GroupConfig) error {
	err := b.pool.Client(b.Workload+"-setup").Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		_, err := admin.CreateGroup(ctx, &apipb.GroupRequest{Name: name, Config: config})
		return err
	})
	if err != nil {
		return fmt.Errorf("set up group %s: %w", name, err)
	}
	return nil
}

// actor is a client with choices of its own. Only its Client may be shared between goroutines.
type actor struct {
	*wire.Client
	*rand.Rand
	name string
}

func (b *base) actor(role string, number int) actor {
	name := fmt.Sprintf("%s-%s%d", b.Workload, role, number)
	return actor{Client: b.pool.Client(name), Rand: wire.Random(b.seed, name), name: name}
}

func (a actor) chance(percent int) bool { return a.IntN(100) < percent }

// between returns a whole number of milliseconds from least to most.
func (a actor) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(a.Int64N(int64(most-least)+1))).Truncate(time.Millisecond)
}

// pace runs step about once a period, until ctx ends. It never hurries to catch up.
func (a actor) pace(ctx context.Context, period time.Duration, step func()) {
	for ctx.Err() == nil {
		next := time.Now().Add(a.between(period/2, period*3/2))
		step()
		sleep(ctx, time.Until(next))
	}
}

// start runs count actors of a role.
func (b *base) start(role string, count int, run func(actor)) {
	for i := range count {
		b.tasks.Go(func() { run(b.actor(role, i)) })
	}
}

// after runs step after a delay, unless ctx ends first.
func (b *base) after(ctx context.Context, delay time.Duration, step func()) {
	b.tasks.Go(func() {
		if sleep(ctx, delay) {
			step()
		}
	})
}

// insist makes a call that is safe to repeat. If it gets no answer the drain
// repeats it, which leaves the checks few unknown outcomes to allow for.
func (b *base) insist(ctx context.Context, try func(context.Context) bool) {
	if !try(ctx) {
		b.doubt(try)
	}
}

func (b *base) doubt(try func(context.Context) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.doubts = append(b.doubts, try)
}

// sleep reports whether ctx outlasted it.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
