package workload

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// broadcast tests a group whose clients each get every message. Listeners stay to the end: the first joins
// before any send, and the others during the run. Visitors join and leave meanwhile.
type broadcast struct {
	*base
	keys      keys
	listeners []process
	// visitors is owned by the task that creates them, until Run returns.
	visitors []process
}

const listeners = 3

// A dead letter does not say which client failed it, so the attempt limit is high enough to avoid any.
func newBroadcast(env Env) *broadcast {
	b := &broadcast{base: newBase(env, "broadcast", apipb.TopicType_TOPIC_TYPE_MIXED, readerAttempts, checker.Coverage{
		checker.Sent: 10, checker.Acks: 10, checker.Redeliveries: 1,
	})}
	b.group.Broadcast = new(true)
	for i := range listeners {
		b.listeners = append(b.listeners, b.process("c", i))
		b.Listeners = append(b.Listeners, b.listeners[i].name)
	}
	return b
}

func (b *broadcast) Setup(ctx context.Context) error {
	if err := b.base.Setup(ctx); err != nil {
		return err
	}
	first := b.listeners[0]
	return until(ctx, "a first poll of "+b.Topic, func() bool {
		_, result := first.Receive(ctx, b.work(first), 1)
		return result.OK()
	})
}

func (b *broadcast) Run(ctx context.Context) {
	b.produce(ctx, 1, 150*time.Millisecond, func(p *producer) {
		var template call.Message
		if p.chance(35) {
			template.Group = b.keys.next(p.process)
		}
		p.send(ctx, p.newMessages(1+p.IntN(3), template))
	})
	for i, a := range b.listeners {
		b.after(ctx, time.Duration(i)*a.between(0, 4*time.Second), func() {
			a.pace(ctx, 250*time.Millisecond, func() { b.consume(ctx, a, b.work(a), 15) })
		})
	}
	b.tasks.Go(func() {
		for ctx.Err() == nil {
			a := b.process("visitor", len(b.visitors))
			b.visitors = append(b.visitors, a)
			visit, end := context.WithTimeout(ctx, a.between(time.Second, 4*time.Second))
			a.pace(visit, 250*time.Millisecond, func() { a.Receive(ctx, b.work(a), 8) })
			end()
			a.Leave(ctx, b.Group)
		}
	})
	b.tasks.Wait()
}

// Drain also removes the visitors again, since an indeterminate poll may have made one rejoin.
func (b *broadcast) Drain(ctx context.Context) error {
	read := func(ctx context.Context) error {
		return until(ctx, fmt.Sprintf("each client of group %s to finish", b.Group), func() bool {
			var reading sync.WaitGroup
			for _, a := range b.listeners {
				reading.Go(func() { b.readReady(ctx, a, b.Topic, b.Group) })
			}
			reading.Wait()
			if b.listeners[0].Empty(ctx, call.Count{Of: call.Backlog, Topic: b.Topic, Group: b.Group}) {
				return true
			}
			for _, a := range b.visitors {
				a.Leave(ctx, b.Group)
			}
			return false
		})
	}
	return b.drainBy(ctx, b.listeners[0], read)
}
