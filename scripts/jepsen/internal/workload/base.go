package workload

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

// readerAttempts is more attempts than faults can cost a group that acks everything.
const readerAttempts = 100

// base is common to every workload: a topic, a working group that consumes it during the run, and an audit
// group for the final read of the topic and its dead letters.
type base struct {
	checker.Spec
	seed uint64
	pool *wire.Pool
	// clusterShards is Env.Shards.
	clusterShards int

	topic    *apipb.TopicConfig
	group    *apipb.GroupConfig
	settings *apipb.Settings

	// tasks holds the goroutines of Run.
	tasks sync.WaitGroup

	mu sync.Mutex
	// indeterminate holds the calls that got no answer. Each retries its call, and reports whether it was
	// answered.
	indeterminate []func(context.Context) bool
}

func newBase(env Env, name string, topicType apipb.TopicType, maxAttempts int, coverage checker.Coverage) *base {
	topic := fmt.Sprintf("%s-%d", name, env.Seed)
	return &base{
		Spec: checker.Spec{Workload: name, Topic: topic, Group: topic + "-work", Audit: topic + "-audit", MaxAttempts: maxAttempts, Coverage: coverage},
		seed: env.Seed, topic: &apipb.TopicConfig{Type: &topicType}, group: &apipb.GroupConfig{MaxAttempts: new(uint32(maxAttempts))},
		pool: wire.NewPool(env.clientConfig(name)), clusterShards: env.Shards,
	}
}

func (env Env) clientConfig(workload string) wire.Config {
	return wire.Config{Workload: workload, Addresses: env.Addresses, Recorder: env.Recorder, Seed: env.Seed, Gate: env.Gate, Security: env.Security}
}

func (b *base) Name() string { return b.Workload }

func (b *base) Check(ops []history.Op, faults []history.Span) []history.Anomaly {
	spec := b.Spec
	spec.Recoveries = recoveries(faults)
	return checker.All(spec, ops)
}

func recoveries(faults []history.Span) []history.Span {
	return slices.DeleteFunc(slices.Clone(faults), func(span history.Span) bool { return span.Fault != "recover" })
}

func (b *base) Setup(ctx context.Context) (err error) {
	if b.Shards, err = b.createTopic(ctx, b.Topic, b.topic); err != nil {
		return err
	}
	// A few keys may all hash to one shard, so only messages that go by their ids must reach each.
	if b.Spread() && b.Coverage[checker.Sent] > 0 && b.topic.GetType() == apipb.TopicType_TOPIC_TYPE_NORMAL {
		b.Coverage[checker.ShardsUsed] = 2
	}
	if err := b.createGroup(ctx, b.Group, b.group); err != nil {
		return err
	}
	return b.createReader(ctx, b.Audit)
}

// topicRequest leaves a third of the topics on one shard, and spreads the others over two or three.
func (b *base) topicRequest(name string, config *apipb.TopicConfig) *apipb.TopicRequest {
	request, random := &apipb.TopicRequest{Name: name, Config: config}, wire.Random(b.seed, "shards "+name)
	switch {
	case b.clusterShards <= 1:
	case random.IntN(3) == 0:
		request.Shard = new(uint32(random.IntN(b.clusterShards)))
	default:
		request.Shards = uint32(min(2+random.IntN(2), b.clusterShards))
	}
	return request
}

// createTopic returns the topic's shards, or none if the cluster has only one.
func (b *base) createTopic(ctx context.Context, name string, config *apipb.TopicConfig) (shards []uint32, _ error) {
	setup, request := b.pool.Client(b.Workload+"-setup"), b.topicRequest(name, config)
	err := setup.Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		if b.settings != nil {
			if _, err := admin.SetSettings(ctx, b.settings); err != nil {
				return err
			}
		}
		_, err := admin.CreateTopic(ctx, request)
		return err
	})
	if err == nil && b.clusterShards > 1 {
		err = setup.Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
			topic, err := admin.DescribeTopic(ctx, &apipb.Name{Name: name})
			shards = topic.GetShards()
			return err
		})
		if err == nil && (len(shards) != max(1, int(request.Shards)) || request.Shard != nil && shards[0] != *request.Shard) {
			err = fmt.Errorf("it is on shards %v, and the request was %v", shards, request)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("set up topic %s: %w", name, err)
	}
	return shards, nil
}

func (b *base) createReader(ctx context.Context, name string) error {
	return b.createGroup(ctx, name, &apipb.GroupConfig{MaxAttempts: new(uint32(readerAttempts))})
}

func (b *base) createGroup(ctx context.Context, name string, config *apipb.GroupConfig, topics ...string) error {
	err := b.pool.Client(b.Workload+"-setup").Configure(ctx, func(ctx context.Context, admin apipb.AdminClient) error {
		_, err := admin.CreateGroup(ctx, &apipb.GroupRequest{Name: name, Config: config, Topics: topics})
		return err
	})
	if err != nil {
		return fmt.Errorf("set up group %s: %w", name, err)
	}
	return nil
}

// process is a logical client in Jepsen's sense, with its own random source. Only its Client may be shared
// between goroutines.
type process struct {
	*wire.Client
	*rand.Rand
	name string
}

func (b *base) process(role string, number int) process {
	name := fmt.Sprintf("%s-%s%d", b.Workload, role, number)
	return process{Client: b.pool.Client(name), Rand: wire.Random(b.seed, name), name: name}
}

func (a process) chance(percent int) bool { return a.IntN(100) < percent }

// between returns a whole number of milliseconds from least to most.
func (a process) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(a.Int64N(int64(most-least)+1))).Truncate(time.Millisecond)
}

// pace runs step about once a period, until ctx ends. It does not make up for missed periods.
func (a process) pace(ctx context.Context, period time.Duration, step func()) {
	for ctx.Err() == nil {
		next := time.Now().Add(a.between(period/2, period*3/2))
		step()
		sleep(ctx, time.Until(next))
	}
}

// start runs count processes of a role.
func (b *base) start(role string, count int, run func(process)) {
	for i := range count {
		b.tasks.Go(func() { run(b.process(role, i)) })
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

// callOrRetryLater makes an idempotent call. If there is no answer the drain retries it, which leaves the
// checkers few indeterminate operations.
func (b *base) callOrRetryLater(ctx context.Context, try func(context.Context) bool) {
	if !try(ctx) {
		b.retryLater(try)
	}
}

func (b *base) retryLater(try func(context.Context) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.indeterminate = append(b.indeterminate, try)
}

// sleep reports whether ctx is still live afterwards.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err() == nil
}
