package workload

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/oracle"
)

// keys hands out the message groups or lite topics that are in use. It retires them
// as it goes, because a key is read one message at a time, and a long one would make
// a long drain. It is safe for concurrent use.
type keys struct{ sends atomic.Int64 }

const (
	liveKeys    = 6
	sendsPerKey = 20
)

func keyName(number int) string { return fmt.Sprint("k", number) }

// oldest is the number of the first key that is still in use.
func (k *keys) oldest() int { return int(k.sends.Load() / sendsPerKey) }

// next returns the key for a send.
func (k *keys) next(a actor) string {
	return keyName(int(k.sends.Add(1)/sendsPerKey) + a.IntN(liveKeys))
}

// fifo tests the order of message groups that several producers and consumers share.
type fifo struct {
	*base
	keys keys
}

func newFIFO(env Env) *fifo {
	f := &fifo{base: newBase(env, "fifo", apipb.TopicType_TOPIC_TYPE_FIFO, 2, oracle.Needs{
		oracle.Sent: 20, oracle.Repeats: 1, oracle.Acks: 10, oracle.Redeliveries: 1, oracle.Successions: 10,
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
		p.send(ctx, p.fresh(count, call.Message{Group: f.keys.next(p.actor)}))
	})
	f.consumers(ctx, 3, 100*time.Millisecond, 12)
	f.tasks.Wait()
}
