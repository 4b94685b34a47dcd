package workload

import (
	"context"
	"fmt"
	"time"

	"github.com/ferrymq/ferry/internal/pb/apipb"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/call"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/checker"
	"github.com/ferrymq/ferry/scripts/jepsen/internal/wire"
)

const (
	idProducers = 3
	// idSlot is how often the producers' shared id changes.
	idSlot = 200 * time.Millisecond
)

// ids tests producers that send different messages under one id.
type ids struct{ *base }

func newIDs(env Env) ids {
	return ids{newBase(env, "ids", apipb.TopicType_TOPIC_TYPE_NORMAL, 5, checker.Coverage{
		checker.Sent: 20, checker.Resends: 2, checker.SharedIDs: 5, checker.IDRefusals: 1,
	})}
}

func (w ids) Run(ctx context.Context) {
	began := time.Now()
	for number := 1; number <= idProducers; number++ {
		w.tasks.Go(func() {
			p := &producer{process: w.process("p", number), topic: w.Topic}
			for sleep(ctx, idSlot-time.Since(began)%idSlot) {
				for _, message := range w.messages(int(time.Since(began)/idSlot), number) {
					p.send(ctx, []call.Message{message})
				}
				if p.chance(15) {
					p.resend(ctx)
				}
			}
		})
	}
	w.consumers(ctx, 1, 200*time.Millisecond, 3)
	w.tasks.Wait()
}

// messages returns what one producer sends in a slot.
func (w ids) messages(slot, producer int) []call.Message {
	// An official client builds an id from a MAC address, a pid, the second and a counter.
	generated := fmt.Sprintf("010242AC1100020001%08X%08X", slot/5, slot)
	switch n := wire.Random(w.seed, generated).IntN(100); {
	case n < 30:
		return []call.Message{{ID: call.CollidingID(generated, producer)}}
	case n < 55:
		// Same id and content: only the client differs.
		return []call.Message{{ID: call.CollidingID(generated, producer), ContentID: generated}}
	case n < 65:
		// Same id and client: only the content differs.
		return []call.Message{{ID: call.CollidingID(generated, producer)}, {ID: call.CollidingID(generated, idProducers+producer)}}
	default:
		// With a chosen id, two producers send one message, and the third another.
		return []call.Message{{ID: call.CollidingID(fmt.Sprint("order-", slot), 1+producer%2)}}
	}
}
