package leader

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/ferrymq/ferry/internal/fault"
	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// holderPeriod spaces the scans of every topic while sends are being refused.
const holderPeriod = 2 * time.Second

// topHolder caches the group whose backlog holds the most bytes.
type topHolder struct {
	*term

	mu      sync.Mutex
	holder  *apipb.Holder
	scanned time.Time
}

// explain adds to a DISK_FULL error the group that keeps retention from freeing space.
func (h *topHolder) explain(err error) error {
	if fault.CodeOf(err) != apipb.Code_DISK_FULL {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Since(h.scanned) >= holderPeriod {
		h.holder = nil
		if holders, _ := h.fsm.Query().Holders(h.shard.Now()); len(holders) > 0 {
			h.holder = slices.MaxFunc(holders, func(a, b *apipb.Holder) int { return cmp.Compare(a.Bytes, b.Bytes) })
		}
		h.scanned = time.Now()
	}
	if h.holder == nil {
		return err
	}
	return fault.WithHolder(err, h.holder)
}
