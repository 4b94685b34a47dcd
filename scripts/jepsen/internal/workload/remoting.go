package workload

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/classic"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/classiccheck"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/history"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

const (
	remotingQueues = 4
	// remotingRetries is how often a failed message is retried, in either protocol.
	remotingRetries = 2
)

// remoting tests classic clients, on a topic of every kind of send and on an ordered one. Each topic has a
// group of classic consumers, and a group that they share with a gRPC consumer.
type remoting struct {
	*base
	spec    classiccheck.Spec
	clients wire.Config
	ordered string

	// The producers and consumers outlive Run, since closing them would release any message stranded on them.
	producers     []*classic.Producer
	members       []*member
	consuming     sync.WaitGroup
	stopConsumers context.CancelFunc
	assignments   atomic.Int64
}

func newRemoting(env Env) *remoting {
	b := newBase(env, "remoting", apipb.TopicType_TOPIC_TYPE_MIXED, remotingRetries+1, nil)
	b.settings = quickCheckBacks()
	r := &remoting{base: b, clients: env.clientConfig(b.Workload), ordered: b.Topic + "-ordered"}
	r.spec = classiccheck.Spec{
		Workload: b.Workload, Topics: []string{b.Topic, r.ordered}, Queues: remotingQueues, Audit: b.Audit,
		Groups: []classiccheck.Group{
			{Name: b.Topic + "-push", Topic: b.Topic},
			{Name: b.Topic + "-mixed", Topic: b.Topic, Mixed: true},
			{Name: b.Topic + "-orderly", Topic: r.ordered, Orderly: true},
			{Name: b.Topic + "-mixed-orderly", Topic: r.ordered, Orderly: true, Mixed: true},
		},
		Coverage: checker.Coverage{
			checker.Sent: 20, checker.Batches: 1, checker.Resends: 1, checker.Fired: 1, checker.Commits: 1, checker.Rollbacks: 1,
			checker.CheckBacks: 1, checker.DeadLetters: 1, checker.OrderedDeliveries: 10,
			classiccheck.Retries: 1, classiccheck.OffsetCommits: 1, classiccheck.Notices: 1, classiccheck.Leaves: 1, classiccheck.Crashes: 1,
			classiccheck.LockHandovers: 1, classiccheck.Rereads: 1, classiccheck.MixedClassic: 1, classiccheck.MixedGRPC: 1, classiccheck.Turns: 1,
		},
	}
	if env.Security != nil {
		r.spec.Coverage[checker.AccessDenials] = 2
	}
	return r
}

func (r *remoting) readerGroup() string { return r.Topic + "-reader" }

func (r *remoting) Setup(ctx context.Context) error {
	plain, plainErr := r.createTopic(ctx, r.Topic, &apipb.TopicConfig{Queues: new(uint32(remotingQueues))})
	ordered, orderedErr := r.createTopic(ctx, r.ordered, &apipb.TopicConfig{Queues: new(uint32(remotingQueues)), Type: new(apipb.TopicType_TOPIC_TYPE_FIFO)})
	r.spec.Shards = map[string]int{r.Topic: len(plain), r.ordered: len(ordered)}
	errs := []error{plainErr, orderedErr, r.createReader(ctx, r.Audit), r.createReader(ctx, r.readerGroup())}
	for _, group := range r.spec.Groups {
		config := &apipb.GroupConfig{MaxAttempts: r.group.MaxAttempts, BackoffMs: []int64{pushBackoff.Milliseconds()}, Fifo: new(group.Orderly)}
		errs = append(errs, r.createGroup(ctx, group.Name, config))
	}
	return errors.Join(errs...)
}

func (r *remoting) Run(ctx context.Context) {
	r.startConsumers(ctx)
	r.startProducers(ctx)
	r.start("reader", 1, func(a process) { r.browse(ctx, a) })
	if r.clients.Security != nil {
		r.startOutsiders(ctx)
	}
	r.tasks.Wait()
}

// browse seeks about in the queues. Most reads are near an end, where a failover could change what an offset names.
func (r *remoting) browse(ctx context.Context, a process) {
	reader := classic.NewReader(r.clients, a.name, r.readerGroup())
	defer reader.Close()
	a.pace(ctx, readerPeriod, func() {
		topic := r.spec.Topics[a.IntN(len(r.spec.Topics))]
		queue := call.Queue{Topic: topic, ID: a.IntN(r.spec.QueuesOf(topic))}
		if end, ok := reader.End(queue); ok && a.chance(80) {
			reader.Read(queue, max(0, end-a.Int64N(16)))
		} else if ok {
			reader.Read(queue, a.Int64N(end+1))
		}
	})
}

// Drain has the consumers finish their groups, and then reads everything over gRPC and from the queues.
func (r *remoting) Drain(ctx context.Context) error {
	defer r.pool.Close()
	a := r.process("drain", 0)
	err := runStages(ctx, func(ctx context.Context) error { return r.finishSends(ctx, a) }, func(ctx context.Context) error { return r.finishGroups(ctx, a) })
	r.stopConsumers()
	r.consuming.Wait()
	for _, m := range r.members {
		m.last.Close()
	}
	for _, producer := range r.producers {
		producer.Close()
	}
	for _, topic := range r.spec.Topics {
		err = errors.Join(err, r.readAll(ctx, a, topic, r.Audit))
	}
	for _, group := range r.spec.Groups {
		err = errors.Join(err, r.readAll(ctx, a, call.DeadLetters(group.Name), r.Audit))
	}
	return errors.Join(err, r.readQueues(ctx, a))
}

// finishSends leaves the open transactions to check-back. Repeating the decisions then ends those that were parked.
func (r *remoting) finishSends(ctx context.Context, a process) error {
	for _, topic := range r.spec.Topics {
		for _, what := range []call.Outstanding{call.OpenTransactions, call.PendingTimers} {
			if err := until(ctx, "the "+string(what)+" of "+topic+" to end", func() bool { return a.Empty(ctx, call.Count{Of: what, Topic: topic}) }); err != nil {
				return err
			}
		}
	}
	return r.retryIndeterminate(ctx)
}

func (r *remoting) readQueues(ctx context.Context, a process) error {
	reader := classic.NewReader(r.clients, a.name, r.readerGroup())
	defer reader.Close()
	for _, topic := range r.spec.Topics {
		for id := range r.spec.QueuesOf(topic) {
			queue := call.Queue{Topic: topic, ID: id}
			var next, end int64
			var known bool
			err := until(ctx, "the last read of "+topic, func() bool {
				if !known {
					end, known = reader.End(queue)
				}
				for last := int64(-1); known && last < next && next < end; {
					last, next = next, reader.Read(queue, next)
				}
				return known && next >= end
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *remoting) Check(ops []history.Op, faults []history.Span) []history.Anomaly {
	spec := r.spec
	spec.Recoveries = recoveries(faults)
	return classiccheck.All(spec, ops)
}
