package workload

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
)

// keys generates message groups or lite topics from a sliding window. A key is consumed one message at a time,
// so a long-lived key would make a long drain. It is safe for concurrent use.
type keys struct{ sends atomic.Int64 }

const (
	liveKeys    = 6
	sendsPerKey = 20
)

func keyName(number int) string { return fmt.Sprint("k", number) }

// oldest is the number of the first key that is still in use.
func (k *keys) oldest() int { return int(k.sends.Load() / sendsPerKey) }

// next returns the key for a send.
func (k *keys) next(a process) string {
	return keyName(int(k.sends.Add(1)/sendsPerKey) + a.IntN(liveKeys))
}

// fifo tests the order of message groups that several producers and consumers share.
type fifo struct {
	*base
	keys keys
}

func newFIFO(env Env) *fifo {
	f := &fifo{base: newBase(env, "fifo", apipb.TopicType_TOPIC_TYPE_FIFO, 2, checker.Coverage{
		checker.Sent: 20, checker.Resends: 1, checker.Acks: 10, checker.Redeliveries: 1, checker.OrderedDeliveries: 10,
	})}
	f.group.Fifo = new(true)
	return f
}

func (f *fifo) Run(ctx context.Context) {
	f.produce(ctx, 3, 150*time.Millisecond, func(p *producer) {
		count := 1
		if p.chance(20) {
			count = 2 + p.IntN(2)
		}
		p.send(ctx, p.newMessages(count, call.Message{Group: f.keys.next(p.process)}))
	})
	f.consumers(ctx, 3, 100*time.Millisecond, 12)
	f.tasks.Wait()
}
