package broker

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// holderPeriod spaces the surveys of every topic, while sends are being refused.
const holderPeriod = 2 * time.Second

// topHolder is the group that lately held the most bytes, or nil.
type topHolder struct {
	mu       sync.Mutex
	holder   *apipb.Holder
	surveyed time.Time
}

// blameHolder adds to a full disk's refusal what keeps retention from freeing it.
func (t *tenure) blameHolder(refusal error) error {
	if fault.CodeOf(refusal) != apipb.Code_DISK_FULL {
		return refusal
	}
	top := &t.topHolder
	top.mu.Lock()
	defer top.mu.Unlock()
	if time.Since(top.surveyed) >= holderPeriod {
		top.holder = nil
		if holders, _ := t.fsm.Holders(t.cluster.Now()); len(holders) > 0 {
			top.holder = slices.MaxFunc(holders, func(a, b *apipb.Holder) int { return cmp.Compare(a.Bytes, b.Bytes) })
		}
		top.surveyed = time.Now()
	}
	if top.holder == nil {
		return refusal
	}
	return fault.WithHolder(refusal, top.holder)
}
