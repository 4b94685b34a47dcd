package workload

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

const (
	pushConsumers = 2
	pushBackoff   = 200 * time.Millisecond
	// One batch in poisonEvery contains a poison message.
	poisonEvery = 15
)

// push tests push consumers. They outlive Run and do the drain themselves, because closing them would release
// any message stranded on them, and hide the bug.
type push struct {
	*base
	// crashes means that some messages are poison, and crash the consumer that receives them.
	crashes bool
	poison  sync.Map

	consumersStarted atomic.Int64
	consuming        sync.WaitGroup
	stopConsumers    context.CancelFunc
}

func newPush(env Env) *push {
	p := &push{base: newBase(env, "push", apipb.TopicType_TOPIC_TYPE_NORMAL, 5, checker.Coverage{
		checker.Sent: 20, checker.Acks: 10, checker.Redeliveries: 1,
	})}
	p.group.BackoffMs = []int64{pushBackoff.Milliseconds()}
	return p
}

func newCrash(env Env) *push {
	return &push{crashes: true, base: newBase(env, "crash", apipb.TopicType_TOPIC_TYPE_NORMAL, 2, checker.Coverage{
		checker.Sent: 20, checker.Acks: 10, checker.Crashes: 1, checker.DeadLetters: 1,
	})}
}

func (p *push) Run(ctx context.Context) {
	var alive context.Context
	alive, p.stopConsumers = context.WithCancel(context.WithoutCancel(ctx))
	for range pushConsumers {
		p.consuming.Go(func() {
			for alive.Err() == nil {
				p.runConsumer(alive, p.process("c", int(p.consumersStarted.Add(1))))
			}
		})
	}
	p.produce(ctx, 1, 200*time.Millisecond, func(sender *producer) {
		// A message follows the poison one, so that the crash leaves several held.
		messages := sender.newMessages(3+sender.IntN(2), call.Message{})
		if p.crashes && sender.batches%poisonEvery == 1 {
			p.poison.Store(messages[1].ID, true)
		}
		sender.send(ctx, messages)
	})
	p.tasks.Wait()
}

// runConsumer runs one consumer process, until ctx ends or it receives a poison message.
func (p *push) runConsumer(ctx context.Context, a process) {
	consumer := p.pool.PushConsumer(a.name, p.Topic, p.Group)
	defer consumer.Close()
	var handlers sync.WaitGroup
	defer handlers.Wait()
	// Retry acks until they are answered, as the official clients do.
	ack := func(deliveries ...call.Delivery) {
		_ = until(ctx, "an ack", func() bool { return len(deliveries) == 0 || consumer.Ack(ctx, consumer.From, deliveries) })
	}
	for ctx.Err() == nil {
		deliveries := consumer.Poll(ctx)
		if at := slices.IndexFunc(deliveries, p.isPoison); at >= 0 {
			finished := a.IntN(at + 1)
			ack(deliveries[:finished]...)
			consumer.Crash(deliveries[finished:])
			return
		}
		var done []call.Delivery
		for _, delivery := range deliveries {
			switch n, work := a.IntN(100), a.between(0, 5*time.Second); {
			case p.crashes, n >= 15:
				done = append(done, delivery)
			case n < 5:
				handlers.Go(func() { sleep(ctx, work); ack(delivery) })
			default:
				handlers.Go(func() {
					_ = until(ctx, "a nack", func() bool { return consumer.Extend(ctx, consumer.From, delivery, pushBackoff).Answered() })
				})
			}
		}
		if ack(done...); len(deliveries) == 0 {
			sleep(ctx, drainPause)
		}
	}
}

func (p *push) isPoison(delivery call.Delivery) bool {
	_, found := p.poison.Load(delivery.ID)
	return found
}

func (p *push) Drain(ctx context.Context) error {
	defer p.consuming.Wait()
	defer p.stopConsumers()
	a := p.process("drain", 0)
	return p.drain(ctx, a, func(ctx context.Context) error {
		return until(ctx, "the push consumers to finish "+p.Topic, func() bool {
			return a.Empty(ctx, call.Count{Of: call.Backlog, Topic: p.Topic, Group: p.Group})
		})
	})
}
