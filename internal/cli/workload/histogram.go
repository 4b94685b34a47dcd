package workload

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"
)

// Each power of two is split into 128 buckets, which keeps the error under 1%.
const precisionBits = 7

// histogram counts durations in fixed memory, from any number of goroutines.
type histogram struct {
	buckets [(64 - precisionBits) << precisionBits]atomic.Uint64
}

func (h *histogram) record(duration time.Duration) {
	nanos := uint64(max(duration, 0))
	shift := max(bits.Len64(nanos)-precisionBits-1, 0)
	h.buckets[shift<<precisionBits+int(nanos>>shift)].Add(1)
}

// quantile returns a duration that the fraction q of those recorded do not exceed.
func (h *histogram) quantile(q float64) time.Duration {
	var total, seen uint64
	for i := range h.buckets {
		total += h.buckets[i].Load()
	}
	rank := uint64(math.Ceil(q * float64(total)))
	for i := range h.buckets {
		if seen += h.buckets[i].Load(); seen >= rank {
			shift := max(i>>precisionBits-1, 0)
			return time.Duration(uint64(i-shift<<precisionBits+1)<<shift - 1)
		}
	}
	return 0
}
