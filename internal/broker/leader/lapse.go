package leader

import (
	"strings"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/pb/statepb"
)

const (
	// lapseTimeout outlasts a held pull, and the 30 s for which a client may keep the route of a dead node.
	lapseTimeout = time.Minute
	lapsePeriod  = 500 * time.Millisecond
)

// pullHolders records which queues are still pulled or committed. It counts silence in rounds of
// the lapse loop, so that a new leader, or one that was frozen, blames nobody for that time.
type pullHolders struct {
	mu sync.Mutex
	// silent has the holders that had leases in the last round, and their rounds of silence.
	silent  map[holderKey]int
	pullers pullers
}

type holderKey struct{ group, topic, holder string }

func (h *pullHolders) heard(queue *statepb.GroupQueue, holder string) {
	h.pullers.heard(queue, holder)
	h.mu.Lock()
	defer h.mu.Unlock()
	if key := (holderKey{queue.Group, queue.Topic, holder}); h.silent[key] > 0 {
		// The names share the memory of a request, and an assignment replaces the key.
		h.silent[holderKey{strings.Clone(key.group), strings.Clone(key.topic), holder}] = 0
	}
}

// lapseLeases ends the leases of the queues that are no longer read.
func (r *queueReader) lapseLeases() {
	for r.sleep(lapsePeriod, nil) {
		holding := make(map[holderKey]int)
		r.holders.mu.Lock()
		lapse, _ := r.fsm.Plan().DueLapse(r.shard.Now(), func(group, topic, holder string) bool {
			key := holderKey{group, topic, holder}
			holding[key] = r.holders.silent[key] + 1
			return holding[key] > int(lapseTimeout/lapsePeriod)
		})
		r.holders.silent = holding
		r.holders.mu.Unlock()
		if lapse != nil {
			r.proposeOwn(&statepb.Command{Kind: &statepb.Command_Lapse{Lapse: lapse}})
		}
	}
}
