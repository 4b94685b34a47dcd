package rocketmq

import (
	"math"
	"testing"

	"github.com/ferrymq/ferry/internal/pb/apipb"
)

// A classic sender can give any number as its born time, such as microseconds.
func TestADeliverysBornTimeIsAlwaysValid(t *testing.T) {
	const stored = 1_700_000_000_000
	for born, want := range map[int64]int64{5: 5, 0: stored, stored * 1000: stored, math.MaxInt64: stored, math.MinInt64: stored} {
		got := encodeDelivery(&apipb.Delivery{StoredMs: stored, Message: &apipb.Message{BornMs: born}}, "", nil).SystemProperties.BornTimestamp
		if !got.IsValid() || got.AsTime().UnixMilli() != want {
			t.Errorf("a born time of %d is shown as %v, not %d ms", born, got, want)
		}
	}
}
