package rocketmq

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestNameCacheKeepsTheLastGoodAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lookups atomic.Int32
		cache := newNameCache(t.Context(), func(context.Context, string, string) ([]netip.Addr, error) {
			time.Sleep(time.Millisecond)
			count := lookups.Add(1)
			if count == 2 {
				return nil, errors.New("no such host")
			}
			return []netip.Addr{netip.AddrFrom4([4]byte{10, 0, 0, byte(count)})}, nil
		})
		for i, step := range []struct {
			after   time.Duration
			want    string
			lookups int32
		}{
			{0, "[10.0.0.1]", 1},
			{0, "[10.0.0.1]", 1},
			{nameLifetime, "[10.0.0.1]", 2},
			{0, "[10.0.0.1]", 2}, // The refresh failed.
			{nameLifetime, "[10.0.0.1]", 3},
			{0, "[10.0.0.3]", 3},
		} {
			time.Sleep(step.after)
			got := fmt.Sprint(cache.resolve(t.Context(), []string{"a.test"})["a.test"])
			time.Sleep(time.Second)
			if got != step.want || lookups.Load() != step.lookups {
				t.Fatalf("step %d: got %s after %d look-ups, want %s after %d", i, got, lookups.Load(), step.want, step.lookups)
			}
		}
	})
}

func TestNameCacheIsBoundedWhileDNSHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var hanging atomic.Int32
		cache := newNameCache(t.Context(), func(ctx context.Context, network, host string) ([]netip.Addr, error) {
			if host == "b.test" {
				return fakeLookup(ctx, network, host)
			}
			hanging.Add(1)
			<-ctx.Done()
			return nil, ctx.Err()
		})
		var names []string
		for i := range 2 * cachedNames {
			names = append(names, fmt.Sprint("slow", i, ".test"))
		}
		started := time.Now()
		cache.resolve(t.Context(), names)
		if waited := time.Since(started); waited != lookupWait || hanging.Load() != cachedNames {
			t.Errorf("waited %v on %d look-ups, want %v on %d", waited, hanging.Load(), lookupWait, cachedNames)
		}
		time.Sleep(lookupTimeout)
		if got := cache.resolve(t.Context(), []string{"b.test"}); len(got["b.test"]) != 1 || cache.entries.Len() != cachedNames {
			t.Errorf("got %v with %d names cached, want an answer with %d", got, cache.entries.Len(), cachedNames)
		}
	})
}
